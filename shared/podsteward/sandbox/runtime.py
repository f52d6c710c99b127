"""Lambda's side of an invocation. As a script it is a warm container: one JSON line in, one out.

Only the standard library is used, so that it also runs where the path holds nothing but built artifacts.
"""

import importlib.util
import json
import os
import sys
import time
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any


@dataclass
class Context:
    function_name: str
    invoked_function_arn: str
    memory_limit_in_mb: str
    deadline: float
    function_version: str = "$LATEST"
    aws_request_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.deadline - time.time()) * 1000))


@cache
def load_handler(code: Path, handler: str) -> Callable[[Any, Context], Any]:
    """Every function's module is called `handler`, so each is loaded under its folder's name."""
    module_name, _, attribute = handler.rpartition(".")
    spec = importlib.util.spec_from_file_location(f"{code.name}_{module_name}", code / f"{module_name}.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    loaded: Callable[[Any, Context], Any] = getattr(module, attribute)
    return loaded


def serve(code: str, handler: str, *path: str) -> None:
    sys.path[:0] = [code, *path]
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the handler prints is its log
    for line in sys.stdin:
        request = json.loads(line)
        try:
            result = load_handler(Path(code), handler)(request["event"], Context(**request["context"]))
            reply = json.dumps({"result": result})
        except Exception as error:
            traceback.print_exc()
            stack = traceback.format_tb(error.__traceback__)
            failure = {"errorType": type(error).__name__, "errorMessage": str(error), "stackTrace": stack}
            reply = json.dumps({"error": failure})
        sys.stdout.flush()
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
