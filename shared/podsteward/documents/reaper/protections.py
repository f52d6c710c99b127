"""The `protections` block, of a ReaperPolicy and of the variable PROTECTIONS."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Annotated, Any, Self

import pydantic

from podsteward.documents.policy_blocks import GuardBlock
from podsteward.documents.reaper.scope import Filter, name_patterns
from podsteward.documents.schema import (
    Schema,
    Text,
    from_list,
)
from podsteward.model.durations import parse_duration
from podsteward.model.selectors import Selector
from podsteward.model.text import quote, split_list, suggest
from podsteward.rules.reaper.conditions.registry import parse_whole_number
from podsteward.rules.reaper.protections import CRITICAL_PRIORITY, LocalStorage, Protections

_MEDIA = ("Memory", "HugePages")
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


def _media(text: str) -> tuple[str, ...]:
    for medium in (media := split_list(text)):
        if medium not in _MEDIA:
            raise ValueError(f"{quote(medium)} is not a medium of an emptyDir; {suggest(medium, _MEDIA)}")
    return media


class LocalStorageBlock(GuardBlock):
    """Which local volumes hold nothing worth keeping. `true` excepts none, and `false` turns the protection off."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_word(cls, data: Any) -> Any:
        """Like the other switches, it also takes `yes`, `off`, `1` and so on."""
        if not isinstance(data, str | int | float):
            return data
        try:
            return {"enabled": pydantic.TypeAdapter(bool).validate_python(data)}
        except pydantic.ValidationError:
            raise ValueError("must be true, false, or keys such as exceptVolumes") from None

    except_volumes: Annotated[tuple[str, ...], from_list(name_patterns)] = ()
    except_media: Annotated[tuple[str, ...], from_list(_media)] = ()
    honor_safe_to_evict_local_volumes: bool = False

    def build(self) -> LocalStorage:
        return LocalStorage(self.except_volumes, self.except_media, self.honor_safe_to_evict_local_volumes)


class ProtectionsBlock(Schema):
    """Each field is named after its protection's code. One that is left out takes the default."""

    mirror: bool | None = None
    static: bool | None = None
    critical: bool | None = None
    fargate: bool = pydantic.Field(True, description="false: outside kube-system, Fargate's priority protects no pod")
    priority: Annotated[int | str | None, _off_or(_threshold, "1000 or a PriorityClass's name in quotes")] = None
    no_owner: bool | None = None
    local_storage: LocalStorageBlock | None = None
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
        modifiers = ("fargate", "pvc_storage_classes")
        written = {name.replace("_", "-"): value for name, value in self if name not in modifiers}
        written["local-storage"] = self.local_storage and self.local_storage.enabled
        switches = {code: code in defaults if value is None else value is not False for code, value in written.items()}
        return Protections(
            enabled={code: fix(code) for code, is_on in switches.items() if is_on},
            priority_threshold=CRITICAL_PRIORITY if self.priority is None or self.priority is False else self.priority,
            local_storage=self.local_storage.build() if self.local_storage else LocalStorage(),
            storage_classes=self.pvc_storage_classes,
            labels=self.label_selector.build() if self.label_selector else Selector(),
            namespace_labels=self.namespace_selector.build() if self.namespace_selector else Selector(),
            min_replicas=self.min_replicas or 0,
            min_pod_age=self.min_pod_age or timedelta(),
            finished_pods_may_go=finished_pods_may_go,
            fargate_pods_may_go=not self.fargate,
            fargate_fix=fix("fargate"),
        )
