"""Answers operators and matchmakers: schedulers, versions, operations and allocation, behind IAM."""

from typing import Any

from podsteward.admin.doctor.entry import with_doctor
from podsteward.api.management_routes import api
from podsteward.runtime.bootstrap import LambdaContext, begin


@with_doctor("management-api")
def handler(event: object, context: LambdaContext) -> dict[str, Any]:
    return api.answer(begin(context), event)
