"""What the arguments of all plugins share."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import pydantic

from podsteward.documents.schema import Integer, LabelSelector, Name, Schema, Text
from podsteward.rules.reaper.scope import Names, Scope
from podsteward.rules.reaper.strategies.base import Strategy

Seconds = Annotated[Integer, pydantic.Field(ge=0, le=2**40)]
Note = tuple[list[str | int], str]  # a key, and what is to be said of it
IGNORED = "has no effect, here or in the descheduler"


class Block(Schema):
    null_means_default = True  # as the descheduler reads it


class Arguments(Block):
    api_version: str = ""
    kind: str = ""

    def warnings(self) -> Iterator[Note]:
        if self.api_version or self.kind:
            yield ["kind" if self.kind else "apiVersion"], IGNORED


class OwnerKinds(Block):
    include: tuple[Text, ...] = ()
    exclude: tuple[Text, ...] = ()

    @pydantic.model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.include and self.exclude:
            raise ValueError("has both include and exclude; keep one")
        return self


class Namespaces(OwnerKinds):
    include: tuple[Name, ...] = ()
    exclude: tuple[Name, ...] = ()


class StrategyArguments(Arguments):
    point: ClassVar[str] = "deschedule"  # the list under `plugins` that enables it

    def build(self) -> Strategy:
        raise NotImplementedError

    def scope(self) -> Scope:
        return Scope()


class NamespacedArguments(StrategyArguments):
    namespaces: Namespaces | None = None

    def scope(self) -> Scope:
        return Scope(Names(self.namespaces.include, self.namespaces.exclude) if self.namespaces else Names())


class ScopedArguments(NamespacedArguments):
    label_selector: LabelSelector | None = None

    def scope(self) -> Scope:
        return Scope(super().scope().namespaces, labels=self.label_selector.build() if self.label_selector else None)
