"""Room tokens: signing one for each new room, and checking the one that a room presents."""

import hmac
from threading import Lock
from weakref import WeakKeyDictionary

from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.runtime.bootstrap import Invocation, Stack
from podsteward.store.signing_key import read_key, read_or_make_key

FORMAT = "r1"
URL_PREFIX = "/token/"
_signing: WeakKeyDictionary[Invocation, str] = WeakKeyDictionary()  # read anew by each add: a token cannot be replaced
_checking: WeakKeyDictionary[Stack, str] = WeakKeyDictionary()  # kept while warm, so that a ping reads nothing
_lock = Lock()


def room_token(key: str, scheduler: str, room: str) -> str:
    signed = f"{FORMAT}/{scheduler}/{room}".encode(errors="replace")
    return f"{FORMAT}-{hmac.digest(key.encode(), signed, 'sha256').hex()[:40]}"


def is_token_of(key: str, scheduler: str, room: str, token: str) -> bool:
    return hmac.compare_digest(room_token(key, scheduler, room).encode(), token.encode(errors="replace"))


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
