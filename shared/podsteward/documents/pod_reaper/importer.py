"""A pod-reaper Deployment, rewritten as a ReaperPolicy that makes the same decisions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from podsteward.documents.kinds import load_policy
from podsteward.documents.numbers import as_text
from podsteward.documents.parsing import RawDocument
from podsteward.documents.pod_reaper.policy import (
    KNOWN_VARIABLES,
    POD_REAPER_RULES,
    POLICY_VARIABLES,
    guards_block,
    likely_meant,
    load_environment_policy,
    parse_max_pods,
    protections_block,
    windows_block,
)
from podsteward.documents.reaper.protections import POD_REAPER_DEFAULTS, REAPER_POLICY_DEFAULTS
from podsteward.documents.schema import NEEDS_QUOTES
from podsteward.documents.variables import Variables, parse_switch
from podsteward.model.durations import show_duration
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import camel_case
from podsteward.rules.reaper.conditions.rule_set import ActiveRule
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.scope import Scope

_ADD_IT = "add that ConfigMap to the input, or write the values into `env`"
_SWITCHES = ("DRY_RUN", "EVICT", "HONOR_ANNOTATIONS")


def import_policies(documents: Sequence[RawDocument], source: str) -> list[Json]:
    """One policy for each container that sets pod-reaper's variables. ConfigMaps among the documents are read."""
    try:
        objects = [item for raw in documents for item in raw.data.get("items", [raw.data])]
        policies = [policy for item in objects for policy in _policies_of(item, objects, source)]
    except (AttributeError, KeyError, TypeError) as error:
        raise BadInput(f"{source}: is not a valid manifest; try `kubectl get deployment NAME -o yaml`") from error
    if not policies:
        raise BadInput(f"{source}: no container sets any of pod-reaper's variables; give its Deployment")
    return policies


def _policies_of(workload: Json, objects: Sequence[Json], source: str) -> Iterator[Json]:
    spec = workload.get("spec") or {}
    if "jobTemplate" in spec:
        raise BadInput(f"{source}: a CronJob has two schedules; import it as a Deployment, and set `schedule` yourself")
    containers = spec.get("template", workload).get("spec", {}).get("containers") or []
    reapers = [one for one in containers if "reaper" in one.get("image", "") or _sets_a_variable(one)]
    for container in reapers:
        own_name = as_text(container["name"])
        name = as_text(workload["metadata"]["name"]) + (f"-{own_name}" if len(reapers) > 1 else "")
        place = f"{source}: container {own_name}"
        variables = _Environment(workload, objects, place).of(container)
        if policy := load_environment_policy(variables, place):
            document = as_document(name.replace(".", "-")[:63].rstrip("-"), policy, variables)
            load_policy(RawDocument(place, document))
            yield document


def _sets_a_variable(container: Json) -> bool:
    """Whether the container sets one of pod-reaper's variables. NAMESPACE does not count: many sidecars set it."""
    return any(
        entry["name"] in POLICY_VARIABLES and entry["name"] != "NAMESPACE" for entry in container.get("env") or []
    )


class _Environment:
    """Resolves a container's variables. One that cannot be resolved is an error, since dropping it would reap more."""

    def __init__(self, workload: Json, objects: Sequence[Json], place: str) -> None:
        self._namespace = as_text(workload["metadata"].get("namespace"))
        self._maps = [item for item in objects if item.get("kind") == "ConfigMap"]
        self._place = place

    def of(self, container: Json) -> dict[str, str]:
        values: dict[str, Any] = {}
        for reference in container.get("envFrom") or []:
            found = self._config_map("envFrom", reference.get("configMapRef", {}).get("name"))
            values |= {reference.get("prefix", "") + key: value for key, value in found.items()}
        for entry in container.get("env") or []:
            values[entry["name"]] = self._value(entry) if entry["name"] in KNOWN_VARIABLES else None
        texts = {name: "" if value is None else str(as_text(value)) for name, value in values.items()}
        problems = {name: _needs_quotes(name, values[name]) or _would_widen(name, texts[name]) for name in texts}
        if any(problems.values()):
            raise BadInput(*(f"{self._place}: {name}: {why}" for name, why in problems.items() if why))
        return {name: text for name, text in texts.items() if name in KNOWN_VARIABLES}

    def _value(self, entry: Json) -> Any:
        name, origin = entry["name"], entry.get("valueFrom")
        if not origin:
            return entry.get("value")
        if origin.get("fieldRef", {}).get("fieldPath") == "metadata.namespace" and self._namespace:
            return self._namespace
        reference = origin.get("configMapKeyRef", {})
        found = self._config_map(name, reference.get("name"))
        if (key := as_text(reference["key"])) not in found and not reference.get("optional"):
            raise BadInput(f"{self._place}: {name}: the ConfigMap {reference['name']} has no {key}; add it")
        return found.get(key)

    def _config_map(self, key: str, name: str | None) -> Mapping[str, Any]:
        if name is None:
            raise BadInput(f"{self._place}: {key}: comes from a source that cannot be read here; write out its value")
        here = (None, self._namespace)
        named = (item for item in self._maps if as_text(item["metadata"]["name"]) == as_text(name))
        found = [item for item in named if not self._namespace or as_text(item["metadata"].get("namespace")) in here]
        if len(found) != 1:
            fix = "the input has several of that name; keep one" if found else _ADD_IT
            raise BadInput(f"{self._place}: {key}: comes from the ConfigMap {name}; {fix}")
        return dict(found[0].get("data") or {})


def _needs_quotes(name: str, value: object) -> str | None:
    """The parser does not keep whether a switch was typed as true or True, and labels tell the two apart."""
    is_switch = isinstance(value, bool) and name in _SWITCHES
    return NEEDS_QUOTES if name in KNOWN_VARIABLES and isinstance(value, bool | list | dict) and not is_switch else None


def _would_widen(name: str, text: str) -> str | None:
    if name not in KNOWN_VARIABLES:
        meant = None if name.startswith("POD_NAME") else likely_meant(name)
        return meant and f"unknown variable; did you mean {meant}? If not, remove it from the input"
    if not text.strip() and (
        name in (rule.variable for rule in POD_REAPER_RULES) or name.endswith(("_KEY", "_VALUES"))
    ):
        return "is empty, which pod-reaper takes for a condition; give it a value, or remove it"
    if name == "REQUIRE_ANNOTATION_VALUES" and "*" in (item.strip() for item in text.split(",")):
        return "lists *, which in a policy means any value; remove it"
    return None


def as_document(name: str, policy: Policy, environment: Mapping[str, str]) -> Json:
    """The ReaperPolicy for `environment`, which loads as `policy`. Defaults that differ are written out."""
    (profile,) = policy.profiles
    rules, variables = profile.rules.active, Variables(environment)
    unasked = {camel_case(code): False for code in sorted(REAPER_POLICY_DEFAULTS - POD_REAPER_DEFAULTS)}
    document: Json = {
        "kind": "ReaperPolicy",
        "name": name,
        "compatibility": "pod-reaper",
        "schedule": policy.schedule.text,
        "dryRun": variables.read("DRY_RUN", parse_switch, False) or None,
        "runDuration": show_duration(policy.guards.run_duration) if policy.guards.run_duration else None,
        "scope": _scope(profile.scope),
        "rules": {active.rule.key: _value(active) for active in rules if active.default is not None},
        "overrides": {active.rule.key: {} for active in rules if active.annotations},
        "protections": unasked | variables.read("PROTECTIONS", protections_block, Json()),
        "guards": _guards(variables),
        "order": profile.rules.order,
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


def _guards(variables: Variables) -> Json:
    guards: Json = dict.fromkeys(("caps", "workload", "loop", "massMatch"), False)
    guards |= variables.read("GUARDS", guards_block, Json())
    if limit := variables.read("MAX_PODS", parse_max_pods, 0):
        only_this_cap = dict.fromkeys(("livePerCycle", "perNamespace", "perNode", "perOwner"), limit)
        guards["caps"] = {"perCycle": limit} | (guards["caps"] or only_this_cap)
    if windows := variables.read("TIME_WINDOWS", windows_block, Json()):
        guards["windows"] = windows
    return guards
