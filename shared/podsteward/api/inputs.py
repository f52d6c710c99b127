"""Bodies and queries, read as Maestro reads them: either spelling, quoted integers, and unknown fields dropped."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from podsteward.documents.schema import Integer, Text

Page = Annotated[Integer, Field(ge=1, le=2**31)]


class Lenient(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_absent(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if value not in (None, "")}


class Ping(Lenient):
    status: Literal["ready", "occupied", "terminating", "terminated"]
    running_matches: Annotated[Integer, Field(ge=0, le=10**6)] = 0
    metadata: dict[str, Any] = {}
    timestamp: Any = Field(None, description="Ignored: the server's clock counts.")


class StatusNotice(Lenient):
    status: str = ""
    metadata: dict[str, Any] = {}
    timestamp: Any = None


class Happened(Lenient):
    event: str = ""
    metadata: dict[str, Any] = {}
    timestamp: Any = None


class Allocate(Lenient):
    idempotency_key: str = Field("", description="Repeats get the same room. Or send the Idempotency-Key header.")


class SchedulerPatch(Lenient):
    """Any part of a scheduler document. Containers merge by position; lists, maps and the policy are replaced.

    Null clears a key that Maestro lacks, such as drainTimeout.
    """


class Switch(Lenient):
    version: Text


class ByGame(Lenient):
    game: str = ""


class ByVersion(Lenient):
    version: str = ""


class SchedulerFilter(ByGame, ByVersion):
    name: str = ""


class RoomFilter(ByVersion):
    status: (
        Literal[
            "pending",
            "unready",
            "ready",
            "allocated",
            "active",
            "occupied",
            "terminating",
            "terminated",
            "error",
            "expired",
        ]
        | None
    ) = None
    page: Page = 1
    per_page: Annotated[Integer, Field(ge=1, le=5000)] = 1000


class OperationFilter(Lenient):
    stage: Literal["pending", "active", "final"]
    order_by: Literal["createdAt", "createdAt asc", "createdAt desc"] = "createdAt desc"
    page: Page = 1
    per_page: Annotated[Page, Field(description="For the final stage; at most 100 are given.")] = 15
