"""The custom resource that fails a deploy whose reaper settings are invalid."""

import os
import re
from collections.abc import Mapping
from typing import Any

from podsteward.clients.aws.cloudformation import answer_request
from podsteward.documents.pod_reaper.policy import POLICY_VARIABLES, STACK_VARIABLES, load_environment_policy
from podsteward.model.errors import BadInput
from podsteward.model.snapshot import Reach
from podsteward.runtime.logging import log
from podsteward.runtime.settings import load_stack_settings

_VARIABLE = re.compile(rf"(?<!\")\b({'|'.join((*POLICY_VARIABLES, *STACK_VARIABLES, 'WATCH_NAMESPACES'))})\b(?!\")")


def handle_request(request: Mapping[str, Any]) -> None:
    """Check the settings and answer CloudFormation. It answers even after an error, or the deploy would hang."""
    failure = None
    try:
        if request["RequestType"] != "Delete" and (problems := check(request["ResourceProperties"]["Settings"])):
            log.error("invalid settings", errors=problems)
            failure = f"Invalid parameters ({len(problems)}): {' | '.join(problems)}"
    except Exception as error:
        log.exception("settings not checked")
        failure = f"The parameters could not be checked: {error!r}"
    answer_request(request, failure)


def check(settings: Mapping[str, str]) -> list[str]:
    """Every problem that the reaper would have with these variables, under the names of their parameters."""
    environment = {**os.environ, **settings}
    problems: list[str] = []
    policy = None
    granted: tuple[str, ...] = ()
    try:
        policy = load_environment_policy(environment)
    except BadInput as error:
        problems += error.problems
    try:
        granted = load_stack_settings(environment).namespaces
    except BadInput as error:
        problems += error.problems
    if policy and (why := policy.why_not_granted(granted)):
        cause = "PROTECTIONS" if policy.reach is Reach.CLUSTER else "NAMESPACE"
        problems.append(f"{cause}: the policy would never run: {why}; change one of the two")
    return [_VARIABLE.sub(lambda found: found[0].title().replace("_", ""), one) for one in dict.fromkeys(problems)]
