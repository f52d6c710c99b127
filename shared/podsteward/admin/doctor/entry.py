"""How every handler answers {"doctor": true}. The doctor itself is imported only then."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

Handler = Callable[[Any, LambdaContext], dict[str, Any]]


def with_doctor(function: str) -> Callable[[Handler], Handler]:
    """Answer the doctor's event before the handler runs, so that it works even with invalid settings."""

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        def doctor_or_handler(event: Any, context: LambdaContext) -> dict[str, Any]:
            if not isinstance(event, dict) or "doctor" not in event:
                return handler(event, context)
            from podsteward.admin.doctor.function import answer_doctor

            return answer_doctor(function, event, context)

        return doctor_or_handler

    return decorate
