"""The errors that users see. Anything else that is raised is a bug."""


class BadInput(Exception):
    """Something a user wrote is wrong. Each problem names the place and the fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class Fault(Exception):
    """Something outside podsteward failed or refused."""


class PassingFault(Fault):
    """A fault that may be gone on the next try: throttling, a time-out, a server error."""
