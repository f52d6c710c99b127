"""The refusals of scheduler management, which the HTTP API tells apart."""

from podsteward.model.errors import BadInput


class NotFound(BadInput):
    """No such scheduler, version or operation."""


class AlreadyExists(BadInput):
    """A scheduler has that name."""


class Conflict(BadInput):
    """Another change was first, or the thing to change is already over."""


class ChangeUnderWay(Conflict):
    """A version is being validated, or the scheduler is being deleted."""
