"""The `protections` block of a ReaperPolicy, which the PROTECTIONS variable can also fill."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Annotated, Any, Self

import pydantic

from podsteward.documents.reaper.scope import Filter
from podsteward.documents.schema import Schema, Text
from podsteward.model.durations import parse_duration
from podsteward.model.selectors import Selector
from podsteward.rules.reaper.conditions.value_types import parse_whole_number
from podsteward.rules.reaper.protections import CRITICAL_PRIORITY, Protections

POD_REAPER_DEFAULTS = frozenset({"mirror", "static", "critical"})
REAPER_POLICY_DEFAULTS = POD_REAPER_DEFAULTS | {"no-owner", "local-storage", "daemonset", "no-eviction"}


def _off_or(parse: Callable[[str], Any], example: str) -> pydantic.PlainValidator:
    def read(value: object) -> Any:
        if value is True or not isinstance(value, str | int):
            raise ValueError(f"needs a value such as {example}, or false")
        return value if value is False else parse(str(value).strip())

    return pydantic.PlainValidator(read, json_schema_input_type=str | int | bool)


def _threshold(text: str) -> int | str:
    if not text:
        raise ValueError("is empty; give a number or the name of a PriorityClass")
    return parse_whole_number(text, least=-(2**31)) if text.lstrip("-").isdecimal() else text


class ProtectionsBlock(Schema):
    """Each field is named after its protection's code. One that is left out takes the default."""

    mirror: bool | None = None
    static: bool | None = None
    critical: bool | None = None
    priority: Annotated[int | str | None, _off_or(_threshold, "1000 or a PriorityClass's name")] = None
    no_owner: bool | None = None
    local_storage: bool | None = None
    daemonset: bool | None = None
    pvc: bool | None = None
    pvc_storage_classes: Annotated[tuple[Text, ...], pydantic.Field(min_length=1)] = ()
    no_pdb: bool | None = None
    resource_claims: bool | None = None
    label_selector: Filter | None = None
    namespace_selector: Filter | None = None
    min_replicas: Annotated[int | None, _off_or(parse_whole_number, "2")] = None
    min_pod_age: Annotated[timedelta | None, _off_or(parse_duration, "10m")] = None
    no_eviction: bool | None = None
    node_fit: bool | None = None

    @pydantic.model_validator(mode="after")
    def _classes_need_pvc(self) -> Self:
        if self.pvc_storage_classes and not self.pvc:
            raise ValueError("pvcStorageClasses narrows pvc, which is off; add pvc: true")
        return self

    def build(self, defaults: Collection[str], fix: Callable[[str], str], *, finished_pods_may_go: bool) -> Protections:
        """`fix` says, for a code, what lifts that protection."""
        written = {name.replace("_", "-"): value for name, value in self if name != "pvc_storage_classes"}
        enabled = [
            code for code, value in written.items() if (code in defaults if value is None else value is not False)
        ]
        return Protections(
            enabled={code: fix(code) for code in enabled},
            priority_threshold=self.priority
            if "priority" in enabled and self.priority is not None
            else CRITICAL_PRIORITY,
            storage_classes=self.pvc_storage_classes,
            labels=self.label_selector.build() if self.label_selector else Selector(),
            namespace_labels=self.namespace_selector.build() if self.namespace_selector else Selector(),
            min_replicas=self.min_replicas or 0,
            min_pod_age=self.min_pod_age or timedelta(),
            finished_pods_may_go=finished_pods_may_go,
        )
