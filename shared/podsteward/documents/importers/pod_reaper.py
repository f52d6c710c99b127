"""Each pod-reaper of the input, as a ReaperPolicy that makes the same decisions."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from podsteward.documents.importers.installation import Installation, parse_interval
from podsteward.documents.importers.manifests import (
    Container,
    Workload,
    config_maps,
    find,
    name_of,
    namespace_of,
    part,
    text_at,
    without_owned,
)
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
from podsteward.model.windows import parse_zone
from podsteward.rules.reaper.conditions.rule_set import ActiveRule
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.schedule import parse_schedule
from podsteward.rules.reaper.scope import Scope

_ADD_IT = "add that ConfigMap to the input, or write the values into `env`"
_SWITCHES = ("DRY_RUN", "EVICT", "HONOR_ANNOTATIONS")
_POLL, _ZONE = "POLL_INTERVAL", "TZ"
_VARIABLES = (*KNOWN_VARIABLES, _POLL, _ZONE)
Test = Callable[[Workload, Container], bool]


def is_named_reaper(workload: Workload, container: Container) -> bool:
    """By its name too, since other programs have variables such as SCHEDULE and MAX_DURATION."""
    names = f"{name_of(workload.raw)} {container.name} {container.image}"
    return _has_its_image(container) or ("reaper" in names and sets_a_variable(container))


def _has_its_image(container: Container) -> bool:
    return bool(re.search("pod-?reaper", container.image))


def may_be_reaper(workload: Workload, container: Container) -> bool:
    return "reaper" in container.image or sets_a_variable(container)


def sets_a_variable(container: Container) -> bool:
    """NAMESPACE does not count: many sidecars set it."""
    return any(text_at(entry, "name") in {*POLICY_VARIABLES, _POLL} - {"NAMESPACE"} for entry in container.env)


def from_workloads(
    objects: Sequence[RawDocument], workloads: Sequence[Workload], is_reaper: Test
) -> Iterator[Installation]:
    """One policy for each container that passes the test. The ConfigMaps among the objects are read."""
    running = [one for one in workloads if any(is_reaper(one, container) for container in one.pod.containers)]
    for workload in without_owned(running):
        reapers = [container for container in workload.pod.containers if is_reaper(workload, container)]
        for container in reapers:
            name = (name_of(workload.raw) or "pod-reaper") + (f"-{container.name}" if len(reapers) > 1 else "")
            place = RawDocument(f"{workload.raw.source}: container {container.name}", {})
            installation = Installation(workload.raw, name, namespace_of(workload.raw))
            variables, unknown = _Environment(installation.namespace, objects, place.source).of(container)
            if unknown:
                why = (
                    "not among pod-reaper's variables, and left out; if your image heeds one, the policy may reap more"
                )
                installation.warn(place, [", ".join(unknown)], why)
            _read_schedule(installation, place, variables, container.image)
            if policy := load_environment_policy(variables, place.source):
                installation.document = as_document(policy, variables)
                installation.dry_run |= Variables(variables).read("DRY_RUN", parse_switch, False)
                _read_workload(installation, workload)
                if not _has_its_image(container) and len(without_owned(workloads)) > 1:
                    why = f"its image {container.image} may not be pod-reaper's"
                    installation.make_dry_run(place, [], why, "if it is, import this workload alone")
                installation.warnings += load_policy(place.part((), installation.document)).warnings
                yield installation


def _read_schedule(installation: Installation, place: RawDocument, variables: dict[str, str], image: str) -> None:
    """pod-reaper 1 has POLL_INTERVAL, and later versions have SCHEDULE."""
    has_poll, has_schedule = bool(variables.get(_POLL)), bool(variables.get("SCHEDULE"))
    is_first_version = re.search(r":v?[01]\.[^/]*$", image)
    key, parse = (
        (_POLL, parse_interval) if has_poll and (is_first_version or not has_schedule) else ("SCHEDULE", parse_schedule)
    )
    if has_poll and has_schedule:
        installation.warn(place, [key], f"is kept, since the image {image} reads only one of {_POLL} and SCHEDULE")
    if schedule := installation.parse(place, [key], variables.get(key), parse):
        zone = installation.parse(place, [_ZONE], variables.get(_ZONE), parse_zone) if schedule.cron else None
        installation.keep_schedule(place, [key], schedule, str(zone or ""))
    if variables.get(key):
        variables["SCHEDULE"] = installation.schedule


def _read_workload(installation: Installation, workload: Workload) -> None:
    installation.read_spec(workload.kind, lambda key: workload.spec)
    if workload.kind == "CronJob":
        installation.document.pop("runDuration", None)
        why = "pod-reaper repeats within each Job, while the policy runs once at each of these times"
        installation.make_dry_run(workload.spec, ["schedule"], why, "check its schedule")
    elif workload.kind == "Job" and "runDuration" not in installation.document:
        installation.make_dry_run(workload.raw, [], "a Job ends, and the policy would run for ever", "set runDuration")


class _Environment:
    """Resolves a container's variables. One that cannot be resolved is an error, since dropping it would reap more."""

    def __init__(self, namespace: str, objects: Sequence[RawDocument], place: str) -> None:
        self._namespace, self._objects, self._place = namespace, objects, place

    def of(self, container: Container) -> tuple[dict[str, str], list[str]]:
        """pod-reaper's variables, and the names of the others."""
        values: dict[str, Any] = {}
        for reference in container.env_from:
            found = self._config_map("envFrom", text_at(reference, "configMapRef", "name"))
            values |= {text_at(reference, "prefix") + key: value for key, value in found.items()}
        for entry in container.env:
            name = text_at(entry, "name")
            values[name] = self._value(name, entry) if name in _VARIABLES else None
        texts = {name: "" if value is None else str(as_text(value)) for name, value in values.items()}
        problems = {name: _needs_quotes(name, values[name]) or _would_widen(name, texts[name]) for name in texts}
        if any(problems.values()):
            raise BadInput(*(f"{self._place}: {name}: {why}" for name, why in problems.items() if why))
        known = {name: text for name, text in texts.items() if name in _VARIABLES}
        return known, [name for name in texts if name not in known]

    def _value(self, name: str, entry: Json) -> Any:
        if not (origin := entry.get("valueFrom")):
            return entry.get("value")
        if find(origin, "fieldRef", "fieldPath") == "metadata.namespace" and self._namespace:
            return self._namespace
        config_map, key = (text_at(origin, "configMapKeyRef", field) for field in ("name", "key"))
        found = self._config_map(name, config_map)
        if key not in found and not find(origin, "configMapKeyRef", "optional"):
            raise BadInput(f"{self._place}: {name}: the ConfigMap {config_map} has no {key}; add it")
        return found.get(key)

    def _config_map(self, key: str, name: str) -> Mapping[str, Any]:
        if not name:
            raise BadInput(f"{self._place}: {key}: comes from a source that cannot be read here; write out its value")
        found = config_maps(self._objects, name, self._namespace)
        if len(found) != 1:
            fix = "the input has several of that name; keep one" if found else _ADD_IT
            raise BadInput(f"{self._place}: {key}: comes from the ConfigMap {name}; {fix}")
        return part(found[0], "data").data


def _needs_quotes(name: str, value: object) -> str | None:
    """The parser does not keep whether a switch was typed as true or True, and labels tell the two apart."""
    is_switch = isinstance(value, bool) and name in _SWITCHES
    return NEEDS_QUOTES if name in KNOWN_VARIABLES and isinstance(value, bool | list | dict) and not is_switch else None


def _would_widen(name: str, text: str) -> str | None:
    if name not in _VARIABLES:
        meant = None if name.startswith("POD_NAME") else likely_meant(name)
        return meant and f"unknown variable; did you mean {meant}? If not, remove it from the input"
    if not text.strip() and (
        name in (rule.variable for rule in POD_REAPER_RULES) or name.endswith(("_KEY", "_VALUES"))
    ):
        return "is empty, which pod-reaper takes for a condition; give it a value, or remove it"
    if name == "REQUIRE_ANNOTATION_VALUES" and "*" in (item.strip() for item in text.split(",")):
        return "lists *, which in a policy means any value; remove it"
    return None


def as_document(policy: Policy, environment: Mapping[str, str]) -> Json:
    """The ReaperPolicy for `environment`, which loads as `policy`. Defaults that differ are written out."""
    (profile,) = policy.profiles
    rules, variables = profile.rules.active, Variables(environment)
    unasked = {camel_case(code): False for code in sorted(REAPER_POLICY_DEFAULTS - POD_REAPER_DEFAULTS)}
    document: Json = {
        "kind": "ReaperPolicy",
        "name": "pod-reaper",
        "compatibility": "pod-reaper",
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
