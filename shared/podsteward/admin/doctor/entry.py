"""How every handler answers {"doctor": true}. The doctor itself is imported only then."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

Handler = Callable[[Any, LambdaContext], dict[str, Any]]


def with_doctor(function: str) -> Callable[[Handler], Handler]:
    """The doctor comes before the handler, so that it answers even when the settings are invalid."""

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        def either(event: Any, context: LambdaContext) -> dict[str, Any]:
            if not isinstance(event, dict) or "doctor" not in event:
                return handler(event, context)
            from podsteward.admin.doctor.function import answer_doctor

            return answer_doctor(function, event, context)

        return either

    return decorate
