"""AWS's background work: it fires schedules, runs asynchronous invocations, and polls the executors' queues."""

import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Self

from podsteward.model.durations import show_time
from podsteward.model.text import printable
from podsteward.sandbox.sandbox import Sandbox

POLL_SECONDS = 0.2
RETRY_SECONDS = 2


class Automation:
    """A context manager. Every schedule fires each `tick` seconds, whatever its expression says."""

    def __init__(self, sandbox: Sandbox, tick: float) -> None:
        self._sandbox, self._tick = sandbox, tick
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        for function in self._sandbox.stack.functions.values():
            for event in function.events:
                if event["Type"] == "ScheduleV2":
                    self._start(partial(self._fire, function.key), self._tick)
                elif event["Type"] == "SQS":
                    self._start(partial(self._poll, function.key), POLL_SECONDS)
            self._start(partial(self._run_queued, function.key), POLL_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        while threads := [thread for thread in self._threads if thread.is_alive()]:
            self._sandbox.stop_invocations()  # a converging cycle would go on for a minute
            threads[0].join(POLL_SECONDS)

    def _start(self, step: Callable[[], object], pause: float) -> None:
        def repeat() -> None:
            while not self._stopped.is_set():
                try:
                    step()
                except Exception as error:
                    if not self._stopped.is_set():
                        print(f"sandbox: {printable(str(error), keep_newlines=True)}", file=sys.stderr)
                self._stopped.wait(pause)

        self._threads.append(threading.Thread(target=repeat, daemon=True))
        self._threads[-1].start()

    def _fire(self, function: str) -> None:
        self._sandbox.invoke_warm(function, {"scheduledTime": show_time(datetime.now(UTC))})

    def _run_queued(self, function: str) -> None:
        queued = self._sandbox.aws.queued_invocations
        for invocation in [one for one in list(queued) if one[0] == function]:
            queued.remove(invocation)
            self._sandbox.invoke_warm(*invocation)

    def _poll(self, function: str) -> None:
        queue = self._sandbox.queue(function)
        if records := queue.receive():
            delivery = queue.deliver(records, partial(self._sandbox.invoke_warm, function))
            for record in delivery.failed:
                self._stopped.wait(RETRY_SECONDS)
                queue.release(record)
            if delivery.error:
                raise delivery.error
