"""The `scope` block of a ReaperPolicy."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Self

import pydantic

from podsteward.documents.schema import (
    LabelKey,
    LabelSelector,
    Schema,
    from_list,
)
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.text import quote, split_list, suggest
from podsteward.rules.reaper.scope import Names, Scope

_USUAL_OWNERS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController", "Node", "None")


def name_patterns(text: str) -> tuple[str, ...]:
    for pattern in (patterns := split_list(text)):
        if "-.*" in pattern or not re.fullmatch(r"(?!\.)([-a-z0-9.*?]|\[!?[-a-z0-9]+\]){1,253}", pattern):
            raise ValueError(f"{quote(pattern)} can match no name; write a lower-case name, or a pattern such as ci-*")
    return patterns


def _namespace_patterns(text: str) -> tuple[str, ...]:
    if dotted := next((pattern for pattern in split_list(text) if "." in pattern), None):
        raise ValueError(f"{quote(dotted)} can match no namespace, as none has a dot; write a pattern such as ci-*")
    return name_patterns(text)


def _kinds(text: str) -> tuple[str, ...]:
    for kind in (kinds := split_list(text)):
        if kind == "CronJob":
            raise ValueError("a CronJob's pods are owned by its Jobs; write Job")
        # Any custom kind is allowed, so only a near miss of a usual kind counts as a typo.
        typo = get_close_matches(kind.lower().removesuffix("s"), map(str.lower, _USUAL_OWNERS), cutoff=0.88)
        if (typo and kind not in _USUAL_OWNERS) or not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
            raise ValueError(f"{quote(kind)} is not a kind; {suggest(kind, _USUAL_OWNERS)}")
    return kinds


def _not_empty(selector: LabelSelector) -> LabelSelector:
    if not (selector.match_labels or selector.match_expressions):
        raise ValueError("is empty, and would match everything; fill it in, or remove the key")
    return selector


Filter = Annotated[LabelSelector, pydantic.AfterValidator(_not_empty)]


class _NamesBlock(Schema):
    """A plain list stands for `include`."""

    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "array", "string"]})

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        return {"include": data} if isinstance(data, list | str | int | float) else data

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("is empty, and would match everything; fill it in, or remove the key")
        return self


class KindsBlock(_NamesBlock):
    include: Annotated[tuple[str, ...], from_list(_kinds)] = ()
    exclude: Annotated[tuple[str, ...], from_list(_kinds)] = ()


class PlacesBlock(_NamesBlock):
    include: Annotated[tuple[str, ...], from_list(name_patterns)] = ()
    exclude: Annotated[tuple[str, ...], from_list(name_patterns)] = ()
    labels: Filter | None = None


class NamespacesBlock(PlacesBlock):
    include: Annotated[tuple[str, ...], from_list(_namespace_patterns)] = ()
    exclude: Annotated[tuple[str, ...], from_list(_namespace_patterns)] = ()


class AnnotationsBlock(Schema):
    """Each key with the values that count; `*` stands for any."""

    require: dict[LabelKey, Annotated[tuple[str, ...], from_list(split_list)]] = {}
    exclude: dict[LabelKey, Annotated[tuple[str, ...], from_list(split_list)]] = {}

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.require or self.exclude):
            raise ValueError("is empty, and would match everything; give require or exclude, or remove the key")
        return self

    def build(self) -> Selector:
        parts = [
            Requirement(key, any_value) if "*" in values else Requirement(key, listed, values)
            for block, listed, any_value in ((self.require, "In", "Exists"), (self.exclude, "NotIn", "DoesNotExist"))
            for key, values in block.items()
        ]
        return Selector(match_expressions=tuple(parts))


class ScopeBlock(Schema):
    namespaces: NamespacesBlock | None = None
    labels: Filter | None = None
    annotations: AnnotationsBlock | None = None
    owner_kinds: KindsBlock | None = None
    nodes: PlacesBlock | None = None

    def build(self) -> Scope:
        return Scope(
            namespaces=_names(self.namespaces),
            namespace_labels=_selector(self.namespaces.labels if self.namespaces else None),
            labels=_selector(self.labels),
            annotations=self.annotations.build() if self.annotations else None,
            owner_kinds=_names(self.owner_kinds),
            nodes=_names(self.nodes),
            node_labels=_selector(self.nodes.labels if self.nodes else None),
        )


def _names(block: PlacesBlock | KindsBlock | None) -> Names:
    return Names(block.include, block.exclude) if block else Names()


def _selector(block: LabelSelector | None) -> Selector | None:
    return block.build() if block else None
