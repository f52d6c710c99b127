"""One function's checkup: every hop that it depends on, and the reply to {"doctor": true}."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Literal

from podsteward.adapters.aws_probes import HastyAws
from podsteward.config.environment_policy import policy_variables
from podsteward.config.schema import Schema
from podsteward.config.stack import load_stack_settings
from podsteward.config.values import Variables
from podsteward.services.console import Reply, answer
from podsteward.services.doctor import findings, resources
from podsteward.services.doctor.documents import Documents
from podsteward.services.doctor.findings import Examination, Finding, Hop, Status
from podsteward.services.doctor.fixes import REDEPLOY, TRY_AGAIN, aws_fix
from podsteward.services.doctor.needs import NEEDS, REAPER
from podsteward.services.doctor.permissions import Permissions
from podsteward.services.doctor.route import Route
from podsteward.services.stack import LambdaContext, Stack

_CORRECT_SETTINGS = f"correct the stack's parameter of that name (MaxPods for MAX_PODS), and {REDEPLOY}"


class DoctorEvent(Schema):
    doctor: Literal[True]
    schedulers: list[str] | None = None  # for the functions that may not list them
    environment: dict[str, str] | None = None  # the reaper's variables, for the remove executor


def answer_doctor(function: str, event: object, context: LambdaContext) -> Reply:
    examination = Examination(lambda: context.get_remaining_time_in_millis() / 1000)
    return answer(event, DoctorEvent, lambda asked: _Checkup(function, asked, dict(os.environ), examination).reply())


class _Checkup:
    _stack: Stack  # once the settings have passed

    def __init__(
        self, function: str, event: DoctorEvent, environment: Mapping[str, str], examination: Examination
    ) -> None:
        self._function = function
        self._needs = NEEDS[function]
        self._event = event
        self._environment = environment
        self._examination = examination

    def reply(self) -> Reply:
        examination = self._examination
        examination.check(Hop.SETTINGS, self._load_settings, _CORRECT_SETTINGS)
        if findings.is_healthy(examination.findings):
            self._examine()
        else:
            examination.findings.append(Finding(Hop.SETTINGS, Status.SKIPPED, "every other hop waits for settings"))
        found = findings.in_order(examination.findings)
        return {
            "summary": findings.summary_of(found),
            "function": self._function,
            "healthy": findings.is_healthy(found),
            "findings": [asdict(finding) for finding in found],
        } | ({"environment": policy_variables(self._environment)} if self._function == REAPER else {})

    def _load_settings(self) -> str:
        settings, needs = load_stack_settings(self._environment), self._needs
        variables = Variables(self._environment)
        for name in filter(None, [needs.invokes, *(f"{q.upper()}_QUEUE_URL" for q in needs.sends_to + needs.fed_by)]):
            variables.require(name)
        variables.finish()
        self._stack = Stack(settings, HastyAws(findings.CALL_SECONDS))
        return "the stack's settings are valid"

    def _examine(self) -> None:
        examination, stack, needs = self._examination, self._stack, self._needs
        route, documents = Route(stack, self._function), Documents(stack, needs)
        # Side by side, so that several black holes cost the time of one.
        branches: list[Callable[[], None]] = [
            lambda: route.examine(examination),
            lambda: resources.examine_queues(examination, stack, needs),
            lambda: self._examine_documents(documents),
        ]
        if needs.invokes:
            name = self._environment[needs.invokes]
            branches.append(lambda: resources.examine_next_function(examination, stack, name))
        with ThreadPoolExecutor(len(branches)) as pool:
            list(pool.map(lambda branch: branch(), branches))

        def permissions() -> list[Finding]:
            return Permissions(route.server, stack.settings, self._function, documents).findings()

        examination.check(Hop.PERMISSIONS, permissions, TRY_AGAIN, after=[Hop.TOKEN])

    def _examine_documents(self, documents: Documents) -> None:
        check = self._examination.check
        variables = self._environment if self._function == REAPER else self._event.environment
        if variables is not None and self._needs.for_every_policy:
            check(Hop.ENVIRONMENT_POLICY, lambda: documents.load_environment(variables), _CORRECT_SETTINGS)
        resources.examine_table(self._examination, self._stack, self._needs)
        fix = aws_fix("dynamodb:Query" if self._needs.lists_schedulers else "dynamodb:GetItem")
        check(Hop.DOCUMENTS, lambda: documents.load_stored(self._event.schedulers), fix, after=[Hop.TABLE_READ])
