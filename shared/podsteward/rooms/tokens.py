"""A room's token: a signature of its name, so that checking one needs no look-up."""

import hmac

FORMAT = "r1"
URL_PREFIX = "/token/"


def room_token(key: str, scheduler: str, room: str) -> str:
    signed = f"{FORMAT}/{scheduler}/{room}".encode(errors="replace")
    return f"{FORMAT}-{hmac.digest(key.encode(), signed, 'sha256').hex()[:40]}"


def is_token_of(key: str, scheduler: str, room: str, token: str) -> bool:
    return hmac.compare_digest(room_token(key, scheduler, room).encode(), token.encode(errors="replace"))
