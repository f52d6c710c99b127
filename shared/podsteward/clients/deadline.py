"""Keeping within the function's time: what is kept back at its end, and reads of which a slow one is abandoned."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

WRAP_UP_SECONDS = 15  # with less of the function's time left, start nothing more; the next cycle asks for the rest


def read_all(
    read: Callable[[T], U], items: Iterable[T], *, at_once: int, seconds: float | None, if_late: Callable[[T], U]
) -> dict[T, U]:
    """Read each item once. `seconds` is for all of them together; a read that takes longer is abandoned."""
    pool = ThreadPoolExecutor(at_once)
    try:
        reads = {item: pool.submit(read, item) for item in dict.fromkeys(items)}
        done, _ = wait(reads.values(), seconds)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return {item: one.result() if one in done else if_late(item) for item, one in reads.items()}
