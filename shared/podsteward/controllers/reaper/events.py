"""The reaper's events and replies: run a cycle, preview policies, explain a pod, pause and resume."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from uuid import uuid4

from podsteward.clients.aws.functions import LambdaFunction
from podsteward.controllers.notifier import start_notifier
from podsteward.controllers.reaper.cycle import CycleResult, Mode, PolicyStatus, ReaperCycle
from podsteward.controllers.reaper.dry_run import record_dry_runs
from podsteward.controllers.reaper.metrics import record_cycle
from podsteward.controllers.reaper.pause import pause_removal, resume_removal
from podsteward.controllers.recorder import CycleRecorder
from podsteward.documents.events import ReaperEvent
from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import document_from
from podsteward.documents.pod_reaper.policy import OFF, load_environment_policy
from podsteward.model.durations import parse_time, show_time
from podsteward.model.errors import BadInput
from podsteward.model.operation import Result
from podsteward.model.text import clip, count, quote, suggest
from podsteward.rules.reaper.decisions import Verdict, pod_report
from podsteward.rules.reaper.plan import ordered_decisions, policy_report
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.runtime.replies import Reply, answer, bounded
from podsteward.store import keys
from podsteward.store.channels import Outbox
from podsteward.store.control import PauseRepository
from podsteward.store.dry_runs import DryRunRepository
from podsteward.store.history import HistoryRepository
from podsteward.store.policies import LoadedPolicies, PolicyRepository

PODS_FOR_EACH_VERDICT = 40
POLICIES_SHOWN = 100
PAUSES_SHOWN = 3
OPERATION_AGE = timedelta(hours=1)  # the history is ordered by when an operation was made, which is before its outcome


def read_environment_policy(environment: Mapping[str, str]) -> Policy | None:
    """Invalid settings fail the invocation, before anything is read."""
    try:
        return load_environment_policy(environment)
    except BadInput as error:
        log.error("invalid settings: no pod was read", errors=error.problems)
        raise


@dataclass(frozen=True)
class ReaperController:
    cycle: ReaperCycle
    environment_policy: Policy | None
    policies: PolicyRepository
    pause: PauseRepository
    history: HistoryRepository
    recorder: CycleRecorder
    dry_run: bool
    outbox: Outbox
    notifier: LambdaFunction
    dry_runs: DryRunRepository

    def handle(self, event: object) -> Reply:
        log.append_keys(cycle=self.cycle.id)
        return answer(event, ReaperEvent, self._handle)

    def _handle(self, event: ReaperEvent) -> Reply:
        if event.pause:
            done = pause_removal(event.policy, event.span, event.note, self.policies, self.cycle.states, self.pause)
            ending = json.dumps({"resume": {"policy": event.policy} if event.policy else True})
            return {"summary": f"{done} {ending} ends the pause."}
        if asked := event.resume:
            repositories = self.policies, self.cycle.states, self.pause
            return {"summary": resume_removal(asked.policy, asked.owner, *repositories, mass_match=asked.mass_match)}
        if event.preview:
            drafts = [load_policy(document_from(one, f"preview[{index}]")) for index, one in enumerate(event.preview)]
            result = self.cycle.run(_only(event.policy, LoadedPolicies(self._as_updates(drafts))), Mode.PREVIEW, None)
            return _summary(self.cycle.id, result, [])
        if event.explain:
            return self._explain(*event.explain, only=event.policy)
        return self._run(event)

    def _run(self, event: ReaperEvent) -> Reply:
        notes = [] if self.environment_policy else [OFF]
        if notes:
            log.info(OFF)
        mode = Mode.PREVIEW if event.dry_run else Mode.DRY_RUN if self.dry_run else Mode.LIVE
        with nullcontext() if mode is Mode.PREVIEW else self.recorder.running():
            loaded = self._load_policies()
            if mode is Mode.LIVE and any(policy.notify for policy in loaded.policies):
                start_notifier(self.notifier, lambda: not self.outbox.is_empty())  # for what a channel has not taken
            result = self.cycle.run(_only(event.policy, loaded), mode, _tick(event))
        if mode is not Mode.PREVIEW:
            record_cycle(self.recorder, loaded, result, scheduled=event.scheduled_time is not None)
            record_dry_runs(self.dry_runs, [plan for plan in result.plans if result.dry_run or plan.policy.dry_run])
        return _summary(self.cycle.id, result, notes)

    def _load_policies(self) -> LoadedPolicies:
        loaded = self.policies.load_all()
        loaded.policies += [self.environment_policy] if self.environment_policy else []
        return loaded

    def _as_updates(self, drafts: list[Policy]) -> list[Policy]:
        """Give each draft the UID of the stored policy that it would update, so that it sees that policy's state."""
        uids = {stored.name: stored.uid for stored in self.policies.all()}
        return [replace(draft, uid=uids.get(draft.name, uuid4().hex)) for draft in drafts]

    def _explain(self, namespace: str, name: str, only: str | None) -> Reply:
        loaded = self._load_policies()
        broken = _only(only, loaded).broken
        # All policies are planned even when one is asked about, since they share pods and PDBs.
        explanation = self.cycle.explain(namespace, name, loaded.policies)
        if explanation is None:
            removal = self.history.last_removal(namespace, name, clock.now())
            past = f"{removal.lease} removed it at {show_time(removal.time)}" if removal else "check the name"
            raise BadInput(f"there is no pod {namespace}/{name}; {past}")
        explanations = [entry for entry in explanation["policies"] if only in (None, entry["policy"])]
        for entry in explanations:
            if "refusal" in entry:
                self._add_refusal(entry, namespace, name)
        explanations += [{"policy": name, "verdict": "skipped", "summary": why} for name, why in broken.items()]
        verdicts = ", ".join(f"{entry['policy']}: {entry['verdict']}" for entry in explanations) or "there is no policy"
        summary = {"summary": clip(f"{namespace}/{name}: {verdicts}", 1000), "dryRun": self.dry_run}
        return summary | explanation | bounded("policies", explanations, POLICIES_SHOWN)

    def _add_refusal(self, entry: Reply, namespace: str, name: str) -> None:
        now, refusal = clock.now(), entry["refusal"]
        since = now - parse_time(refusal["at"]) + OPERATION_AGE
        outcomes = self.history.search(
            now, since, namespace=namespace, pod=name, slot=keys.policy_lease(entry["policy"])
        )
        words = (outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED)
        refusal["message"] = next(words, "the history has lost the reason")
        entry["summary"] += f"; its removal was refused at {refusal['at']}: {refusal['message']}"


def _only(name: str | None, loaded: LoadedPolicies) -> LoadedPolicies:
    if name is None:
        return loaded
    if name not in (names := [*(policy.name for policy in loaded.policies), *loaded.broken]):
        fix = OFF if name == ENVIRONMENT_POLICY else suggest(name, names)
        raise BadInput(f"event: policy: there is no policy {quote(name)}; {fix}")
    broken = {name: loaded.broken[name]} if name in loaded.broken else {}
    return LoadedPolicies([policy for policy in loaded.policies if policy.name == name], broken)


def _tick(event: ReaperEvent) -> datetime | None:
    if event.scheduled_time is None:
        return None
    try:
        return min(parse_time(event.scheduled_time), clock.now())  # a future time would make later ticks not due
    except ValueError as error:
        raise BadInput(f"event: scheduledTime: {error}") from None


def _summary(cycle: str, result: CycleResult, notes: list[str]) -> Reply:
    plans = {plan.policy.name: plan for plan in result.plans}
    policies = [
        (policy_report(plans[name]) if name in plans else {"name": name})
        | {"status": clip(str(one), 1000), "operation": one.operation}
        for name, one in sorted(result.policies.items())
    ]
    shown: Counter[Verdict] = Counter()
    pods = []
    for policy, decision in (decisions := ordered_decisions(result.plans)):
        shown[decision.verdict] += 1
        if shown[decision.verdict] <= PODS_FOR_EACH_VERDICT:
            pods.append(pod_report(policy, decision))
    return {
        "summary": _headline(result, shown, notes),
        "cycle": cycle,
        "dryRun": result.dry_run,
        **bounded("policies", policies, POLICIES_SHOWN),
        "pods": pods,
        "podsOmitted": len(decisions) - len(pods),
    }


def _headline(result: CycleResult, found: Counter[Verdict], notes: list[str]) -> str:
    spared = sum(plan.counts[Verdict.SPARED] for plan in result.plans)
    totals = (
        f"{count(found[Verdict.REMOVE], 'pod')} {'would be removed' if result.dry_run else 'to remove'}, "
        f"{found[Verdict.HELD]} held, {found[Verdict.PROTECTED]} protected, {spared} spared"
    )
    announced = sum(len(plan.notices) for plan in result.plans)
    troubled = sorted(
        {plan.policy.name for plan in result.plans if plan.alerts or plan.skipped}
        | {name for name, one in result.policies.items() if one.status is PolicyStatus.DISABLED}
    )
    parts = [
        ("dry run: " if result.dry_run else "") + (totals if result.plans else "no policy ran"),
        *([f"{count(announced, 'pod')} {'would be' if result.dry_run else 'to be'} announced"] if announced else []),
        *[why for policy, why in result.pauses.items() if not policy or policy in result.policies][:PAUSES_SHOWN],
        *([f"needs attention: {', '.join(troubled[:10])}"] if troubled else []),
        *notes,
    ]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts)
