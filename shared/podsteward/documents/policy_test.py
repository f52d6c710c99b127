"""`kind: PolicyTest`: a small cluster, a time, and the verdicts that a policy should give there."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import pydantic

from podsteward.documents.api_fields import fields_of, type_of_step
from podsteward.documents.document import DocumentKind, ResourceType
from podsteward.documents.numbers import KeyPath, as_text, resolved
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import NEEDS_QUOTES, Schema, Text, from_list, from_text, validate
from podsteward.documents.snapshot import MAY_BE_NONE, SAVED_FIELDS, MissingOwner, SnapshotFile
from podsteward.model.durations import parse_time
from podsteward.model.errors import BadInput
from podsteward.model.kinds import NAMESPACES, NODES, PODS, SNAPSHOT_KINDS, owner_kind
from podsteward.model.meta import Json, Resource
from podsteward.model.pod import Pod
from podsteward.model.projection import EACH, WHOLE
from podsteward.model.text import quote, split_list, suggest

DEFAULT_NAMESPACE = "default"
_TEST_SUFFIX = re.compile(r"[-_.]test(?=\.\w+\Z)")


def _pod_pattern(text: str) -> str:
    if not re.fullmatch(r"([^/\s]+/)?[^/\s]+", text):
        raise ValueError(f"{quote(text)} names no pod; write NAME, NAMESPACE/NAME or a pattern such as shop/web-*")
    return text


def _file_name(text: str) -> str:
    if not text.isprintable() or any(len(part.encode()) > 255 for part in text.split("/")) or len(text) > 1000:
        raise ValueError(f"{quote(text)} cannot be a file's name; check the path")
    return text


FileName = Annotated[Text, pydantic.AfterValidator(_file_name)]


class Expectation(Schema):
    pod: Annotated[str, from_text(_pod_pattern)]
    verdict: Literal["remove", "held", "protected", "spared", "out-of-scope"]
    reasons: Annotated[tuple[str, ...], from_list(split_list)] = ()
    unreadable: bool = pydantic.Field(False, description="A rule fails on the pod, or cannot read a value of it")
    policy: Text = pydantic.Field("", description="Its name, if the file has several")

    def matches(self, pod: Resource) -> bool:
        return fnmatchcase(pod.key if "/" in self.pod else pod.name, self.pod)


class PolicyTestDocument(Schema):
    """Pods, a time, and the verdicts that the policy beside this file should give."""

    api_version: Literal["podsteward/v1"] = "podsteward/v1"
    kind: Literal["PolicyTest"]
    name: Text = ""
    policy: FileName = pydantic.Field("", description="The policy's file; for NAME.test.yaml, the default is NAME.yaml")
    now: Annotated[datetime, from_text(parse_time)]
    snapshot: FileName = ""
    defaults: dict[str, Any] = pydantic.Field({}, description="What every pod has, unless it says otherwise")
    pods: tuple[dict[str, Any], ...] = ()
    objects: tuple[dict[str, Any], ...] = pydantic.Field((), description="Namespaces, nodes, owners, PDBs and so on")
    expect: tuple[Expectation, ...]

    @pydantic.model_validator(mode="after")
    def _has_one_cluster(self) -> Self:
        if bool(self.pods) == bool(self.snapshot) or (self.snapshot and (self.objects or self.defaults)):
            raise ValueError("a test needs either pods, with any objects and defaults, or a snapshot; give one")
        if not self.expect:
            raise ValueError("expect is empty, so the test could not fail; list a pod and its verdict")
        return self


@dataclass(frozen=True)
class PolicyTest:
    name: str  # starts with its file's name
    document: PolicyTestDocument
    raw: RawDocument
    warnings: tuple[str, ...] = ()

    @property
    def policy_file(self) -> Path:
        file = Path(self.raw.source)
        if not self.document.policy and not _TEST_SUFFIX.search(file.name):
            raise BadInput(
                self.raw.problem(["policy"], "is missing; name the policy's file, or call this one NAME.test.yaml")
            )
        return file.parent / (self.document.policy or _TEST_SUFFIX.sub("", file.name))

    @property
    def snapshot_file(self) -> Path | None:
        return Path(self.raw.source).parent / self.document.snapshot if self.document.snapshot else None

    def cluster(self, new_fields: Collection[str]) -> SnapshotFile:
        """The pods and objects as a snapshot. `new_fields` are names that the policy reads, known to us or not."""
        reader = _ManifestReader(self.raw, new_fields)
        defaults = reader.read(self.document.defaults, PODS.name, ("defaults",))
        pods = [
            reader.complete(_over(defaults, reader.read(pod, PODS.name, path)) | {"kind": PODS.name}, path)
            for path, pod in _numbered("pods", self.document.pods)
        ]
        objects = [
            reader.complete(reader.read(item, _type_of(item.get("kind")), path), path)
            for path, item in _numbered("objects", self.document.objects)
        ]
        if reader.problems:
            raise BadInput(*reader.problems)
        fields = [[variable, WHOLE] for variable in fields_of("variables") or ()]
        snapshot = {"kind": "List", SAVED_FIELDS: fields, "items": [*_implied(pods, objects), *objects, *pods]}
        return SnapshotFile(json.dumps(snapshot).encode(), self.name)


def is_named_as_test(path: str) -> bool:
    return bool(_TEST_SUFFIX.search(Path(path).name))


def file_of_tests_for(policy_file: str) -> Path:
    return Path(policy_file).with_suffix(f".test{Path(policy_file).suffix}")


def _numbered(key: str, items: tuple[Json, ...]) -> Iterator[tuple[KeyPath, Json]]:
    return (((key, index), item) for index, item in enumerate(items))


def _type_of(kind: object) -> str:
    return str(kind) if kind in (PODS.name, NODES.name, NAMESPACES.name) else "AnyObject"


def _over(defaults: Any, own: Any) -> Any:
    """As in a merge patch: maps are merged, a list replaces a list, and null removes a key."""
    if not isinstance(own, dict):
        return own
    base = defaults if isinstance(defaults, dict) else {}
    merged = base | {key: _over(base.get(key), value) for key, value in own.items()}
    return {key: value for key, value in merged.items() if value is not None}


class _ManifestReader:
    def __init__(self, raw: RawDocument, new_fields: Collection[str]) -> None:
        self.problems: list[str] = []
        self._raw, self._new_fields = raw, new_fields
        self._owner_versions: dict[str, str] = {}  # by kind, from the pods, which are read first
        self._seen: set[tuple[str, str]] = set()

    def read(self, value: Any, type_name: str, path: KeyPath) -> Any:
        """The value as Kubernetes would hold it. A misspelt field would make the test pass for the wrong reason."""
        if isinstance(value, list):
            return [self.read(item, type_of_step(type_name, EACH), (*path, at)) for at, item in enumerate(value)]
        if isinstance(value, dict):
            known = fields_of(type_name) if type_name != "AnyObject" else None
            for key in value if known else ():
                if key not in (known or ()) and key not in self._new_fields:
                    self._refuse((*path, key), f"unknown field; {suggest(key, known or ())}")
            return {key: self.read(item, type_of_step(type_name, key), (*path, key)) for key, item in value.items()}
        if type_name == "string" and not isinstance(value := as_text(value), str | None):
            self._refuse(path, NEEDS_QUOTES)
        if type_name in ("bool", "int") and isinstance(value, str):
            self._refuse(path, f"has the type {type_name}, not text; leave out any quotes")
        return resolved(value)

    def complete(self, item: Json, path: KeyPath) -> Json:
        """Add what the API server gives every object, and check that the rest fits."""
        item, kind = dict(_over({}, item)), item.get("kind")
        if not isinstance(kind, str) or not isinstance(metadata := item.get("metadata"), dict):
            self._refuse(
                path, "needs a kind and metadata.name; add them" if path[0] != "pods" else "needs metadata.name"
            )
            return item
        known = SNAPSHOT_KINDS.get(kind)
        if not known and kind not in self._owner_versions:
            fix = suggest(kind, [*SNAPSHOT_KINDS, *self._owner_versions])
            self._refuse((*path, "kind"), f"no pod's owner is a {kind}, and no rule reads one; {fix}")
        item.setdefault("apiVersion", self._owner_versions.get(kind) or (known or owner_kind("", kind)).api_version)
        if not known or known.namespaced:
            metadata.setdefault("namespace", DEFAULT_NAMESPACE)
        if known is PODS:
            metadata.setdefault("uid", f"{metadata['namespace']}/{metadata.get('name')}")
        try:
            found = msgspec.convert(item, known.model if known else Resource)
        except msgspec.ValidationError as error:
            self._refuse(path, f"is not what Kubernetes writes: {error}; correct that")
            return item
        if (kind, found.key) in self._seen:
            self._refuse(path, f"the {kind} {found.key.lstrip('/')} is listed twice; rename one")
        self._seen.add((kind, found.key))
        if known is PODS:
            self._owner_versions |= {owner.kind: owner.api_version for owner in found.metadata.owner_references}
        return item

    def _refuse(self, path: KeyPath, problem: str) -> None:
        self.problems.append(self._raw.problem(path, problem))


def _implied(pods: list[Json], objects: list[Json]) -> Iterator[Any]:
    """A test's cluster is all there is: a pod's namespace and node exist, and an owner that is not listed is gone."""
    yield from ({"kind": name, "items": []} for name in MAY_BE_NONE)
    listed = {(one["kind"], one["metadata"].get("namespace", ""), one["metadata"]["name"]) for one in pods + objects}
    for pod in msgspec.convert(pods, list[Pod]):
        labels = {"kubernetes.io/metadata.name": pod.namespace}
        yield {"apiVersion": "v1", "kind": NAMESPACES.name, "metadata": {"name": pod.namespace, "labels": labels}}
        if pod.spec.node_name:
            yield {"apiVersion": "v1", "kind": NODES.name, "metadata": {"name": pod.spec.node_name}}
            listed.add((NODES.name, "", pod.spec.node_name))
        if (owner := pod.controller) and listed.isdisjoint((owner.kind, at, owner.name) for at in (pod.namespace, "")):
            yield msgspec.to_builtins(MissingOwner(owner.api_version, owner.kind, owner.name, pod.namespace))


def _load(raw: RawDocument) -> tuple[PolicyTest, dict[str, Any]]:
    document = validate(PolicyTestDocument, raw)
    name = f"{raw.source}: {document.name}" if document.name else f"{raw.source}:{raw.lines.get((), 1)}"
    return PolicyTest(name, document, raw), raw.data


POLICY_TEST = DocumentKind("PolicyTest", ResourceType.TEST, PolicyTestDocument, _load)
