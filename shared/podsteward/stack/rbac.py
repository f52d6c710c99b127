"""The manifests of k8s/, rewritten for a stack's name and for chosen namespaces."""

import re
import zlib
from collections.abc import Iterable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from podsteward.model.errors import BadInput
from podsteward.model.kinds import CLUSTER_SCOPED, CONFIG_MAPS
from podsteward.model.text import quote
from podsteward.stack import files

Manifest = dict[str, Any]

# A stack's name is also a label value, and the start of function names, which end at 64 characters.
_STACK_NAME = re.compile(r"[A-Za-z]([-A-Za-z0-9]{0,44}[A-Za-z0-9])?")
_RESERVED_GROUP_PREFIXES = ("system", "eks", "aws", "amazon", "iam")
_CORE_OWNERS = ("configmaps", "nodes", "persistentvolumeclaims", "pods", "replicationcontrollers", "services")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def manifests(
    stack: str = files.DEFAULT_STACK,
    *,
    namespaces: Sequence[str] = (),
    rooms: Sequence[str] = (),
    cluster_reads: bool = False,
) -> list[Manifest]:
    """The reaper's RBAC in `namespaces`, and a grant for each of `rooms`. With neither, its cluster-wide RBAC."""
    _check(stack, namespaces, rooms, cluster_reads)
    reaper = _load(files.REAPER_RBAC, stack)
    if not namespaces and not rooms:
        return reaper
    granted = _load(files.ROOMS_RBAC, stack)
    grant = [manifest for manifest in granted if "namespace" in manifest["metadata"]]
    return [
        *(_cluster_reads(manifest) for manifest in reaper if cluster_reads),
        *(_namespaced(manifest, namespace) for namespace in dict.fromkeys(namespaces) for manifest in reaper),
        *(_namespaced(manifest, namespace) for namespace in dict.fromkeys(rooms) for manifest in grant),
        *(manifest for manifest in granted if rooms and manifest not in grant),
    ]


def expression_reads(
    stack: str = files.DEFAULT_STACK,
    *,
    namespaces: Sequence[str] = (),
    owners: Sequence[str] = (),
    config_maps: bool = False,
) -> list[Manifest]:
    """A role and a binding for each further kind that expressions may read: in `namespaces`, or else everywhere."""
    if problems := list(filter(None, map(_owner_problem, owners))):
        raise BadInput(*problems)
    granted: list[Manifest] = []
    for verb, qualified in dict.fromkeys(
        [("get", one) for one in owners] + [("list", CONFIG_MAPS.plural)] * config_maps
    ):
        resource, _, group = qualified.partition(".")
        role, binding = _load(files.EXPRESSION_RBAC, stack)
        role["rules"] = [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]
        for named in (*_role_names(role), *_role_names(binding)):
            named["name"] = f"{stack}:{verb}:{qualified}"
        if namespaces and resource not in CLUSTER_SCOPED:
            granted += [_namespaced(one, name) for name in dict.fromkeys(namespaces) for one in (role, binding)]
        else:
            granted += [role, binding]
    return granted


def token_read(secret: str, stack: str = files.DEFAULT_STACK) -> list[Manifest]:
    """A role and a binding for the one Secret, NAMESPACE/NAME, that holds a token for Prometheus."""
    namespace, _, name = secret.partition("/")
    if not (_NAMESPACE.fullmatch(namespace) and re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name)):
        raise BadInput(f"--prometheus-token: {quote(secret)} does not name a Secret; write NAMESPACE/NAME")
    role, binding = _load(files.PROMETHEUS_RBAC, stack)
    role["rules"][0]["resourceNames"] = [name]
    role["metadata"]["namespace"] = binding["metadata"]["namespace"] = namespace
    for named in (*_role_names(role), *_role_names(binding)):
        named["name"] = f"{stack}:get:secret:{name}"
    return [role, binding]


def _owner_problem(qualified: str) -> str | None:
    if qualified == "secrets":
        return "--owners: podsteward takes no right to all Secrets; leave the pods that one owns out of the scope"
    if qualified in _CORE_OWNERS or re.fullmatch(r"[a-z][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+", qualified):
        return None
    fix = "write it as `kubectl api-resources -o name` does, such as jobs.batch, with one flag for each"
    return f"--owners: {quote(qualified)} is not a resource with its group: {fix}"


def flow_schema(stack: str = files.DEFAULT_STACK) -> Manifest:
    """The FlowSchema that keeps the stack's requests away from the seats of people's kubectl."""
    (schema,) = _load(files.FLOW_SCHEMA, stack)
    if not stack.islower():  # its name may hold no capitals, and the stacks Blue and blue must not share one
        schema["metadata"]["name"] = f"{schema['metadata']['name'].lower()}.{zlib.crc32(stack.encode()):x}"
    return schema


class _ManifestDumper(yaml.SafeDumper):
    """Also quotes the names that kubectl, unlike PyYAML, would read as a number or a boolean."""


_ManifestDumper.add_implicit_resolver("!not-text", re.compile(r"[0-9].*|[ynYN]$"), None)


def as_yaml(documents: Iterable[Manifest]) -> str:
    return yaml.dump_all(documents, Dumper=_ManifestDumper, sort_keys=False, default_flow_style=None, width=120)


def _check(stack: str, namespaces: Sequence[str], rooms: Sequence[str], cluster_reads: bool) -> None:
    problems = [
        f"{flag}: {quote(name)} is not a namespace: use lower-case letters, digits and dashes, and one flag for each"
        for flag, names in (("--namespace", namespaces), ("--rooms", rooms))
        for name in names
        if not _NAMESPACE.fullmatch(name)
    ]
    if not _STACK_NAME.fullmatch(stack):
        problems.append(f"--stack: {quote(stack)} is not a stack name: use up to 46 letters, digits and dashes")
    elif stack in _RESERVED_GROUP_PREFIXES:
        problems.append(f"--stack: groups that start with {stack}: are reserved: choose another stack name")
    if cluster_reads and not namespaces:
        problems.append("--cluster-reads: it adds to namespaced rights: give --namespace too")
    if problems:
        raise BadInput(*problems)


def _load(path: Path, stack: str) -> list[Manifest]:
    documents = list(yaml.safe_load_all(path.read_text(encoding="utf-8")))
    for document in documents:
        document["metadata"]["labels"]["podsteward/stack"] = stack
        for named in (*_role_names(document), *_groups(document)):
            named["name"] = stack + named["name"].removeprefix(files.DEFAULT_STACK)
    return documents


def _groups(manifest: Manifest) -> list[Manifest]:
    if manifest["kind"] == "FlowSchema":
        return [subject["group"] for rule in manifest["spec"]["rules"] for subject in rule["subjects"]]
    return list(manifest.get("subjects", ()))


def _role_names(manifest: Manifest) -> list[Manifest]:
    return [manifest[part] for part in ("metadata", "roleRef") if part in manifest]


def _namespaced(manifest: Manifest, namespace: str) -> Manifest:
    namespaced = _with_resources(manifest, cluster_scoped=False)
    namespaced["kind"] = namespaced["kind"].removeprefix("Cluster")
    namespaced["metadata"]["namespace"] = namespace
    if "roleRef" in namespaced:
        namespaced["roleRef"]["kind"] = "Role"
    return namespaced


def _cluster_reads(manifest: Manifest) -> Manifest:
    reads = _with_resources(manifest, cluster_scoped=True)
    for named in _role_names(reads):
        named["name"] += ":cluster-reads"
    return reads


def _with_resources(manifest: Manifest, *, cluster_scoped: bool) -> Manifest:
    copy = deepcopy(manifest)
    if "rules" in copy:
        for rule in copy["rules"]:
            rule["resources"] = [name for name in rule["resources"] if (name in CLUSTER_SCOPED) == cluster_scoped]
        copy["rules"] = [rule for rule in copy["rules"] if rule["resources"]]
    return copy
