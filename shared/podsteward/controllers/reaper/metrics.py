"""A real reaper cycle, as metrics and as the record that `podsteward status` shows."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from podsteward.controllers.last_cycle import MAX_NAMES, MESSAGE_BYTES, CycleRecorder, LastCycle, PolicyRun
from podsteward.controllers.reaper.cycle import CycleResult
from podsteward.controllers.reaper.policies import Loaded
from podsteward.model.operation import Reason
from podsteward.model.text import clip
from podsteward.rules.reaper.decisions import PolicyPlan, Verdict
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.metrics import emit, emit_by

GUARDS = ("loop", "mass-match")
ALERTS_KEPT = 4
WOULD_REMOVE = "would-remove"


def tally(watch: CycleRecorder, loaded: Loaded, result: CycleResult) -> None:
    """`loaded` is every policy of the stack, whichever of them ran."""
    ran = {plan.policy.name: _run_of(plan, result) for plan in result.plans}
    names = {policy.name for policy in loaded.policies}

    def with_runs(last: LastCycle) -> LastCycle:
        runs = [(name, run) for name, run in (last.policies | ran).items() if name in names]
        runs.sort(key=lambda entry: not (entry[1].tripped or entry[1].skipped))
        return replace(last, policies=dict(runs[:MAX_NAMES]))

    if result.operations:
        emit(watch.stack, {"Operations": len(result.operations)}, Kind="remove-pods")
    emit(watch.stack, {"DisabledPolicies": len(loaded.broken)})
    # From each policy's last run, or an alarm would come and go with a policy that runs once an hour.
    if last := watch.ended(with_runs):
        _emit_runs(watch.stack, last.policies.values())


def _run_of(plan: PolicyPlan, result: CycleResult) -> PolicyRun:
    guards = [alert for alert in plan.alerts if alert.code in GUARDS]
    hindrance = next((alert.message for alert in plan.alerts if alert.code not in GUARDS), "")
    return PolicyRun(
        at=clock.now(),
        status=clip(result.statuses[plan.policy.name], MESSAGE_BYTES),
        dry_run=result.dry_run or plan.policy.dry_run,
        counts={verdict.value: number for verdict, number in plan.counts.items()},
        skipped=clip(plan.skipped or hindrance, MESSAGE_BYTES),
        tripped=dict(Counter(alert.code for alert in guards)),
        alerts=tuple(Reason(alert.code, clip(alert.message, MESSAGE_BYTES)) for alert in guards[:ALERTS_KEPT]),
    )


def _emit_runs(stack: Stack, runs: Collection[PolicyRun]) -> None:
    pods = Counter({verdict.value: 0 for verdict in Verdict})
    for run in runs:
        for verdict, number in run.counts.items():
            pods[WOULD_REMOVE if run.dry_run and verdict == Verdict.REMOVE else verdict] += number
    emit_by(stack, "Pods", "Verdict", pods)
    live = [run for run in runs if not run.dry_run]  # in a dry run, a guard holds nothing back
    tripped = {guard: sum(run.tripped.get(guard, 0) for run in live) for guard in GUARDS}
    emit_by(stack, "GuardsTripped", "Guard", tripped)
    emit(stack, {"SkippedPolicies": sum(bool(run.skipped) for run in runs)})
