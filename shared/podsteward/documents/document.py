"""What a kind of document is, and what reading one gives. `kinds` lists the kinds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Generic, Protocol, TypeVar

import pydantic

from podsteward.documents.numbers import resolved
from podsteward.documents.parsing import RawDocument


class ResourceType(StrEnum):
    """What a document is stored as. The kinds of one type share one set of names."""

    POLICY = "policy"
    SCHEDULER = "scheduler"
    CHANNEL = "channel"
    TEST = "test"  # never stored


class Settings(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def warnings(self) -> tuple[str, ...]: ...


T = TypeVar("T", bound=Settings, covariant=True)


@dataclass(frozen=True)
class DocumentKind(Generic[T]):
    name: str
    resource_type: ResourceType
    schema: type[pydantic.BaseModel]
    load: Callable[[RawDocument], tuple[T, dict[str, Any]]]  # gives the settings and the data to store, or BadInput
    name_key: tuple[str, ...] = ("name",)
    matches_without_kind: Callable[[Mapping[str, Any]], bool] = lambda data: False

    def read(self, raw: RawDocument) -> "Document[T]":
        settings, data = self.load(raw)
        return Document(self, replace(raw, data=resolved(raw.data)), settings, data)


@dataclass(frozen=True)
class Document(Generic[T]):
    """A document that has passed validation. Only these are stored."""

    kind: DocumentKind[T]
    raw: RawDocument  # as written, and safe to send as JSON: text that looks like a number is text
    settings: T
    data: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.kind.resource_type}/{self.settings.name}"
