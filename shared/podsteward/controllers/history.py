"""Asking the history what was removed, when, by whom and why."""

from collections.abc import Iterator
from datetime import timedelta

from podsteward.model.operation import Outcome, Result
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.history import KEPT_FOR

_REMOVALS = (Result.REMOVED, Result.UNCONFIRMED)


def find_outcomes(
    stack: Stack,
    since: timedelta = KEPT_FOR,
    namespace: str | None = None,
    pod: str | None = None,
    lease: str | None = None,
    *,
    removals_only: bool = True,
) -> Iterator[Outcome]:
    """Newest first."""
    where = {name: value for name, value in (("namespace", namespace), ("pod", pod), ("slot", lease)) if value}
    outcomes = stack.history.search(clock.now() - min(since, KEPT_FOR), where)
    return (outcome for outcome in outcomes if outcome.result in _REMOVALS or not removals_only)


def last_removal(stack: Stack, namespace: str, pod: str) -> Outcome | None:
    outcomes = find_outcomes(stack, timedelta(days=1), namespace, pod)
    return next((outcome for outcome in outcomes if outcome.result is Result.REMOVED), None)
