"""Room tokens: signing one for each new room, and checking the one that a room presents.

A token is a signature of the room's name, so checking one needs no look-up.
"""

import hmac
from threading import Lock

from podsteward.store.control import SigningKeyRepository

FORMAT = "r1"
URL_PREFIX = "/token/"


def room_token(key: str, scheduler: str, room: str) -> str:
    signed = f"{FORMAT}/{scheduler}/{room}".encode(errors="replace")
    return f"{FORMAT}-{hmac.digest(key.encode(), signed, 'sha256').hex()[:40]}"


def is_token_of(key: str, scheduler: str, room: str, token: str) -> bool:
    return hmac.compare_digest(room_token(key, scheduler, room).encode(), token.encode(errors="replace"))


class TokenIssuer:
    """Reads the key anew in each invocation, because a room's token cannot be replaced later. Threads may share it."""

    def __init__(self, keys: SigningKeyRepository, api_url: str) -> None:
        self._keys = keys
        self._url = api_url
        self._key = ""
        self._lock = Lock()

    def environment(self, scheduler: str, room: str) -> dict[str, str]:
        """The variables with which a room reaches the rooms API."""
        if not (url := self._url):
            return {}
        with self._lock:
            self._key = self._key or self._keys.get_or_create()
        token = room_token(self._key, scheduler, room)
        return {
            "PODSTEWARD_API_URL": url,
            "PODSTEWARD_ROOM_TOKEN": token,
            "PODSTEWARD_ROOM_URL": url + URL_PREFIX + token,
        }


class TokenVerifier:
    """Keep one while the function is warm: it remembers the key, so that checking a ping's token reads nothing."""

    def __init__(self, keys: SigningKeyRepository) -> None:
        self._keys = keys
        self._key = ""

    def is_valid(self, scheduler: str, room: str, token: str) -> bool:
        if self._key and is_token_of(self._key, scheduler, room, token):
            return True
        if not (key := self._keys.get()):
            return False
        self._key = key
        return is_token_of(key, scheduler, room, token)
