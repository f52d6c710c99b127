"""The functions' JSON log, with a trace level below debug."""

import logging
import sys
from typing import IO, cast

from aws_lambda_powertools import Logger

from podsteward.documents.variables import TRACE


class _CurrentStdout:
    """Follows `sys.stdout`, so that a host that runs a handler in process can capture its log."""

    def write(self, text: str) -> int:
        return sys.stdout.write(text)

    def flush(self) -> None:
        sys.stdout.flush()


logging.addLevelName(TRACE, "TRACE")
log = Logger(service="podsteward", level=logging.INFO, stream=cast(IO[str], _CurrentStdout()), utc=True, location=None)


def enabled(level: int) -> bool:
    return log.log_level <= level


def trace(message: str, **fields: object) -> None:
    logging.getLogger(log.name).log(TRACE, message, extra=fields)
