"""Each descheduler of the input, as a DeschedulerPolicy: from its values, its manifests, or its policy alone."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from podsteward.documents.descheduler import moved
from podsteward.documents.descheduler.config_map import CONFIG_MAP, policies_in
from podsteward.documents.descheduler.policy import API_VERSION, DESCHEDULER_POLICY, KIND, DeschedulerPolicyDocument
from podsteward.documents.importers.chart import CHART, RENDER_IT, Release, merged
from podsteward.documents.importers.installation import Installation, parse_boolean, parse_interval
from podsteward.documents.importers.manifests import (
    Container,
    Workload,
    checked_part,
    find,
    name_of,
    namespace_of,
    part,
    share_namespace,
    text_at,
    without_owned,
)
from podsteward.documents.importers.v1alpha1 import OLD_VERSION, convert
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import unknown_keys
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import quote

CHART_SCHEDULE = "*/2 * * * *"
CHART_INTERVAL = "5m"
LAST_V1ALPHA1_CHART = (0, 29)  # later ones take the values for v1alpha2, unless they say otherwise
# The parameters that every chart with v1alpha1 gave these strategies. Helm merges them into the user's.
_CHART_PARAMS: Json = {
    "LowNodeUtilization": {
        "nodeResourceUtilizationThresholds": {
            "thresholds": dict.fromkeys(("cpu", "memory", "pods"), 20),
            "targetThresholds": dict.fromkeys(("cpu", "memory", "pods"), 50),
        }
    },
    "RemovePodsHavingTooManyRestarts": {"podsHavingTooManyRestarts": {"podRestartThreshold": 100}},
    "RemovePodsViolatingNodeAffinity": {"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]},
}
_POLICY_FLAG = "policy-config-file"
# Early releases took these as flags. The policy's key wins.
_POLICY_KEYS = {"node-selector": "nodeSelector", "max-pods-to-evict-per-node": "maxNoOfPodsToEvictPerNode"}
_FLAGS_NOT_KEPT = ("evict-local-storage-pods", "feature-gates")


@dataclass(frozen=True)
class Flag:
    value: Any  # None for a flag that stands alone
    raw: RawDocument


Flags = dict[str, Flag]


@dataclass(frozen=True, eq=False)
class _PolicyFile:
    raw: RawDocument
    config_map: RawDocument | None = None
    key: str = ""

    @property
    def name(self) -> str:
        return name_of(self.config_map) if self.config_map else ""

    @property
    def namespace(self) -> str:
        return namespace_of(self.config_map) if self.config_map else ""


def from_release(release: Release) -> Installation:
    installation, values, holder = release.installation, release.values, release.holder
    release.check_aliases()
    kind = installation.parse(holder("kind"), ["kind"], values.get("kind"), _parse_kind) or "CronJob"
    if installation.parse(holder("enabled"), ["enabled"], values.get("enabled"), parse_boolean) is False:
        installation.make_dry_run(holder("enabled"), ["enabled"], "the chart is not installed")
    installation.schedule = CHART_SCHEDULE
    with_defaults = {"schedule": CHART_SCHEDULE} | {key: value for key, value in values.items() if value is not None}
    installation.read_spec(kind, lambda key: holder(key).part((), with_defaults))
    flags = _flags_in(values.get("command") or [], holder("command").part(("command",), {}))
    if kind == "Deployment":
        interval = holder("deschedulingInterval").part(("deschedulingInterval",), {})
        flags["descheduling-interval"] = Flag(values.get("deschedulingInterval") or CHART_INTERVAL, interval)
    options = checked_part(holder("cmdOptions"), "cmdOptions")
    for name, value in options.data.items():
        flags[_flag_name(name)] = Flag(None if value == "" else value, options.part((name,), {}))
    if options.data.get("dry-run") is False:
        fix = "if yours was a dry run, set podsteward.dryRun"
        installation.warn(options, ["dry-run"], f"is false, which older charts render as --dry-run; {fix}")
    return _finish(installation, kind, flags, _policy_of(release))


def _parse_kind(text: str) -> str:
    if text not in ("CronJob", "Deployment"):
        raise ValueError(f"{quote(text)} is not known; write CronJob or Deployment")
    return text


def _policy_of(release: Release) -> RawDocument:
    installation, raw = release.installation, checked_part(release.holder("deschedulerPolicy"), "deschedulerPolicy")
    policy = {key: value for key, value in raw.data.items() if value is not None}
    strategies = checked_part(raw, "strategies").data
    given = text_at(release.values, "deschedulerPolicyAPIVersion")
    version = given or (OLD_VERSION if strategies and "profiles" not in policy else API_VERSION)
    if version == OLD_VERSION:
        why = "the chart's default strategies differ between its versions, and are left out"
        caveat = "" if given or _default_version(release) else ". From 0.30 on, the chart ignores these too"
        installation.warn(raw, ["strategies"], f"{why}{caveat}; {RENDER_IT}")
        defaults = {name: {"params": params} for name, params in _CHART_PARAMS.items() if name in strategies}
        policy["strategies"] = merged(defaults, strategies)
    elif "profiles" not in raw.data:
        why = "is not set, and the chart's default profiles, which differ between its versions, are left out"
        installation.make_dry_run(raw, ["profiles"], why, RENDER_IT)
    if not given and (strategies or policy.get("profiles")) and _default_version(release) not in (None, version):
        why = f"this version of the chart takes {_default_version(release)}, and may have ignored these"
        installation.make_dry_run(raw, ["strategies" if version == OLD_VERSION else "profiles"], why, RENDER_IT)
    return raw.part((), policy | {"apiVersion": version, "kind": KIND})


def _default_version(release: Release) -> str | None:
    """The policy format that the release's chart takes unless it is told, if its version is known."""
    if numbers := re.match(r"[v^~]?([0-9]{1,4})\.([0-9]{1,4})", release.version):
        return OLD_VERSION if (int(numbers[1]), int(numbers[2])) <= LAST_V1ALPHA1_CHART else API_VERSION
    return API_VERSION if release.is_from_oci else None  # `chartRef` is as new as the later charts


def from_manifests(objects: Sequence[RawDocument], workloads: Sequence[Workload]) -> Iterator[Installation]:
    """A policy for each workload that runs the descheduler, and for each policy that none of them mounts."""
    files = [_PolicyFile(raw) for raw in objects if raw.data.get("kind") == KIND]
    maps = (raw for raw in objects if raw.data.get("kind") == CONFIG_MAP)
    files += [_PolicyFile(policy, raw, key) for raw in maps for key, policy in policies_in(raw)]
    running = without_owned([workload for workload in workloads if _container_of(workload)])
    mounted = [_mounted_by(workload, files) for workload in running]
    spare = [file for file in files if not any(file in own for own in mounted)]
    for workload, own in zip(running, mounted, strict=True):
        near = [file for file in spare if share_namespace(file.namespace, namespace_of(workload.raw))]
        installation = _from_workload(workload, own or near, is_mounted=bool(own))
        spare = spare if own else [file for file in spare if file not in near]
        yield installation
    yield from map(_from_policy_alone, spare)


def _container_of(workload: Workload) -> Container | None:
    def is_descheduler(container: Container) -> bool:
        program = PurePosixPath(container.image.partition("@")[0]).name.partition(":")[0]
        words = " ".join((*container.command, *container.args))
        return program == CHART or (
            f"--{_POLICY_FLAG}" in words and CHART in f"{container.image} {container.name} {words}"
        )

    return next(filter(is_descheduler, workload.pod.containers), None)


def _flags_of(workload: Workload) -> Flags:
    container = _container_of(workload)
    assert container
    return _flags_in([*container.command, *container.args], workload.container_at(container))


def _config_maps_of(workload: Workload) -> list[str]:
    projected = (find(volume, "projected", "sources") for volume in workload.pod.volumes)
    sources = [*workload.pod.volumes, *(one for some in projected if isinstance(some, list) for one in some)]
    return [name for source in sources if (name := text_at(source, "configMap", "name"))]


def _mounted_by(workload: Workload, files: Sequence[_PolicyFile]) -> list[_PolicyFile]:
    names, namespace = _config_maps_of(workload), namespace_of(workload.raw)
    found = [file for file in files if file.name in names and share_namespace(file.namespace, namespace)]
    found = [file for file in found if file.namespace == namespace] or found
    path = flag.value if (flag := _flags_of(workload).get(_POLICY_FLAG)) else ""
    return [file for file in found if file.key == PurePosixPath(path or "").name] or found


def _from_workload(workload: Workload, files: Sequence[_PolicyFile], *, is_mounted: bool) -> Installation:
    raw, names = workload.raw, " or ".join(_config_maps_of(workload))
    if len(files) != 1:
        fix = "keep only the one that it reads" if files else f"add its ConfigMap {names}".rstrip() + " to the input"
        raise BadInput(raw.problem([], f"the input has {len(files) or 'no'} policies for this descheduler; {fix}"))
    installation = Installation(raw, name_of(raw) or CHART, namespace_of(raw), CHART_SCHEDULE)
    if not is_mounted and names and files[0].name:
        installation.make_dry_run(raw, [], f"it mounts {names}, and the input has only the ConfigMap {files[0].name}")
    installation.read_spec(workload.kind, lambda key: workload.spec)
    return _finish(installation, workload.kind, _flags_of(workload), files[0].raw)


def _from_policy_alone(file: _PolicyFile) -> Installation:
    installation = Installation(file.config_map or file.raw, file.name or CHART, file.namespace, CHART_SCHEDULE)
    if not {"schedule", "dryRun"} <= part(file.raw, "podsteward").data.keys():
        why = f"the descheduler's schedule and dry run are not in its {'ConfigMap' if file.config_map else 'policy'}"
        fix = "add its CronJob or Deployment to the input, or set podsteward.schedule and podsteward.dryRun yourself"
        installation.make_dry_run(installation.raw, [], why, fix)
    return _finish(installation, "CronJob", {}, file.raw)


def _flag_name(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|_", "-", name.lstrip("-")).lower()


def _flags_in(arguments: Any, raw: RawDocument) -> Flags:
    """A flag's value follows `=`, or is the next word. As in Go, a switch does not take the next word."""
    words: list[str] = []
    for argument in map(str, arguments if isinstance(arguments, list) else [arguments]):
        is_script = re.search(r"\s[-$]", argument)  # as for `sh -c`
        words += [word.strip("\"';").replace('="', "=") for word in argument.split()] if is_script else [argument]
    flags = {}
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            stands_alone = _flag_name(name) == "dry-run" or following.startswith("-")
            flags[_flag_name(name)] = Flag(value if equals else None if stands_alone else following, raw)
        elif word.startswith("$"):
            flags[word] = Flag(word, raw)
    return flags


def _finish(installation: Installation, kind: str, flags: Flags, policy: RawDocument) -> Installation:
    from_flags = _read_flags(installation, kind, flags)
    if policy.data.get("apiVersion") == OLD_VERSION:
        policy = policy.part((), convert(policy, installation.warn))
    # The descheduler ignores these, so the policy decides the same without them.
    leftover = {key: value for key, value in policy.data.items() if key in moved.FROM_TOP}
    ignored = unknown_keys(
        DeschedulerPolicyDocument, policy.part((), {key: one for key, one in leftover.items() if one})
    )
    installation.warnings += [f"{problem}. The descheduler ignores it there, so it is left out" for problem in ignored]
    kept = {key: value for key, value in policy.data.items() if key not in leftover}
    document = DESCHEDULER_POLICY.read(policy.part((), from_flags | kept))
    installation.warnings += document.settings.warnings
    if variable := re.search(r"\$\{[A-Za-z_]\w*|\{\{[^}]", json.dumps(document.data)):
        installation.make_dry_run(policy, [], f"a value with {quote(variable[0])} is held elsewhere", "write it out")
    installation.document = document.data
    extras = part(document.raw, "podsteward").data  # what the user has told podsteward stays
    installation.name = extras.get("name", installation.name)
    installation.schedule = extras.get("schedule", installation.schedule)
    installation.dry_run |= document.settings.dry_run
    return installation


def _read_flags(installation: Installation, kind: str, flags: Flags) -> Json:
    """Returns the keys of the policy that flags set."""
    keys: Json = {}
    for name, flag in flags.items():
        if name == "dry-run":
            installation.dry_run |= installation.parse(flag.raw, [], flag.value, parse_boolean) is not False
        elif name.startswith("$"):
            installation.make_dry_run(flag.raw, [], f"the argument {quote(name)} is held elsewhere", "write it out")
        elif name in _POLICY_KEYS and (value := installation.parse(flag.raw, [], flag.value, str)) and value != "0":
            keys[_POLICY_KEYS[name]] = int(value) if re.fullmatch("[0-9]{1,9}", value) else value
        elif name in _FLAGS_NOT_KEPT:
            installation.warn(flag.raw, [], f"--{name} is not kept; see docs/migration.md")
    flag = flags.get("descheduling-interval", Flag(None, installation.raw))
    interval = installation.parse(flag.raw, [], flag.value, parse_interval)
    if interval and interval.every:
        if kind == "CronJob":
            installation.warn(flag.raw, [], "with --descheduling-interval the first Job never ends, so that is kept")
        installation.keep_schedule(flag.raw, [], interval)
    elif kind != "CronJob":
        why = "without --descheduling-interval it runs once, and a policy runs on a schedule"
        installation.make_dry_run(flag.raw, [], why, "set podsteward.schedule")
    return keys
