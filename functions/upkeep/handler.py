"""Releases expired allocations, applies reports whose patch failed, and keeps each scheduler's PDB."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.controllers.upkeep import handle_event
from podsteward.runtime.bootstrap import LambdaContext, begin


@with_doctor("upkeep")
def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    return handle_event(begin(context), event)
