"""Which of a pod's timestamps a rule counts from. The reason always names it."""

from datetime import datetime, timedelta

import msgspec

from podsteward.model.durations import show_duration
from podsteward.model.pod import Pod
from podsteward.rules.answers import Answer, reap_if, spare

Clock = tuple[datetime | None, str]


def created(pod: Pod) -> Clock:
    return pod.metadata.creation_timestamp, "its creation"


def started(pod: Pod) -> Clock:
    return (pod.status.start_time, "its start") if pod.status.start_time else created(pod)


def entered_state(pod: Pod) -> Clock:
    """The pod's latest change on record. Evicted pods often have no container status, and some no conditions."""
    ends = [status.state.terminated and status.state.terminated.finished_at for status in pod.status.container_statuses]
    changes = [(end, "the end of its last container") for end in ends if end]
    if not (pod.finished and ends and all(ends)):
        changes += [
            (condition.last_transition_time, f"the last change of its {condition.type} condition")
            for condition in pod.status.conditions
            if condition.last_transition_time
        ]
    return max(changes) if changes else started(pod)


class _Lasted(msgspec.Struct, gc=False):
    """An answer's `why`. It is much smaller than a closure, which counts when a policy flags every pod."""

    state: str
    span: timedelta
    clock: str
    over: bool

    def __call__(self) -> str:
        verdict = "over" if self.over else "within"
        return f"{self.state} for {show_duration(self.span)} since {self.clock}, {verdict} the limit"


def longer_than(limit: timedelta, state: str, clock: Clock, now: datetime) -> Answer:
    since, name = clock
    if since is None:
        return spare(f"{state}, with no timestamp to count from")
    span = now - since
    over = span > limit
    return reap_if(over, _Lasted(state, span, name, over), since + limit if since.year < 9000 else None)
