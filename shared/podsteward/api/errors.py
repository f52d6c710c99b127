"""The refusals that only the HTTP API makes."""

from podsteward.model.errors import BadInput, PassingFault


class Unauthenticated(BadInput):
    """The request does not say who sent it."""


class Forbidden(BadInput):
    """The sender may not do this."""


class NoRoomReady(PassingFault):
    """Nothing is wrong, but every room is taken or still starting."""
