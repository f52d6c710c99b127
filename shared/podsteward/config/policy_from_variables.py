"""The environment policy, written out as a ReaperPolicy document."""

from collections.abc import Mapping
from typing import Any

from podsteward.config.environment_blocks import guards_block, protections_block, windows_block
from podsteward.config.protections import POD_REAPER_DEFAULTS, REAPER_POLICY_DEFAULTS
from podsteward.config.values import Variables, parse_switch
from podsteward.model.durations import show_duration
from podsteward.model.text import camel_case
from podsteward.rules.overrides import ActiveRule
from podsteward.rules.policy import Policy
from podsteward.rules.rule_set import RuleSet
from podsteward.rules.scope import Scope

Json = dict[str, Any]


def as_document(name: str, policy: Policy, environment: Mapping[str, str]) -> Json:
    """`policy` is what `environment` loads as. Each default that differs is written out, for its owner to revisit."""
    (search,) = policy.searches
    assert isinstance(search.finder, RuleSet)
    rules, variables = search.finder.rules, Variables(environment)
    unasked = {camel_case(code): False for code in sorted(REAPER_POLICY_DEFAULTS - POD_REAPER_DEFAULTS)}
    document: Json = {
        "kind": "ReaperPolicy",
        "name": name,
        "compatibility": "pod-reaper",
        "schedule": policy.schedule.text,
        "dryRun": variables.read("DRY_RUN", parse_switch, False) or None,
        "runDuration": show_duration(policy.run_duration) if policy.run_duration else None,
        "scope": _scope(search.scope),
        "rules": {active.rule.key: _value(active) for active in rules if active.default is not None},
        "overrides": {active.rule.key: {} for active in rules if active.annotations},
        "protections": unasked | variables.read("PROTECTIONS", protections_block, Json()),
        "guards": _guards(policy, variables),
        "order": search.finder.order,
        "action": "evict" if policy.evict else "delete",
        "gracePeriod": None if policy.grace_seconds is None else f"{policy.grace_seconds}s",
    }
    return {key: value for key, value in document.items() if value}


def _value(active: ActiveRule) -> Any:
    if active.rule.value_type.is_list:
        return list(active.default)
    return active.default if isinstance(active.default, float) else active.rule.value_type.show(active.default)


def _scope(scope: Scope) -> Json:
    required = scope.annotations.match_expressions if scope.annotations else ()
    parts = {
        "namespaces": list(scope.namespaces.include),
        "labels": str(scope.labels or ""),
        "annotations": {"require": {part.key: list(part.values) for part in required}} if required else None,
    }
    return {key: value for key, value in parts.items() if value}


def _guards(policy: Policy, variables: Variables) -> Json:
    guards: Json = dict.fromkeys(("caps", "workload", "loop", "massMatch"), False)
    guards |= variables.read("GUARDS", guards_block, Json())
    if limit := next((cap.limit for cap in policy.guards.caps if cap.setting == "MAX_PODS"), None):
        only_this_cap = dict.fromkeys(("livePerCycle", "perNamespace", "perNode", "perOwner"), limit)
        guards["caps"] = {"perCycle": limit} | (guards["caps"] or only_this_cap)
    if windows := variables.read("TIME_WINDOWS", windows_block, Json()):
        guards["windows"] = windows
    return guards
