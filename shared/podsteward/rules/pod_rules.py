"""The rules: each a plain function of (pod, setting, now). `registry` gives them their names."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache

from podsteward.model.durations import parse_time, show_time
from podsteward.model.pod import ContainerStatus, Pod
from podsteward.model.text import count, quote
from podsteward.rules import clocks
from podsteward.rules.answers import Answer, Setting, reap, reap_if, spare

Words = tuple[str, ...]


def chaos(pod: Pod, setting: Setting[float], now: datetime) -> Answer:
    roll = setting.dice(pod)
    hit = roll < setting.value
    return reap_if(hit, lambda: f"rolled {roll:.3f}, {'below' if hit else 'not below'} the chance")


def container_status(pod: Pod, setting: Setting[Words], now: datetime) -> Answer:
    for status in _containers(pod):
        if status.state.reason in setting.value and (setting.like_pod_reaper or not _is_done_init(status, pod)):
            return reap(f"container {status.name} is in {status.state.reason}")
    return spare("no container is in a listed state")


def pod_status(pod: Pod, setting: Setting[Words], now: datetime) -> Answer:
    return _listed("status.reason", pod.status.reason, setting.value)


def pod_phase(pod: Pod, setting: Setting[Words], now: datetime) -> Answer:
    return _listed("the phase", pod.status.phase, setting.value)


def duration(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    if pod.status.start_time is None and setting.like_pod_reaper:
        return spare("has not started")
    return clocks.longer_than(setting.value, "has existed", clocks.started(pod), now)


def unready(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    ready = pod.condition("Ready")
    if ready is None or ready.status == "True":
        return spare("is Ready" if ready else "has no Ready condition")
    clock = ready.last_transition_time, "its Ready condition changed"
    if clock[0] is None and not setting.like_pod_reaper:
        clock = clocks.entered_state(pod)
    return clocks.longer_than(setting.value, "unready", clock, now)


def restarts(pod: Pod, setting: Setting[int], now: datetime) -> Answer:
    total = sum(status.restart_count for status in _containers(pod))
    reached = total >= setting.value
    return reap_if(reached, lambda: f"{count(total, 'restart')}, {'enough' if reached else 'too few'}")


def exit_code(pod: Pod, setting: Setting[tuple[int, ...]], now: datetime) -> Answer:
    for status in _containers(pod):
        # A crash-looping container spends most of its time waiting, with its exit on record as the last state.
        end = status.last_state.terminated if status.state.waiting else status.state.terminated
        if end and end.exit_code in setting.value and not _is_done_init(status, pod):
            return reap(f"container {status.name} exited with {end.exit_code}")
    return spare("no container has exited with a listed code")


def time_in_state(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    state = pod.status.reason or pod.status.phase or "in its state"
    return clocks.longer_than(setting.value, state, clocks.entered_state(pod), now)


def pending(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    if pod.status.phase != "Pending":
        return spare("is not Pending")
    return clocks.longer_than(setting.value, "Pending", clocks.created(pod), now)


def unschedulable(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    scheduled = pod.condition("PodScheduled")
    if scheduled is None or scheduled.status != "False" or scheduled.reason != "Unschedulable":
        return spare("is not unschedulable")
    since = scheduled.last_transition_time
    clock = (since, "its PodScheduled condition changed") if since else clocks.created(pod)
    return clocks.longer_than(setting.value, "unschedulable", clock, now)


def stuck_terminating(pod: Pod, setting: Setting[timedelta], now: datetime) -> Answer:
    if not pod.terminating:
        return spare("is not terminating")
    clock = pod.metadata.deletion_timestamp, "its deletionTimestamp"
    return clocks.longer_than(setting.value, "terminating", clock, now)


def expired(pod: Pod, setting: Setting[str], now: datetime) -> Answer:
    key = setting.value
    text = pod.annotations.get(key, pod.labels.get(key))
    if text is None:
        return spare(f"has no annotation or label {key}")
    try:
        whole_day = re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip())
        expiry = parse_time(f"{text.strip()}T23:59:59Z" if whole_day else text)
    except ValueError:
        return spare(f"{key} is {quote(text)}; write 2027-01-31 or 2027-01-31T18:00:00Z", doubt=True)
    over = now > expiry
    return reap_if(over, lambda: f"{'expired' if over else 'expires'} at {show_time(expiry)}", expiry)


def _containers(pod: Pod) -> Iterable[ContainerStatus]:
    return pod.status.container_statuses + pod.status.init_container_statuses


def _is_done_init(status: ContainerStatus, pod: Pod) -> bool:
    """The init containers of every healthy pod have ended with Completed and 0."""
    end = status.state.terminated
    return end is not None and end.exit_code == 0 and status not in pod.status.container_statuses


@lru_cache(1024)
def _listed(subject: str, value: str, listed: Words) -> Answer:
    found = value in listed
    return reap_if(found, lambda: f"{subject} is {value or 'empty'}{'' if found else ', which is not listed'}")
