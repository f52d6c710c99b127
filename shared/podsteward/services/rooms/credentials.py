"""What a new room is told, so that it can reach the rooms API, and the check of what it presents there."""

from threading import Lock
from weakref import WeakKeyDictionary

from podsteward.adapters.signing_key import read_key, read_or_make_key
from podsteward.rooms.scheduler import Scheduler
from podsteward.rooms.tokens import URL_PREFIX, is_token_of, room_token
from podsteward.services.stack import Invocation, Stack

_signing: WeakKeyDictionary[Invocation, str] = WeakKeyDictionary()  # read anew by each add: a token cannot be replaced
_checking: WeakKeyDictionary[Stack, str] = WeakKeyDictionary()  # kept while warm, so that a ping reads nothing
_lock = Lock()


def room_environment(invocation: Invocation, scheduler: Scheduler, room_name: str) -> dict[str, str]:
    """Variables for every container, beside MAESTRO_SCHEDULER_NAME and MAESTRO_ROOM_ID. Called from several threads."""
    if not (url := invocation.stack.settings.api_url):
        return {}
    with _lock:
        if invocation not in _signing:
            _signing[invocation] = read_or_make_key(invocation.stack.table)
    token = room_token(_signing[invocation], scheduler.name, room_name)
    return {"PODSTEWARD_API_URL": url, "PODSTEWARD_ROOM_TOKEN": token, "PODSTEWARD_ROOM_URL": url + URL_PREFIX + token}


def is_genuine(stack: Stack, scheduler: str, room: str, token: str) -> bool:
    if stack in _checking and is_token_of(_checking[stack], scheduler, room, token):
        return True
    if not (key := read_key(stack.table)):
        return False
    _checking[stack] = key
    return is_token_of(key, scheduler, room, token)
