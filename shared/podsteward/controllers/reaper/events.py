"""What the reaper does with each event, and the summary that it replies with."""

from collections import Counter
from contextlib import nullcontext
from datetime import datetime

from podsteward.controllers.history import last_removal
from podsteward.controllers.last_cycle import CycleRecorder
from podsteward.controllers.reaper.cycle import CycleResult, decider_for, run_cycle
from podsteward.controllers.reaper.metrics import tally
from podsteward.controllers.reaper.policies import Loaded, load_stored
from podsteward.controllers.reaper.state import resume_removal
from podsteward.documents.events import ReaperEvent
from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import document_from
from podsteward.documents.pod_reaper.policy import OFF
from podsteward.model.durations import parse_time, show_time
from podsteward.model.errors import BadInput
from podsteward.model.text import clip, count
from podsteward.rules.reaper.decisions import Verdict, ordered_decisions, pod_report, policy_report
from podsteward.rules.reaper.policy import Policy
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Invocation
from podsteward.runtime.logging import log
from podsteward.runtime.pause import pause
from podsteward.runtime.replies import Reply, answer, bounded

PODS_FOR_EACH_VERDICT = 40
MAX_POLICIES = 100


def handle(event: object, invocation: Invocation, environment_policy: Policy | None) -> Reply:
    log.append_keys(cycle=invocation.id)
    return answer(event, ReaperEvent, lambda asked: _handle(asked, invocation, environment_policy))


def _handle(event: ReaperEvent, invocation: Invocation, environment_policy: Policy | None) -> Reply:
    if event.pause:
        pause(invocation.stack, event.note)
        return {"summary": 'All removal is paused, queued operations too. {"resume": true} goes on.'}
    if event.resume:
        return {"summary": resume_removal(invocation.stack, event.resume.policy, event.resume.owner)}
    if event.preview:
        drafts = [load_policy(document_from(draft, f"preview[{index}]")) for index, draft in enumerate(event.preview)]
        return _summary(invocation, run_cycle(invocation, Loaded(drafts).only(event.policy), None, rehearsal=True), [])
    if event.explain:
        return _explain(invocation, _policies(invocation, environment_policy), *event.explain, only=event.policy)
    notes = [] if environment_policy else [OFF]
    if notes:
        log.info(OFF)
    watch = CycleRecorder(invocation.stack, "reaper", scheduled=event.scheduled_time is not None)
    with nullcontext() if event.dry_run else watch.running():
        loaded = _policies(invocation, environment_policy)
        result = run_cycle(invocation, loaded.only(event.policy), _tick(event), rehearsal=event.dry_run)
    if not event.dry_run:
        tally(watch, loaded, result)
    return _summary(invocation, result, notes)


def _policies(invocation: Invocation, environment_policy: Policy | None) -> Loaded:
    loaded = load_stored(invocation.stack)
    loaded.policies += [environment_policy] if environment_policy else []
    return loaded


def _tick(event: ReaperEvent) -> datetime | None:
    if event.scheduled_time is None:
        return None
    try:
        return min(parse_time(event.scheduled_time), clock.now())  # a time ahead would silence every later tick
    except ValueError as error:
        raise BadInput(f"event: scheduledTime: {error}") from None


def _explain(invocation: Invocation, loaded: Loaded, namespace: str, name: str, only: str | None) -> Reply:
    wanted = loaded.only(only)
    # All policies are planned even for one's story, since they share pods and budgets.
    story = decider_for(invocation, loaded.policies).explain(namespace, name, loaded.policies)
    if story is None:
        removal = last_removal(invocation.stack, namespace, name)
        past = f"{removal.lease} removed it at {show_time(removal.time)}" if removal else "check the name"
        raise BadInput(f"there is no pod {namespace}/{name}; {past}")
    stories = [entry for entry in story["policies"] if only in (None, entry["policy"])]
    stories += [{"policy": name, "verdict": "skipped", "summary": why} for name, why in wanted.broken.items()]
    verdicts = ", ".join(f"{entry['policy']}: {entry['verdict']}" for entry in stories) or "there is no policy"
    summary = {"summary": clip(f"{namespace}/{name}: {verdicts}", 1000), "dryRun": invocation.stack.settings.dry_run}
    return summary | story | bounded("policies", stories, MAX_POLICIES)


def _summary(invocation: Invocation, result: CycleResult, notes: list[str]) -> Reply:
    plans = {plan.policy.name: plan for plan in result.plans}
    policies = [
        (policy_report(plans[name]) if name in plans else {"name": name})
        | {"status": clip(status, 1000), "operation": result.operations.get(name)}
        for name, status in sorted(result.statuses.items())
    ]
    shown: Counter[Verdict] = Counter()
    pods = []
    for policy, decision in (decisions := ordered_decisions(result.plans)):
        shown[decision.verdict] += 1
        if shown[decision.verdict] <= PODS_FOR_EACH_VERDICT:
            pods.append(pod_report(policy, decision))
    return {
        "summary": _headline(result, shown, notes),
        "cycle": invocation.id,
        "dryRun": result.dry_run,
        **bounded("policies", policies, MAX_POLICIES),
        "pods": pods,
        "podsOmitted": len(decisions) - len(pods),
    }


def _headline(result: CycleResult, found: Counter[Verdict], notes: list[str]) -> str:
    spared = sum(plan.counts[Verdict.SPARED] for plan in result.plans)
    totals = (
        f"{count(found[Verdict.REMOVE], 'pod')} {'would be removed' if result.dry_run else 'to remove'}, "
        f"{found[Verdict.HELD]} held, {found[Verdict.PROTECTED]} protected, {spared} spared"
    )
    troubled = sorted(
        {plan.policy.name for plan in result.plans if plan.alerts or plan.skipped}
        | {name for name, status in result.statuses.items() if status.startswith("disabled")}
    )
    parts = [
        ("dry run: " if result.dry_run else "") + (totals if result.plans else "no policy ran"),
        *([result.paused] if result.paused else []),
        *([f"needs attention: {', '.join(troubled[:10])}"] if troubled else []),
        *notes,
    ]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts)
