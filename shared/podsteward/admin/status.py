"""How a stack and its rollouts stand, from its table and queues alone: no function runs, and no cluster is read."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

from podsteward.admin.deployment import Deployment
from podsteward.clients.aws.sqs import Queue
from podsteward.controllers.health.metrics import by_group, count_old_rooms, is_stuck, lacks_ready_rooms
from podsteward.model.channels import ChannelState
from podsteward.model.durations import show_duration, show_time
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.meta import Json
from podsteward.model.refusals import RefusedRemovals
from podsteward.model.text import count, quote
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY
from podsteward.rules.rooms.observe import SERVING
from podsteward.rules.rooms.scaling import MASS_SILENCE
from podsteward.rules.rooms.scheduler import Forwarder, major
from podsteward.rules.rooms.state import FleetStatus, Trouble, VersionStats
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime import clock
from podsteward.store import keys
from podsteward.store.channels import ChannelRepository, Outbox
from podsteward.store.control import PauseRepository
from podsteward.store.cycles import Controller, LastCycle, LastCycleRepository, PolicyRun
from podsteward.store.fleets import FleetRepository, refusals_of, status_of
from podsteward.store.forwarders import ForwarderRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

_CONTROLLERS: dict[Controller, str] = {"reaper": "ReaperFunction", "health": "HealthControllerFunction"}
_DEAD_LETTERS = {"remove": "RemoveDeadLetterQueueUrl", "add": "AddDeadLetterQueueUrl"}
REFUSAL_SHOWN_FOR = timedelta(minutes=5)
CHANNEL_LATE = timedelta(minutes=10)
CALLS_COUNTED = 1000
RolloutOutcome = Literal["under-way", "complete", "failed"]


class StatusReport:
    """`read` builds the report. Each section also notes what needs attention."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._table, self._outputs = deployment, deployment.table, deployment.outputs
        self._now = clock.now()
        self._attention: list[Json] = []
        self._pauses = PauseRepository(self._table).all(self._now)
        self._loaded = PolicyRepository(self._table).load_all()
        self._last = {
            name: LastCycleRepository(self._table, name).get()
            for name, output in _CONTROLLERS.items()
            if output in self._outputs
        }

    def read(self) -> Json:
        return {
            "stack": self._deployment.name,
            "cluster": self._outputs.get("ClusterName", ""),
            "version": self._deployment.version,
            "dryRun": self._deployment.dry_run,
            "paused": self._pauses.get(""),
            "pausedPolicies": {name: why for name, why in self._pauses.items() if name},
            "dashboard": self._outputs.get("DashboardUrl"),
            "cycles": [self._cycle(name, last) for name, last in self._last.items()],
            "policies": list(self._policies()),
            "schedulers": list(self._schedulers()) if "health" in self._last else [],
            "channels": list(self._channels()),
            "forwarders": list(self._forwarders()) if self._deployment.forwarding else [],
            "operations": list(self._operations()),
            "deadLetters": dict(self._dead_letters()),
            "attention": self._attention,
        }

    def _note(self, code: str, subject: str, message: str) -> None:
        self._attention.append({"code": code, "subject": subject, "message": message})

    def _ago(self, time: datetime) -> str:
        return show_duration(timedelta(seconds=int((self._now - time).total_seconds())))

    def _cycle(self, name: str, last: LastCycle) -> Json:
        stopped_after = timedelta(minutes=int(self._outputs.get("StoppedAfterMinutes", 15)))
        if last.error:
            self._note("cycle-failed", name, f"its last cycle failed: {last.error}; run `podsteward doctor`")
        elif not last.scheduled_at or self._now - last.scheduled_at > stopped_after:
            span = f"for {self._ago(last.scheduled_at)}" if last.scheduled_at else "yet"
            self._note("cycles-stopped", name, f"no scheduled cycle has ended {span}; run `podsteward doctor`")
        return {
            "controller": name,
            "at": _shown(last.at),
            "seconds": last.seconds,
            "error": last.error or None,
            "scheduledAt": _shown(last.scheduled_at),
        }

    def _policies(self) -> Iterator[Json]:
        loaded = self._loaded
        uids = {policy.name: policy.uid for policy in loaded.policies}
        for policy in loaded.policies:
            for warning in policy.lost_text:
                self._note("policy-lost-text", f"policy/{policy.name}", warning)
        runs = self._last["reaper"].runs_of(uids | {ENVIRONMENT_POLICY: ""})
        names = {*uids, *loaded.broken, *runs}
        states = ReaperStateRepository(self._table).of_policies(uids | {ENVIRONMENT_POLICY: ""})
        for name in sorted(names):
            if name in states:
                self._note_refusals(f"policy/{name}", states[name].refusals)
            if problem := loaded.broken.get(name):
                self._note("policy-disabled", f"policy/{name}", f"{problem}; mend it and `podsteward apply` it")
            if problem or name not in runs:
                status = "disabled" if problem else "has not run yet"
                shown: Json = {"name": name, "status": status, "at": None, "dryRun": None, "counts": {}}
            else:
                shown = self._policy(name, runs[name])
            yield shown | {"paused": self._pauses.get(name)}

    def _note_refusals(self, subject: str, refusals: RefusedRemovals) -> None:
        if refusals.pods and (last := refusals.last):
            stand = f"{count(len(refusals.pods), 'pod')} could not be removed"
            latest = f"{last.namespace}/{last.name} was refused {self._ago(last.time)} ago"
            self._note("removal-refused", subject, f"{stand}; {latest}: {last.detail}")

    def _policy(self, name: str, run: PolicyRun) -> Json:
        subject = f"policy/{name}"
        if run.skipped:
            self._note("policy-skipped", subject, run.skipped)
        for alert in run.alerts:  # each message ends with the command that resumes
            self._note(alert.code, subject, alert.message)
        for guard, more in (Counter(run.tripped) - Counter(alert.code for alert in run.alerts)).items():
            self._note(guard, subject, f"{count(more, 'more alert')}: see `guard tripped` in the reaper's log")
        return {"name": name, "status": run.status, "at": _shown(run.at), "dryRun": run.dry_run, "counts": run.counts}

    def _schedulers(self) -> Iterator[Json]:
        fleets = FleetRepository(self._table)
        states, refusals = fleets.each(), fleets.all_refusals()
        for name, stored in sorted(SchedulerRepository(self._table).each().items()):
            if not isinstance(stored, Stored):
                self._note("scheduler-failed", f"scheduler/{name}", str(stored))
            else:
                removals = refusals_of(stored.value, refusals.get(keys.fleet_lease(name))).removals
                # A room that must still go is tried again in each cycle, so an older refusal is over.
                if removals.last and self._now - removals.last.time < REFUSAL_SHOWN_FOR:
                    self._note_refusals(f"scheduler/{name}", removals)
                yield self._scheduler(stored.value, status_of(stored.value, states.get(name)))

    def _scheduler(self, record: SchedulerRecord, status: FleetStatus | None) -> Json:
        subject, failure = f"scheduler/{record.name}", self._last_health(record).failed.get(record.name)
        if status and status.phase == "blocked":
            failure = status.summary
        if failure:
            self._note("scheduler-failed", subject, failure)
        elif status:
            self._note_fleet_problems(record, status)
        if record.failure:
            self._note("version-failed", subject, record.failure)
        idle = f"see `podsteward rooms {record.name}`" if self._deployment.dry_run else "no cycle has run yet"
        return {
            "name": record.name,
            "version": record.active,
            "phase": "blocked" if failure else status.phase if status else None,
            "desired": status.desired if status else None,
            "rooms": by_group(status.rooms.values()) if status else {},
            "at": _shown(status.cycle_at if status else None),
            "summary": failure or (_summary(status) if status else idle),
        }

    def _last_health(self, record: SchedulerRecord) -> LastCycle:
        """A cycle from before the scheduler's creation saw a deleted one of the same name."""
        last = self._last["health"]
        return last if last.at and last.at >= record.created_at else LastCycle()

    def _note_fleet_problems(self, record: SchedulerRecord, status: FleetStatus) -> None:
        name, subject = record.name, f"scheduler/{record.name}"
        uncoded = {record.rolled_back: Trouble.ROLLED_BACK, MASS_SILENCE: Trouble.MASS_SILENCE}  # in older items
        for line, code in zip(status.trouble, status.trouble_codes or map(uncoded.get, status.trouble), strict=True):
            if code != Trouble.ROLLED_BACK:  # that is reported as version-failed
                self._note("heartbeat-silence" if code == Trouble.MASS_SILENCE else "backing-off", subject, line)
        rollout = self._last_health(record).rollouts.get(name)
        if rollout and is_stuck(rollout, self._now) and status.phase in ("rolling", "backing-off"):
            still = f"{count(rollout.old, 'old room')} left for {self._ago(rollout.moved_at)}"
            self._note("rollout-stuck", subject, f"{still}; `podsteward rollout undo {name}` goes back")
        if lacks_ready_rooms(status):
            self._note("no-ready-rooms", subject, f"no room is ready; see `podsteward rooms {name}`")

    def _channels(self) -> Iterator[Json]:
        repository = ChannelRepository(self._table)
        channels, states = repository.load_all(), repository.states()
        waiting = Outbox(self._table).by_channel(channels, self._now)
        for policy in self._loaded.policies:
            if (name := policy.notify.channel) and name not in channels and name not in waiting:
                self._note("channel-missing", f"policy/{policy.name}", f"there is no channel {name}; apply one")
        for name in sorted({*channels, *waiting}):
            state, digests = states[name].value if name in states else ChannelState(), waiting.get(name, {}).values()
            pods, oldest = sum(one.total for one in digests), min((one.time for one in digests), default=self._now)
            broken = channel if isinstance(channel := channels.get(name), str) else ""
            if error := broken or self._why_failing(state, "notifier", oldest):
                since = f" for {self._ago(state.failing_since)}" if state.failing_since else ""
                news = f", and news of {count(pods, 'pod')} waits" if pods else ""
                self._note("channel-failing", f"channel/{name}", f"it has taken no message{since}{news}: {error}")
            yield {"name": name, "sentAt": _shown(state.sent_at), "waiting": pods, "error": error or None}

    def _forwarders(self) -> Iterator[Json]:
        schedulers = SchedulerRepository(self._table)
        for record in schedulers.all():
            with suppress(BadInput):  # a document that does not load is reported with its scheduler
                yield from (self._forwarder(record.name, one) for one in schedulers.load_active(record).forwarders)

    def _forwarder(self, scheduler: str, forwarder: Forwarder) -> Json:
        repository = ForwarderRepository(self._table, scheduler, forwarder.name)
        state = stored.value if (stored := repository.state()) else ChannelState()
        calls = list(islice(repository.waiting(self._now), CALLS_COUNTED))
        if error := self._why_failing(state, "forwarder function", calls[0].due if calls else self._now):
            waiting = ("at least " if len(calls) == CALLS_COUNTED else "") + count(len(calls), "call")
            since = f" for {self._ago(state.failing_since)}" if state.failing_since else ""
            message = f"the forwarder {quote(forwarder.name)} has failed{since}, with {waiting} waiting: {error}"
            self._note("forwarder-failing", f"scheduler/{scheduler}", message)
        shown = {"scheduler": scheduler, "name": forwarder.name, "address": forwarder.address}
        return shown | {"sentAt": _shown(state.sent_at), "waiting": len(calls), "error": error or None}

    def _why_failing(self, state: ChannelState, sender: str, oldest: datetime) -> str:
        late = f"the {sender} has not run; run `podsteward doctor`" if self._now - oldest > CHANNEL_LATE else ""
        return state.error or late

    def _operations(self) -> Iterator[Json]:
        for lease in LeaseRepository(self._table).all().values():
            if lease.busy(self._now):
                yield {"id": lease.operation, "slot": lease.name, "heldUntil": _shown(lease.held_until)}

    def _dead_letters(self) -> Iterator[tuple[str, int]]:
        for kind, output in _DEAD_LETTERS.items():
            if not (url := self._outputs.get(output)):
                continue
            try:
                waiting = Queue(self._deployment.aws, url).depth()
            except ExternalError as error:  # a user who may only read the table still gets the rest
                self._note("dead-letters-unknown", f"{kind} queue", str(error))
                continue
            if waiting:
                read = f"aws sqs receive-message --queue-url {url}"
                self._note("dead-letters", f"{kind} queue", f"{count(waiting, 'message')} kept failing; see `{read}`")
            yield kind, waiting


def _summary(status: FleetStatus) -> str:
    return status.validation or (status.canary.summary if status.canary else status.summary)


def _shown(time: datetime | None) -> str | None:
    return show_time(time) if time else None


@dataclass(frozen=True)
class Progress:
    outcome: RolloutOutcome
    message: str
    updated: int = 0  # serving rooms of the active major version
    old: int = 0
    desired: int = 0
    trouble: tuple[str, ...] = ()  # what the last cycle saw
    comparison: tuple[Json, ...] = ()  # a canary, and the version that the fleet runs


def rollout_progress(schedulers: SchedulerRepository, fleets: FleetRepository, name: str) -> Progress:
    stored = schedulers.get(name, even_deleted=True)
    record, status = stored.value, fleets.status(stored.value)
    active = major(record.active)
    current = [rooms for version, rooms in status.rooms.items() if major(version) == active] if status else []
    updated = sum(rooms.get(state, 0) for rooms in current for state in SERVING)
    old = count_old_rooms(status, active) if status else 0

    def progress(outcome: RolloutOutcome, message: str) -> Progress:
        trouble = tuple(line for line in status.trouble if line != message) if status else ()
        return Progress(outcome, message, updated, old, status.desired if status else 0, trouble)

    if record.deleted:
        return Progress("complete", "the scheduler is deleted")
    if record.failure:
        return progress("failed", record.failure)
    # A status from before the record's last change says nothing about that change.
    if not status or (status.revision != stored.stamp and status.phase != "blocked"):
        return progress("under-way", "waiting for the next health cycle")
    if record.candidate and status.phase != "blocked":
        return progress("under-way", status.validation)
    if (canary := status.canary) and status.phase != "blocked":
        return replace(progress("under-way", canary.summary), comparison=(_side(canary.canary), _side(canary.stable)))
    if old or updated < status.desired or status.phase in ("blocked", "deleting"):
        return progress("under-way", status.summary)
    return progress("complete", f"{record.active} is rolled out to {count(updated, 'room')}")


def _side(stats: VersionStats) -> Json:
    return {
        "version": stats.version,
        "serving": stats.serving,
        "inUse": stats.in_use,
        "roomHours": round(stats.room_seconds / 3600, 1),
        "failed": stats.failed,
        "failedInUse": stats.failed_in_use,
    }
