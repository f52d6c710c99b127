"""The arguments of the six plugins that are enabled under `deschedule`."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import pydantic

from podsteward.documents.descheduler.arguments import Block, Note, OwnerKinds, ScopedArguments, Seconds
from podsteward.documents.policy_blocks import Positive
from podsteward.documents.schema import Integer, Text
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.strategies import single_pod
from podsteward.rules.reaper.strategies.anti_affinity import AntiAffinity
from podsteward.rules.reaper.strategies.base import Strategy
from podsteward.rules.reaper.strategies.node_affinity import PREFERRED, REQUIRED, NodeAffinityViolation

STATES = (
    *("Running", "Pending", "Succeeded", "Failed", "Unknown"),
    *("NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError", "Evicted", "DeadlineExceeded"),
    *("PodInitializing", "ContainerCreating", "ImagePullBackOff", "CrashLoopBackOff", "ErrImagePull"),
    *("CreateContainerConfigError", "CreateContainerError", "InvalidImageName"),
    *("OOMKilled", "Error", "Completed", "ContainerCannotRun", "StartError"),
)


def _known_state(state: str) -> str:
    if state not in STATES:
        raise ValueError(f"{quote(state)} is not a state; {suggest(state, STATES)}")
    return state


class ConditionBlock(Block):
    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Seconds | None = None

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.build() == single_pod.ConditionFilter():
            raise ValueError("is empty; give type, status, reason or minTimeSinceLastTransitionSeconds")
        return self

    def build(self) -> single_pod.ConditionFilter:
        seconds = self.min_time_since_last_transition_seconds
        return single_pod.ConditionFilter(self.type, self.status, self.reason, seconds)


class PodLifeTime(ScopedArguments):
    max_pod_life_time_seconds: Seconds | None = None
    states: tuple[Annotated[Text, pydantic.AfterValidator(_known_state)], ...] = ()
    conditions: tuple[ConditionBlock, ...] = ()
    exit_codes: tuple[Integer, ...] = ()
    owner_kinds: OwnerKinds | None = None
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False

    @pydantic.model_validator(mode="after")
    def _has_a_criterion(self) -> Self:
        if self.max_pod_life_time_seconds is None and not (self.states or self.conditions or self.exit_codes):
            raise ValueError("would match every pod; give maxPodLifeTimeSeconds, states, conditions or exitCodes")
        return self

    def build(self) -> Strategy:
        owners = self.owner_kinds or OwnerKinds()
        return single_pod.Lifetime(
            max_seconds=self.max_pod_life_time_seconds,
            states=self.states,
            conditions=tuple(condition.build() for condition in self.conditions),
            exit_codes=self.exit_codes,
            owner_kinds=owners.include,
            excluded_owner_kinds=owners.exclude,
            init_containers=self.including_init_containers,
            ephemeral_containers=self.including_ephemeral_containers,
        )


class RemoveFailedPods(ScopedArguments):
    min_pod_lifetime_seconds: Seconds = single_pod.FailedPods.min_seconds
    reasons: tuple[Text, ...] = ()
    exit_codes: tuple[Integer, ...] = ()
    exclude_owner_kinds: tuple[Text, ...] = ()
    including_init_containers: bool = False

    def build(self) -> Strategy:
        return single_pod.FailedPods(
            min_seconds=self.min_pod_lifetime_seconds,
            reasons=self.reasons,
            exit_codes=self.exit_codes,
            excluded_owner_kinds=self.exclude_owner_kinds,
            init_containers=self.including_init_containers,
        )


class RemovePodsHavingTooManyRestarts(ScopedArguments):
    pod_restart_threshold: Positive
    states: tuple[Literal["Running", "CrashLoopBackOff"], ...] = ()
    including_init_containers: bool = False

    def build(self) -> Strategy:
        return single_pod.TooManyRestarts(self.pod_restart_threshold, self.states, self.including_init_containers)


class RemovePodsViolatingNodeTaints(ScopedArguments):
    include_prefer_no_schedule: bool = False
    included_taints: tuple[Text, ...] | None = None
    excluded_taints: tuple[Text, ...] = ()

    @pydantic.model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.included_taints and self.excluded_taints:
            raise ValueError("has both includedTaints and excludedTaints; keep one")
        return self

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        if self.included_taints == ():
            yield ["includedTaints"], "is empty, so no taint counts; remove the key to count them all"

    def build(self) -> Strategy:
        effects = ("NoSchedule", "PreferNoSchedule") if self.include_prefer_no_schedule else ("NoSchedule",)
        return single_pod.NodeTaints(effects, self.included_taints, self.excluded_taints)


class RemovePodsViolatingNodeAffinity(ScopedArguments):
    node_affinity_type: Annotated[tuple[Text, ...], pydantic.Field(min_length=1)]

    def warnings(self) -> Iterator[Note]:
        yield from super().warnings()
        for index, kind in enumerate(self.node_affinity_type):
            if kind not in (REQUIRED, PREFERRED):
                fix = suggest(kind, (REQUIRED, PREFERRED))
                yield ["nodeAffinityType", index], f"{quote(kind)} is not known and has no effect; {fix}"

    def build(self) -> Strategy:
        return NodeAffinityViolation(
            tuple(kind for kind in dict.fromkeys(self.node_affinity_type) if kind in (REQUIRED, PREFERRED))
        )


class RemovePodsViolatingInterPodAntiAffinity(ScopedArguments):
    def build(self) -> Strategy:
        return AntiAffinity()
