"""The notifier sends each channel one message with all that waits for it in the outbox.

The remove executor starts it after each operation that concerns a channel. A cycle's digests wait until the last such
operation of that cycle has ended, so that they make one message. What could not be sent stays in the outbox, and each
reaper cycle starts the notifier again.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from podsteward.clients.aws.functions import LambdaFunction
from podsteward.clients.aws.sns import Topic
from podsteward.clients.channels import Webhook
from podsteward.documents.schema import Schema
from podsteward.model.channels import ERROR_BYTES, Channel, ChannelState, Digest, chat_text
from podsteward.model.errors import ExternalError
from podsteward.model.text import clip, count
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.replies import Reply, answer
from podsteward.store.channels import ChannelRepository, Outbox
from podsteward.store.leases import LeaseRepository
from podsteward.store.records import Stored

LONGEST_WAIT = timedelta(minutes=2)  # for an operation that is stuck, after which its cycle makes two messages
CHANNELS_AT_ONCE = 10
SECONDS_FOR_ONE = 20


class NotifierEvent(Schema):
    """It has no keys: the outbox says what there is to do."""


def start_notifier(notifier: LambdaFunction, is_needed: Callable[[], object] = lambda: True) -> None:
    """A failure is only logged, since the next cycle tries again."""
    try:
        if is_needed():
            notifier.invoke_async({})
    except ExternalError as error:
        log.warning("notifier not started", error=str(error))


@dataclass(frozen=True)
class Notifier:
    channels: ChannelRepository
    outbox: Outbox
    leases: LeaseRepository
    sender_for: Callable[[Channel], Topic | Webhook]
    cluster: str
    seconds_left: Callable[[], float]

    def handle(self, event: object) -> Reply:
        return answer(event, NotifierEvent, lambda _: self._send_all())

    def _send_all(self) -> Reply:
        # The states are read first, so that claiming a channel fails if another notifier has sent in between.
        states, channels, now = self.channels.states(), self.channels.load_all(), clock.now()
        unfinished = {lease.notifies for lease in self.leases.all().values() if lease.busy(now)}

        def send(name: str, waiting: Mapping[str, Digest]) -> str:
            ready = {
                key: it for key, it in waiting.items() if it.cycle not in unfinished or now - it.time > LONGEST_WAIT
            }
            try:
                return self._send(name, channels.get(name), states.get(name), ready) if ready else "waiting"
            except ExternalError as error:  # the table's; the other channels go on
                log.error("channel failed", channel=name, error=str(error))
                return "failed"

        waiting = self.outbox.by_channel(channels, now)
        with ThreadPoolExecutor(CHANNELS_AT_ONCE) as pool:
            results = dict(zip(waiting, pool.map(send, waiting, waiting.values()), strict=True))
        sent = sum(result == "sent" for result in results.values())
        return {"summary": f"Sent {count(sent, 'message')}; {len(results) - sent} left for later.", "channels": results}

    def _send(
        self, name: str, channel: Channel | str | None, seen: Stored[ChannelState] | None, digests: Mapping[str, Digest]
    ) -> str:
        now, state = clock.now(), seen.value if seen else ChannelState()
        if self.seconds_left() < SECONDS_FOR_ONE or state.is_sending(now):
            return "waiting"
        until = now + timedelta(seconds=self.seconds_left())
        if not (claim := self.channels.swap_state(name, seen, replace(state, sending_until=until), now)):
            return "waiting"
        try:
            if not isinstance(channel, Channel):
                namespace = next(iter(digests.values())).pods[0].partition("/")[0]
                fix = f"apply one, or name another for the namespace {namespace}"
                raise ExternalError(channel or f"there is no channel {name}; {fix}")
            self.sender_for(channel).send(f"podsteward on {self.cluster}", chat_text(name, list(digests.values())))
        except ExternalError as error:
            log.error("channel failed", channel=name, error=str(error))
            failed = ChannelState(state.sent_at, clip(str(error), ERROR_BYTES), state.failing_since or now)
            self.channels.swap_state(name, claim, failed, now)
            return "failed"
        log.info("message sent", channel=name, cycles=sorted({digest.cycle for digest in digests.values()}))
        self.outbox.remove(digests)
        self.channels.swap_state(name, claim, ChannelState(sent_at=now), now)
        return "sent"
