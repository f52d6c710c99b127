"""A stack at a glance, from its table and queues alone: no function runs, and the cluster is not read."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from podsteward.admin.deployment import Deployment
from podsteward.clients.aws.sqs import count_dead_letters
from podsteward.controllers.health.metrics import by_group, is_stuck, lacks_ready_rooms
from podsteward.controllers.last_cycle import LastCycle, PolicyRun, last_cycles
from podsteward.controllers.reaper.policies import load_stored
from podsteward.model.durations import show_duration, show_time
from podsteward.model.errors import ExternalError
from podsteward.model.text import count
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY
from podsteward.rules.rooms.scaling import MASS_SILENCE
from podsteward.rules.rooms.state import FleetState, FleetStatus
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime import clock
from podsteward.runtime.pause import why_paused
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

Json = dict[str, Any]
_CONTROLLERS = {"reaper": "ReaperFunction", "health": "HealthControllerFunction"}
_DEAD_LETTERS = {"remove": "RemoveDeadLetterQueueUrl", "add": "AddDeadLetterQueueUrl"}


def stack_status(remote: Deployment) -> Json:
    return _StatusReport(remote).report()


class _StatusReport:
    def __init__(self, remote: Deployment) -> None:
        self._stack, self._outputs, self._now = remote.stack, remote.outputs, clock.now()
        self._attention: list[Json] = []
        self._last = {name: self._last_cycle(name) for name, output in _CONTROLLERS.items() if output in self._outputs}

    def report(self) -> Json:
        settings = self._stack.settings
        return {
            "stack": settings.name,
            "cluster": settings.cluster,
            "dryRun": settings.dry_run,
            "paused": why_paused(self._stack),
            "dashboard": self._outputs.get("DashboardUrl"),
            "cycles": [self._cycle(name, last) for name, last in self._last.items()],
            "policies": list(self._policies()),
            "schedulers": list(self._schedulers()) if "health" in self._last else [],
            "operations": list(self._operations()),
            "deadLetters": dict(self._dead_letters()),
            "attention": self._attention,
        }

    def _note(self, code: str, subject: str, message: str) -> None:
        self._attention.append({"code": code, "subject": subject, "message": message})

    def _ago(self, time: datetime) -> str:
        return show_duration(timedelta(seconds=int((self._now - time).total_seconds())))

    def _last_cycle(self, controller: str) -> LastCycle:
        stored = last_cycles(self._stack).get(controller)
        return stored.value if stored else LastCycle()

    def _cycle(self, name: str, last: LastCycle) -> Json:
        patience = timedelta(minutes=int(self._outputs.get("StoppedAfterMinutes", 15)))
        if last.error:
            self._note("cycle-failed", name, f"its last cycle failed: {last.error}; run `podsteward doctor`")
        elif not last.scheduled_at or self._now - last.scheduled_at > patience:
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
        loaded, runs = load_stored(self._stack), self._last["reaper"].policies
        names = {*loaded.revisions, *loaded.broken, *(runs.keys() & {ENVIRONMENT_POLICY})}
        for name in sorted(names):
            if problem := loaded.broken.get(name):
                self._note("policy-disabled", f"policy/{name}", f"{problem}; mend it and `podsteward apply` it")
            if problem or name not in runs:
                status = "disabled" if problem else "has not run yet"
                yield {"name": name, "status": status, "at": None, "dryRun": None, "counts": {}}
            else:
                yield self._policy(name, runs[name])

    def _policy(self, name: str, run: PolicyRun) -> Json:
        subject = f"policy/{name}"
        if run.skipped:
            self._note("policy-skipped", subject, run.skipped)
        for alert in run.alerts:  # each ends with the command that goes on
            self._note(alert.code, subject, alert.message)
        if more := sum(run.tripped.values()) - len(run.alerts):
            self._note("loop", subject, f"and {count(more, 'more workload')}: see `guard tripped` in the reaper's log")
        return {"name": name, "status": run.status, "at": _shown(run.at), "dryRun": run.dry_run, "counts": run.counts}

    def _schedulers(self) -> Iterator[Json]:
        store = SchedulerRepository(self._stack.table)
        states = store.states.each()
        for name, stored in sorted(store.records.each().items()):
            if not isinstance(stored, Stored):
                self._note("scheduler-failed", f"scheduler/{name}", str(stored))
            elif not stored.value.deleted:
                yield self._scheduler(stored.value, _status_of(stored.value, states.get(name)))

    def _scheduler(self, record: SchedulerRecord, status: FleetStatus | None) -> Json:
        subject, failure = f"scheduler/{record.name}", self._last["health"].failed.get(record.name)
        if status and status.phase == "blocked":
            failure = status.summary
        if failure:
            self._note("scheduler-failed", subject, failure)
        elif status:
            self._judge_fleet(record, status)
        if record.failure:
            self._note("version-failed", subject, record.failure)
        idle = f"see `podsteward rooms {record.name}`" if self._stack.settings.dry_run else "no cycle has run yet"
        return {
            "name": record.name,
            "version": record.active,
            "phase": "blocked" if failure else status.phase if status else None,
            "desired": status.desired if status else None,
            "rooms": by_group(status.rooms.values()) if status else {},
            "at": _shown(status.cycle_at if status else None),
            "summary": failure or (status.validation or status.summary if status else idle),
        }

    def _judge_fleet(self, record: SchedulerRecord, status: FleetStatus) -> None:
        name, subject = record.name, f"scheduler/{record.name}"
        for line in status.trouble:
            if line != record.rolled_back:
                self._note("heartbeat-silence" if line == MASS_SILENCE else "backing-off", subject, line)
        rollout = self._last["health"].rollouts.get(name)
        if rollout and is_stuck(rollout, self._now) and status.phase in ("rolling", "backing-off"):
            still = f"{count(rollout.old, 'old room')} left for {self._ago(rollout.moved_at)}"
            self._note("rollout-stuck", subject, f"{still}; `podsteward rollout undo {name}` goes back")
        if lacks_ready_rooms(status.desired, status.rooms):
            self._note("no-ready-rooms", subject, f"no room is ready; see `podsteward rooms {name}`")

    def _operations(self) -> Iterator[Json]:
        for lease in self._stack.leases.all().values():
            if lease.busy(self._now):
                yield {"id": lease.operation, "slot": lease.name, "heldUntil": _shown(lease.held_until)}

    def _dead_letters(self) -> Iterator[tuple[str, int]]:
        for kind, output in _DEAD_LETTERS.items():
            if not (url := self._outputs.get(output)):
                continue
            try:
                waiting = count_dead_letters(self._stack.aws, url)
            except ExternalError as fault:  # the rest is worth showing to someone who may only read the table
                self._note("dead-letters-unknown", f"{kind} queue", str(fault))
                continue
            if waiting:
                read = f"aws sqs receive-message --queue-url {url}"
                self._note("dead-letters", f"{kind} queue", f"{count(waiting, 'message')} kept failing; see `{read}`")
            yield kind, waiting


def _status_of(record: SchedulerRecord, state: Stored[FleetState] | ExternalError | None) -> FleetStatus | None:
    """What a deleted namesake left behind does not count."""
    return state.value.status if isinstance(state, Stored) and state.value.scheduler_uid == record.uid else None


def _shown(time: datetime | None) -> str | None:
    return show_time(time) if time else None
