"""What all three ways of writing a policy share: its name, its schedule and the `guards` block."""

import json
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, timedelta
from hashlib import sha256
from typing import Annotated, Any, Self

import pydantic

from podsteward.documents.numbers import resolved
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import (
    NOT_A_SWITCH,
    Count,
    Duration,
    Name,
    Positive,
    Schema,
    from_list,
    from_text,
)
from podsteward.model.windows import Window, Windows, parse_dates, parse_days, parse_hours, parse_zone
from podsteward.rules.reaper.guards.loop import LoopGuard
from podsteward.rules.reaper.guards.mass_match import MassMatchGuard
from podsteward.rules.reaper.guards.table import Cap, Guards
from podsteward.rules.reaper.guards.workload import WorkloadGuard
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.rules.reaper.schedule import parse_schedule


def _not_reserved(name: str) -> str:
    if name == ENVIRONMENT_POLICY:
        raise ValueError(f"{name} is the name of the policy made from environment variables; choose another")
    return name


PolicyName = Annotated[Name, pydantic.AfterValidator(_not_reserved)]
ScheduleText = Annotated[Any, from_text(parse_schedule)]


class GuardBlock(Schema):
    """`true` stands for a guard's defaults, and `false` for none of it."""

    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "boolean"]})

    enabled: bool = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_switch(cls, data: Any) -> Any:
        return {"enabled": data} if isinstance(data, bool) else data


class CapsBlock(GuardBlock):
    per_cycle: Count | None = pydantic.Field(None, description="Pods of any kind, finished ones too")
    live_per_cycle: Count = 25
    per_namespace: Count = 10
    per_node: Count = 5
    per_owner: Count = 3

    def build(self) -> tuple[Cap, ...]:
        live = {
            "livePerCycle": ("cycle", self.live_per_cycle),
            "perNamespace": ("namespace", self.per_namespace),
            "perNode": ("node", self.per_node),
            "perOwner": ("owner", self.per_owner),
        }
        caps = [Cap(per, limit, f"guards.caps.{key}", counts_finished=False) for key, (per, limit) in live.items()]
        return (*caps, *([] if self.per_cycle is None else [Cap("cycle", self.per_cycle, "guards.caps.perCycle")]))


class WorkloadBlock(GuardBlock):
    max_unavailable: Positive = WorkloadGuard.max_unavailable
    allow_last_replica: bool = WorkloadGuard.allow_last_replica

    def build(self) -> WorkloadGuard:
        return WorkloadGuard(self.max_unavailable, self.allow_last_replica)


class LoopBlock(GuardBlock):
    rounds: Annotated[int, pydantic.Field(ge=1, le=20), NOT_A_SWITCH] = LoopGuard.rounds
    backoff: Duration = LoopGuard.backoff
    within: Duration = LoopGuard.within

    @pydantic.model_validator(mode="after")
    def _backoff_fits(self) -> Self:
        if self.within > timedelta(days=7):
            raise ValueError("within is over 7d, which is as long as a workload is remembered; lower it")
        if self.backoff.total_seconds() * 2 ** max(self.rounds - 2, 0) >= self.within.total_seconds():
            raise ValueError(
                "the back-off doubles each round and would outlast `within`; raise within or lower backoff"
            )
        return self

    def build(self) -> LoopGuard:
        return LoopGuard(self.rounds, self.backoff, self.within)


class MassMatchBlock(GuardBlock):
    percent: Annotated[int, pydantic.Field(ge=1, le=99), NOT_A_SWITCH] = MassMatchGuard.percent
    min_pods: Positive = MassMatchGuard.min_pods

    def build(self) -> MassMatchGuard:
        return MassMatchGuard(self.percent, self.min_pods)


class WindowBlock(Schema):
    days: Annotated[frozenset[int], from_list(parse_days)] = Window.days
    hours: Annotated[tuple[int, int], from_text(parse_hours)] = Window.hours
    dates: Annotated[tuple[tuple[date, date], ...], from_list(parse_dates, numeric=True)] = Window.dates

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("is empty; give days, hours or dates")
        return self

    def build(self) -> Window:
        return Window(self.days, self.hours, self.dates)


class WindowsBlock(Schema):
    time_zone: Annotated[Any, from_text(parse_zone)] = UTC
    allow: Annotated[tuple[WindowBlock, ...], pydantic.Field(min_length=1)] = ()
    deny: tuple[WindowBlock, ...] = ()

    def build(self) -> Windows:
        return Windows(self.time_zone, tuple(w.build() for w in self.allow), tuple(w.build() for w in self.deny))


class GuardsBlock(Schema):
    caps: CapsBlock | None = None
    workload: WorkloadBlock | None = None
    loop: LoopBlock | None = None
    mass_match: MassMatchBlock | None = None
    windows: WindowsBlock | None = None

    def build(self, given: Guards, *, on_by_default: bool) -> Guards:
        """Add this block to the guards that the policy's other settings ask for."""

        def built(block: Any, default: type[GuardBlock]) -> Any:
            block = block or default(enabled=on_by_default)
            return block.build() if block.enabled else None

        return replace(
            given,
            caps=given.caps + (built(self.caps, CapsBlock) or ()),
            workload=built(self.workload, WorkloadBlock),
            loop=built(self.loop, LoopBlock),
            mass_match=built(self.mass_match, MassMatchBlock),
            windows=self.windows.build() if self.windows else None,
        )


def fingerprint_of(data: dict[str, Any]) -> str:
    return sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def stored_as_written(load: Callable[[RawDocument], Policy]) -> Callable[[RawDocument], tuple[Policy, dict[str, Any]]]:
    """A `DocumentKind.load` for a policy: its data is stored unchanged, and gives the policy its fingerprint."""

    def with_data(raw: RawDocument) -> tuple[Policy, dict[str, Any]]:
        policy = load(raw)
        data = resolved(raw.data)
        return replace(policy, fingerprint=fingerprint_of(data)), data

    return with_data
