"""The reaper's log: rules and removals at info, pods that stay at debug, each rule's result at trace."""

import logging

from podsteward.documents.variables import TRACE
from podsteward.rules.reaper.decisions import PodDecision, Verdict, pod_report
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import EVICT_ANNOTATION, has_evict_annotation
from podsteward.runtime.logging import enabled, log, trace

MAX_UNREADABLE = 100  # a thousand replicas may share one bad annotation


def log_policy(policy: Policy) -> None:
    rules = [line for profile in policy.profiles for line in (*profile.arguments, *profile.rules.describe())]
    log.info("rules loaded", policy=policy.name, rules=rules, schedule=policy.schedule.text)
    for warning in policy.warnings:
        log.warning(warning, policy=policy.name)


def log_plan(plan: PolicyPlan, *, dry_run: bool) -> None:
    policy = plan.policy.name
    if plan.skipped:
        log.warning("policy skipped", policy=policy, why=plan.skipped)
    for alert in plan.alerts:
        log.error("guard tripped", policy=policy, guard=alert.code, why=alert.message)
    for decision in [decision for decision in plan.decisions.values() if decision.unreadable][:MAX_UNREADABLE]:
        log.warning("rule could not judge the pod", extra=_about(policy, decision), problems=decision.unreadable)
    for decision in plan.removals:
        log.info("reap pod", extra=_decision(policy, decision), dry_run=dry_run)
    if enabled(logging.DEBUG):
        for decision in plan.decisions.values():
            _log_details(policy, decision)


def _log_details(policy: str, decision: PodDecision) -> None:
    if enabled(TRACE):
        for code, result in (entry for one in decision.by_profile for entry in one.results.items()):
            trace("rule answered", **_about(policy, decision), rule=code, answer=result.vote, why=result.why())
    if decision.verdict is Verdict.PROTECTED:
        annotated = has_evict_annotation(decision.pod)
        log.debug(
            f"pod stays: {'it has' if annotated else 'it lacks'} the eviction annotation, and fails checks",
            extra=_decision(policy, decision),
            annotation=EVICT_ANNOTATION,
            failed_checks=[reason.code for reason in decision.deciding.protections],
        )
    elif decision.verdict is not Verdict.REMOVE:
        log.debug(f"pod {decision.verdict}", extra=_decision(policy, decision))


def _about(policy: str, decision: PodDecision) -> dict[str, object]:
    return {"policy": policy, "namespace": decision.pod.namespace, "pod": decision.pod.name}


def _decision(policy: str, decision: PodDecision) -> dict[str, object]:
    return _about(policy, decision) | {"verdict": decision.verdict, "reasons": pod_report(policy, decision)["reasons"]}
