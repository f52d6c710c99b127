"""The errors that users see. Anything else that is raised is a bug."""


class BadInput(Exception):
    """Something a user wrote is wrong. Each problem names the place and the fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class ExternalError(Exception):
    """Something outside podsteward failed or refused."""


class TransientError(ExternalError):
    """An error that may be gone on the next try: throttling, a time-out, a server error."""


class NotFound(BadInput):
    """No such scheduler, version or operation."""


class AlreadyExists(BadInput):
    """A scheduler has that name."""


class Conflict(BadInput):
    """Another change was first, or the thing to change is already over."""


class ChangeUnderWay(Conflict):
    """A version is being validated, or the scheduler is being deleted."""


class NoRoomReady(TransientError):
    """Nothing is wrong, but every room is taken or still starting."""
