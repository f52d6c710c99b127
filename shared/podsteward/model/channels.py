"""Chat channels, and the digests that wait to be sent to them. `Digest` and `ChannelState` are stored formats."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import Literal

from msgspec.structs import replace

from podsteward.model.meta import Data, Time
from podsteward.model.snapshot import group_by
from podsteward.model.text import clip, count, printable

PODS_LISTED = 20
LINE_BYTES = 300
ERROR_BYTES = 500  # of the last error that a channel's or a forwarder's state keeps
MESSAGE_BYTES = 7000  # Amazon Q shows 8,000 characters

# A chat finds mentions by @ and links by :// or a dot in a word. A word joiner, which has no width, breaks those up.
_STARTS_MENTION_OR_LINK = re.compile(r"@|[:/](?=/)|[.:](?=[^\W\d])|(?<=\d)\.(?=\d+\.\d+\.\d)")
_WORD_JOINER = "\N{WORD JOINER}"


@dataclass(frozen=True)
class Channel:
    """It has one of a parameter, a secret and a topic. The first two hold a webhook's URL."""

    name: str
    parameter: str = ""
    secret: str = ""
    topic: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def target(self) -> str:
        if self.topic:
            return f"the topic {self.topic}"
        return (
            f"the webhook in the parameter {self.parameter}"
            if self.parameter
            else f"the webhook in the secret {self.secret}"
        )


class Digest(Data, frozen=True, kw_only=True):
    """What one operation has to tell one channel."""

    channel: str
    fallback: str = ""  # the policy's own channel, in case a namespace names one that does not exist
    cycle: str
    policy: str
    time: Time
    news: Literal["notice", "removed"]
    total: int
    pods: tuple[str, ...]  # the first few, each with its reasons
    detail: str = ""  # for a notice: when the pods go, and how to keep one


class ChannelState(Data, frozen=True):
    sent_at: Time | None = None
    error: str = ""  # of the last attempt
    failing_since: Time | None = None
    sending_until: Time | None = None  # keeps a second invocation away

    def is_sending(self, now: datetime) -> bool:
        return self.sending_until is not None and now < self.sending_until


def chat_text(channel: str, digests: Sequence[Digest]) -> str:
    """One message. Every policy is named before any pod is, so that a long list cannot push a notice out."""
    digests = _merged(digests)
    for listed in (5 * PODS_LISTED, PODS_LISTED, 5, 1, 0):
        text = "\n".join(line for digest in digests for line in _lines(channel, digest, listed))
        if len(text.encode()) <= MESSAGE_BYTES:
            return text
    kept = clip(text, MESSAGE_BYTES).rpartition("\n")[0]
    return f"{kept}\nThere is more; `podsteward history --all` has it."


def _merged(digests: Sequence[Digest]) -> list[Digest]:
    """Notices first, and one digest for all that differ only in their pods and their time. It gives the earliest."""

    def kind(digest: Digest) -> str:
        return f"{digest.news}/{digest.policy}/{digest.channel}/{re.sub('[0-9]', '', digest.detail)}"

    return [
        replace(alike[0], total=sum(one.total for one in alike), pods=tuple(pod for one in alike for pod in one.pods))
        for _, alike in sorted(group_by(digests, kind).items())
    ]


def _lines(channel: str, digest: Digest, listed: int) -> Iterator[str]:
    pods, policy = count(digest.total, "pod"), f"The policy {digest.policy}"
    yield (
        f"{policy} gives notice to {pods}. {digest.detail}" if digest.news == "notice" else f"{policy} removed {pods}."
    )
    if digest.channel != channel:
        yield f"Their namespace names the channel `{as_plain_text(digest.channel)}`, which does not exist."
    if shown := digest.pods[:listed]:
        more = [f"and {digest.total - len(shown)} more"] if digest.total > len(shown) else []
        yield "\n".join(["```", *map(as_plain_text, shown), *more, "```"])


def as_plain_text(text: str) -> str:
    """Text from the cluster, for a code block: it cannot end the block, mention anyone or become a link."""
    text = _STARTS_MENTION_OR_LINK.sub(lambda found: found[0] + _WORD_JOINER, printable(text))
    return escape(text.replace("`", "'"), quote=False)
