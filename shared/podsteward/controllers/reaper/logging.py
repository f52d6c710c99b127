"""The reaper's log: rules and removals at info, pods that stay at debug, each rule's answer at trace."""

import logging

from podsteward.documents.variables import TRACE
from podsteward.rules.reaper.decisions import PolicyPlan, Ruling, Verdict, pod_report
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.protections import EVICT_ANNOTATION, has_evict_annotation
from podsteward.runtime.logging import enabled, log, trace

MAX_DOUBTS = 100  # a thousand replicas share one bad annotation


def log_policy(policy: Policy) -> None:
    rules = [line for search in policy.searches for line in search.finder.describe()]
    log.info("rules loaded", policy=policy.name, rules=rules, schedule=policy.schedule.text)
    for warning in policy.warnings:
        log.warning(warning, policy=policy.name)


def log_plan(plan: PolicyPlan, *, dry_run: bool) -> None:
    policy = plan.policy.name
    if plan.skipped:
        log.warning("policy skipped", policy=policy, why=plan.skipped)
    for alert in plan.alerts:
        log.error("guard tripped", policy=policy, guard=alert.code, why=alert.message)
    for ruling in [ruling for ruling in plan.rulings.values() if ruling.doubts][:MAX_DOUBTS]:
        log.warning("unreadable annotation", extra=_about(policy, ruling), problems=ruling.doubts)
    for ruling in plan.removals:
        log.info("reap pod", extra=_decision(policy, ruling), dry_run=dry_run)
    if enabled(logging.DEBUG):
        for ruling in plan.rulings.values():
            _log_details(policy, ruling)


def _log_details(policy: str, ruling: Ruling) -> None:
    if enabled(TRACE):
        for code, answer in (entry for finding in ruling.findings for entry in finding.answers.items()):
            trace("rule answered", **_about(policy, ruling), rule=code, answer=answer.vote, why=answer.why())
    if ruling.verdict is Verdict.PROTECTED:
        annotated = has_evict_annotation(ruling.pod)
        log.debug(
            f"pod stays: {'it has' if annotated else 'it lacks'} the eviction annotation, and fails checks",
            extra=_decision(policy, ruling),
            annotation=EVICT_ANNOTATION,
            failed_checks=[reason.code for reason in ruling.deciding.protections],
        )
    elif ruling.verdict is not Verdict.REMOVE:
        log.debug(f"pod {ruling.verdict}", extra=_decision(policy, ruling))


def _about(policy: str, ruling: Ruling) -> dict[str, object]:
    return {"policy": policy, "namespace": ruling.pod.namespace, "pod": ruling.pod.name}


def _decision(policy: str, ruling: Ruling) -> dict[str, object]:
    return _about(policy, ruling) | {"verdict": ruling.verdict, "reasons": pod_report(policy, ruling)["reasons"]}
