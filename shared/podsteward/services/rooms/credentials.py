"""What a new room is told, so that it can reach the rooms API."""

from podsteward.rooms.scheduler import Scheduler
from podsteward.services.stack import Invocation


def room_environment(invocation: Invocation, scheduler: Scheduler, room_name: str) -> dict[str, str]:
    """Variables for every container, beside MAESTRO_SCHEDULER_NAME and MAESTRO_ROOM_ID. Called from several threads."""
    url = invocation.environment.get("ROOMS_API_URL")
    return {"PODSTEWARD_API_URL": url} if url else {}
