"""The refusals that only the HTTP API makes."""

from podsteward.model.errors import BadInput, TransientError


class Unauthenticated(BadInput):
    """The request does not say who sent it."""


class Forbidden(BadInput):
    """The sender may not do this."""


class NoRoomReady(TransientError):
    """Nothing is wrong, but every room is taken or still starting."""
