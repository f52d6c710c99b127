"""Kubernetes objects as kubectl and Helm print them: lists, workloads and ConfigMaps. Other keys are passed over."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podsteward.documents.descheduler.config_map import CONFIG_MAP
from podsteward.documents.numbers import as_text
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import Schema, String, validate
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import quote

_TEMPLATE = ("spec", "template", "spec")
_POD_SPECS = {"CronJob": ("spec", "jobTemplate", *_TEMPLATE), "Deployment": _TEMPLATE, "Pod": ("spec",)}


class LenientSchema(Schema):
    null_means_default = True
    ignores_unknown_keys = True


class Container(LenientSchema):
    name: String = ""
    image: String = ""
    command: tuple[String, ...] = ()
    args: tuple[String, ...] = ()
    env: tuple[Json, ...] = ()
    env_from: tuple[Json, ...] = ()


class PodSpec(LenientSchema):
    containers: tuple[Container, ...] = ()
    volumes: tuple[Json, ...] = ()


@dataclass(frozen=True)
class Workload:
    raw: RawDocument
    kind: str
    pod_spec: RawDocument
    pod: PodSpec

    @property
    def spec(self) -> RawDocument:
        return part(self.raw, "spec")

    @property
    def is_owned(self) -> bool:
        """Whether another workload made it, as `kubectl get all` shows a Deployment's ReplicaSets and pods."""
        return self.kind in ("Pod", "ReplicaSet", "Job") and bool(find(self.raw.data, "metadata", "ownerReferences"))

    def container_at(self, container: Container) -> RawDocument:
        return self.pod_spec.part(("containers", self.pod.containers.index(container)), {})


def find(data: Any, *path: str) -> Any:
    """The value under these keys, or None."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def text_at(data: Any, *path: str) -> str:
    return text if isinstance(text := as_text(find(data, *path)), str) else ""


def part(raw: RawDocument, *path: str) -> RawDocument:
    """The mapping under these keys. It is empty if there is none."""
    return raw.part(path, found if isinstance(found := find(raw.data, *path), dict) else {})


def checked_part(raw: RawDocument, key: str) -> RawDocument:
    """As `part`, for values that must not be passed over if they have another shape."""
    if (value := raw.data.get(key)) and not isinstance(value, dict):
        raise BadInput(raw.problem([key], f"must be made of `key: value` lines, not {quote(str(value))}"))
    return part(raw, key)


def parts(raw: RawDocument, key: str) -> list[RawDocument]:
    """The mappings in the list under this key."""
    items = found if isinstance(found := raw.data.get(key), list) else []
    return [raw.part((key, index), item) for index, item in enumerate(items) if isinstance(item, dict)]


def name_of(raw: RawDocument) -> str:
    return text_at(raw.data, "metadata", "name")


def namespace_of(raw: RawDocument) -> str:
    return text_at(raw.data, "metadata", "namespace")


def share_namespace(first: str, second: str) -> bool:
    """A manifest without a namespace is applied to any."""
    return first == second or not first or not second


def objects_in(documents: Iterable[RawDocument]) -> Iterator[RawDocument]:
    """Each document, and in place of a list its items. The API server names their kind once, on the list."""
    for raw in documents:
        if not (items := parts(raw, "items")):
            yield raw
        implied = {"kind": text_at(raw.data, "kind").removesuffix("List")}
        yield from objects_in(item.part((), implied | item.data) for item in items)


def workloads_in(objects: Iterable[RawDocument]) -> Iterator[Workload]:
    """Objects of any kind that have containers where a CronJob, a Deployment or a pod has them."""
    for raw in objects:
        for like, path in _POD_SPECS.items():
            if (spec := part(raw, *path)).data.get("containers"):
                yield Workload(raw, text_at(raw.data, "kind") or like, spec, validate(PodSpec, spec))
                break


def without_owned(workloads: Sequence[Workload]) -> Sequence[Workload]:
    """Leave out what is made by another workload of its namespace, so that one tool does not become several."""
    owners = {namespace_of(workload.raw) for workload in workloads if not workload.is_owned}
    return [workload for workload in workloads if not (workload.is_owned and namespace_of(workload.raw) in owners)]


def config_maps(objects: Iterable[RawDocument], name: str, namespace: str) -> list[RawDocument]:
    named = (raw for raw in objects if raw.data.get("kind") == CONFIG_MAP and name_of(raw) == name)
    return [raw for raw in named if share_namespace(namespace_of(raw), namespace)]
