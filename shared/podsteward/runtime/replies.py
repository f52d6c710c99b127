"""Answering an event that a schedule, the Lambda console or the command line sent to a cycle."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import S, validate
from podsteward.model.errors import BadInput
from podsteward.runtime.logging import log

Reply = dict[str, Any]
T = TypeVar("T")


def answer(event: object, schema: type[S], run: Callable[[S], Reply]) -> Reply:
    """A mistake in the event is a reply with `errors`, not a failed invocation that would raise an alarm."""
    try:
        if not isinstance(event, dict | None):
            raise BadInput("event: must be a JSON object; {} runs a cycle")
        return run(validate(schema, RawDocument("event", event or {})))
    except BadInput as error:
        log.warning("event refused", errors=error.problems)
        return {"summary": "The event was refused, and nothing was done.", "errors": list(error.problems)}


def bounded(name: str, items: Sequence[T], limit: int) -> Reply:
    """The first items under `name`, and how many were left out under `<name>Omitted`."""
    return {name: list(items[:limit])} | ({f"{name}Omitted": len(items) - limit} if len(items) > limit else {})
