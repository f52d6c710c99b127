"""`podsteward doctor`: ask every function, add the checks of the whole stack, and merge equal findings."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from podsteward.admin.deployment import Deployment
from podsteward.admin.doctor.findings import REDEPLOY, CheckRunner, Finding, Hop, Severity, in_order
from podsteward.admin.doctor.resources import check_resources
from podsteward.clients.aws.sqs import Queue
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.text import count
from podsteward.runtime import clock
from podsteward.store.control import PauseRepository
from podsteward.store.schedulers import SchedulerRepository

_REAPER, _REMOVE_EXECUTOR = "ReaperFunction", "RemoveExecutorFunction"


def function_names(deployment: Deployment) -> dict[str, str]:
    """Each function's short name, by its stack output."""
    prefix = f"{deployment.name}-"
    return {key: name.removeprefix(prefix) for key, name in deployment.outputs.items() if key.endswith("Function")}


def check_stack(deployment: Deployment) -> dict[Finding, list[str]]:
    """Each finding, with the functions that reported it. A finding about the whole stack has none."""
    names = function_names(deployment)
    replies = _ask_functions(deployment, list(names))
    reporters: dict[Finding, list[str]] = {finding: [] for finding in _stack_findings(deployment)}
    for output, name in sorted(names.items()):
        for finding in _findings_in(replies[output], deployment.outputs[output]):
            reporters.setdefault(finding, []).append(name)
    return {finding: reporters[finding] for finding in in_order(reporters)}


def _ask_functions(deployment: Deployment, outputs: list[str]) -> dict[str, dict[str, Any] | Exception]:
    event: dict[str, Any] = {"doctor": True}
    with suppress(ExternalError):  # the functions say what is wrong with the table, or that they lack the names
        event["schedulers"] = list(SchedulerRepository(deployment.table).each())

    def ask(output: str, event: dict[str, Any]) -> dict[str, Any] | Exception:
        try:
            return deployment.invoke(output, event)
        except (ExternalError, BadInput) as error:
            return error

    with ThreadPoolExecutor(max(1, len(outputs))) as pool:
        asked = {output: pool.submit(ask, output, event) for output in outputs if output != _REMOVE_EXECUTOR}
        if _REMOVE_EXECUTOR in outputs:  # its permissions depend on the environment policy, which only the reaper has
            reaper = asked[_REAPER].result() if _REAPER in asked else None
            if isinstance(reaper, dict) and "environment" in reaper:
                event = event | {"environment": reaper["environment"]}
            asked[_REMOVE_EXECUTOR] = pool.submit(ask, _REMOVE_EXECUTOR, event)
    return {output: reply.result() for output, reply in asked.items()}


def _findings_in(reply: dict[str, Any] | Exception, function: str) -> list[Finding]:
    if isinstance(reply, ExternalError):
        fix = f"you need lambda:InvokeFunction on it; if it ran and failed, read the log group /aws/lambda/{function}"
        return [Finding(Hop.INVOKE, Severity.FAILED, str(reply), fix)]
    if isinstance(reply, dict):
        with suppress(KeyError, TypeError, ValueError):
            return [Finding(Hop(f["hop"]), Severity(f["status"]), f["detail"], f["fix"]) for f in reply["findings"]]
    fix = f"the stack and this command are of different releases: from this one, {REDEPLOY}"
    return [Finding(Hop.INVOKE, Severity.FAILED, "the reply is not one that this doctor knows", fix)]


def _stack_findings(deployment: Deployment) -> list[Finding]:
    def dead_letters() -> str | list[Finding]:
        urls = (url for key, url in deployment.outputs.items() if key.endswith("DeadLetterQueueUrl"))
        found = [_dead_letters(url, depth) for url in urls if (depth := Queue(deployment.aws, url).depth())]
        return found or "there is none"

    def dry_run() -> str | list[Finding]:
        if not deployment.dry_run:
            return "the stack is live"
        detail = "the stack is in a dry run: no pod is made or removed"
        return [Finding(Hop.DRY_RUN, Severity.WARNING, detail, "to go live, deploy with DryRun=false")]

    def pause() -> str | list[Finding]:
        return [
            Finding(Hop.PAUSE, Severity.WARNING, why, f"run `podsteward resume{policy and f' --policy {policy}'}`")
            for policy, why in PauseRepository(deployment.table).all(clock.now()).items()
        ] or "removal is not paused"

    runner = CheckRunner(lambda: math.inf)
    own = "this check uses your own credentials, which need {} on it"
    check_resources(runner, deployment)
    runner.check(Hop.DEAD_LETTERS, dead_letters, own.format("sqs:GetQueueAttributes"))
    runner.check(Hop.DRY_RUN, dry_run, "")
    runner.check(Hop.PAUSE, pause, own.format("dynamodb:Query"))
    return runner.findings


def _dead_letters(url: str, depth: int) -> Finding:
    detail = f"{url.rpartition('/')[2]} holds {count(depth, 'operation')} that kept failing"
    fix = (
        'look for "message failed" in the executor\'s log; cycles plan the work anew, '
        f"so then run `aws sqs purge-queue --queue-url {url}`"
    )
    return Finding(Hop.DEAD_LETTERS, Severity.WARNING, detail, fix)
