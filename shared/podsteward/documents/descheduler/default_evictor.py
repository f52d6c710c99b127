"""The arguments of the descheduler's DefaultEvictor, as our protections."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic.alias_generators import to_camel

from podsteward.documents.descheduler import moved
from podsteward.documents.descheduler.block import Block, Note
from podsteward.documents.descheduler.plugins import Arguments
from podsteward.documents.schema import NOT_A_SWITCH, Count, Duration, LabelSelector, String, Text, from_text
from podsteward.model.selectors import Selector, parse_selector
from podsteward.rules.reaper.protections import CRITICAL_PRIORITY, EVICT_ANNOTATION, Protections

SelectorText = Annotated[Any, from_text(parse_selector)]
_ON_BY_DEFAULT = {
    "SystemCriticalPods": "critical",
    "PodsWithLocalStorage": "local-storage",
    "DaemonSetPods": "daemonset",
}
_OFF_BY_DEFAULT = {"PodsWithPVC": "pvc", "PodsWithoutPDB": "no-pdb", "PodsWithResourceClaims": "resource-claims"}
_OLD_SWITCHES = {
    "evict_system_critical_pods": "SystemCriticalPods",
    "evict_local_storage_pods": "PodsWithLocalStorage",
    "evict_daemon_set_pods": "DaemonSetPods",
    "evict_failed_bare_pods": "FailedBarePods",
    "ignore_pvc_pods": "PodsWithPVC",
    "ignore_pods_without_pdb": "PodsWithoutPDB",
}


class StorageClass(Block):
    name: Text


class ClaimsConfig(Block):
    protected_storage_classes: tuple[StorageClass, ...] = ()


class ProtectionsConfig(Block):
    claims: ClaimsConfig | None = pydantic.Field(None, alias="PodsWithPVC")


class PodProtections(Block):
    default_disabled: tuple[
        Literal["SystemCriticalPods", "PodsWithLocalStorage", "DaemonSetPods", "FailedBarePods"], ...
    ] = ()
    extra_enabled: tuple[Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"], ...] = ()
    config: ProtectionsConfig | None = None

    @pydantic.field_validator("default_disabled", "extra_enabled")
    @classmethod
    def _once_each(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"lists {twice[0]} twice; keep one")
        return names


class PriorityThreshold(Block):
    value: Annotated[int, pydantic.Field(ge=-(2**31), le=CRITICAL_PRIORITY), NOT_A_SWITCH] | None = None
    name: String = ""

    @pydantic.model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if self.name and self.value is not None:
            raise ValueError("has both name and value; keep one")
        return self


class DefaultEvictor(Arguments):
    moved_keys = moved.FROM_EVICTOR

    pod_protections: PodProtections | None = None
    evict_system_critical_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = pydantic.Field(False, alias="ignorePodsWithoutPDB")
    priority_threshold: PriorityThreshold | None = None
    label_selector: LabelSelector | None = None
    namespace_label_selector: LabelSelector | None = None
    min_replicas: Count = 0
    min_pod_age: Duration | None = None
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    node_fit: bool = False
    node_selector: SelectorText = None

    @pydantic.model_validator(mode="after")
    def _one_style(self) -> Self:
        old = [field for field in _OLD_SWITCHES if getattr(self, field)]
        if old and self._listed:
            key = type(self).model_fields[old[0]].alias or to_camel(old[0])
            raise ValueError(f"{key} does not go with podProtections; list {_OLD_SWITCHES[old[0]]} there instead")
        return self

    @property
    def _listed(self) -> set[str]:
        lists = self.pod_protections
        return {*lists.default_disabled, *lists.extra_enabled} if lists else set()

    @property
    def _switched(self) -> set[str]:
        """The protections that are not at their default."""
        return self._listed | {name for field, name in _OLD_SWITCHES.items() if getattr(self, field)}

    @property
    def _threshold(self) -> int | str | None:
        threshold = self.priority_threshold
        return (threshold.name or threshold.value) if threshold else None

    @property
    def _storage_classes(self) -> tuple[str, ...]:
        config = self.pod_protections.config if self.pod_protections else None
        return tuple(one.name for one in config.claims.protected_storage_classes) if config and config.claims else ()

    def _how_to_disable(self, name: str) -> str:
        """In the style that the policy already has, since the two do not mix."""
        if self._switched and not self._listed:
            return f"set {next(to_camel(field) for field, one in _OLD_SWITCHES.items() if one == name)}: true"
        return f"add {name} to podProtections.defaultDisabled"

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        if self._threshold is not None and "SystemCriticalPods" in self._switched:
            yield ["priorityThreshold"], "has no effect while system-critical pods may be evicted"
        if self._storage_classes and "PodsWithPVC" not in self._switched:
            yield ["podProtections", "config"], "has no effect; add PodsWithPVC to extraEnabled"
        if self.node_selector and str(self.node_selector) and not self.node_fit:
            yield ["nodeSelector"], "has no effect without nodeFit; the top-level nodeSelector picks the nodes"
        if self.min_replicas == 1:
            yield ["minReplicas"], "has no effect below 2"

    def build(self, *, fargate_pods_may_go: bool) -> Protections:
        switched = self._switched
        labels = self.label_selector.build() if self.label_selector else Selector()
        namespace_labels = self.namespace_label_selector.build() if self.namespace_label_selector else Selector()
        threshold = None if "SystemCriticalPods" in switched else self._threshold
        optional = {
            "priority": (threshold is not None, "raise priorityThreshold"),
            "label-selector": (bool(str(labels)), "change the DefaultEvictor's labelSelector"),
            "namespace-selector": (bool(str(namespace_labels)), "change namespaceLabelSelector"),
            "min-replicas": (self.min_replicas > 1, "lower minReplicas"),
            "min-pod-age": (self.min_pod_age is not None, "lower minPodAge"),
            "no-eviction": (self.no_eviction_policy == "Mandatory", "set noEvictionPolicy: Preferred"),
            "node-fit": (self.node_fit, "make room, or set nodeFit: false"),
        }
        for name, code in _ON_BY_DEFAULT.items():
            optional[code] = name not in switched, self._how_to_disable(name)
        for name, code in _OFF_BY_DEFAULT.items():
            optional[code] = name in switched, f"turn the protection {name} off"
        always = dict.fromkeys(("mirror", "static", "no-owner"), f"annotate the pod with {EVICT_ANNOTATION}")
        return Protections(
            enabled=always | {code: fix for code, (on, fix) in optional.items() if on},
            priority_threshold=CRITICAL_PRIORITY if threshold is None else threshold,
            storage_classes=self._storage_classes if "PodsWithPVC" in switched else (),
            labels=labels,
            namespace_labels=namespace_labels,
            min_replicas=self.min_replicas,
            min_pod_age=self.min_pod_age or timedelta(),
            failed_bare_pods_may_go="FailedBarePods" in switched,
            failed_bare_fix=self._how_to_disable("FailedBarePods"),
            fargate_pods_may_go=fargate_pods_may_go,
            fargate_fix="set podsteward.protections.fargate: false",
            autoscaler_annotations=False,
            fit_nodes=self.node_selector or Selector(),
            nominates_nodes=False,
        )
