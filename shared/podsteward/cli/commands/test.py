"""`test`: check that policies give the verdicts that their test files expect, without a cluster or AWS."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

import typer

from podsteward.cli import options
from podsteward.cli.inputs import SavedCluster, read_documents, read_inputs
from podsteward.cli.options import command
from podsteward.cli.output import say, warn
from podsteward.cli.plan_view import print_explanation
from podsteward.documents.policy_test import Expectation, PolicyTest, file_of_tests_for
from podsteward.documents.snapshot import open_snapshot_file
from podsteward.model.errors import BadInput
from podsteward.model.pod import Pod
from podsteward.model.snapshot import group_by
from podsteward.model.text import count, printable, suggest
from podsteward.rules.reaper.conditions.results import Vote
from podsteward.rules.reaper.decisions import PodDecision, Verdict
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.rules.reaper.policy import projection_for

app = typer.Typer()

EXIT_FAILED = 1
PODS_EXPLAINED = 3  # for one expectation, whose pattern may match thousands


@dataclass(frozen=True)
class Case:
    test: str
    name: str
    failure: str = ""
    explanation: str = ""


@command(app, "podsteward test policies/", "podsteward test policies/crash-loops.yaml --junit report.xml")
def test(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Tests, policies or folders.")] = None,
    files: options.FilesOption = None,
    recursive: options.RecursiveOption = False,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
) -> None:
    """Check policies against the verdicts that their test files expect. Exits with 1 if a test fails."""
    cases, problems = list[Case](), list[str]()
    for one in _find_tests([*(paths or ()), *(files or ())], recursive):
        try:
            cases += _run(one)
        except BadInput as error:
            problems += error.problems
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    suites = group_by(cases, lambda case: case.test)
    for name, own in suites.items():
        _print_suite(name, own)
    failed = sum(bool(case.failure) for case in cases)
    say(f"{len(cases) - failed} passed, {failed} failed")
    if junit:
        _write_junit(junit, suites)
    raise typer.Exit(EXIT_FAILED if failed else 0)


def _find_tests(paths: list[str], recursive: bool) -> list[PolicyTest]:
    if not paths:
        raise BadInput("there is nothing to test; give a folder, a test file, or a policy that has one beside it")
    beside = [str(file) for path in paths if Path(path).is_file() and (file := file_of_tests_for(path)).is_file()]
    documents = read_documents([*dict.fromkeys(str(Path(path)) for path in paths + beside)], recursive, with_tests=True)
    if tests := [document.settings for document in documents if isinstance(document.settings, PolicyTest)]:
        return tests
    raise BadInput(f"{', '.join(paths)}: there is no test; write a PolicyTest beside each policy, as NAME.test.yaml")


def _run(one: PolicyTest) -> Iterator[Case]:
    if not one.policy_file.exists():
        raise BadInput(one.raw.problem(["policy"], f"there is no file {one.policy_file}; name the policy's file"))
    if not (policies := read_inputs([str(one.policy_file)], None).policies):
        raise BadInput(one.raw.problem(["policy"], f"{one.policy_file} holds no policy; name the policy's file"))
    fields = {step for path in projection_for(policies).paths for step in path}
    file = open_snapshot_file(one.snapshot_file) if one.snapshot_file else one.cluster(fields)
    cluster = SavedCluster(file, one.document.now, policies)
    plans = {plan.policy.name: plan for plan in cluster.plan(policies, spared=True)}
    for warning in (f"policy {name}: {text}" for name, plan in plans.items() for text in plan.policy.warnings):
        warn(warning)
    for index, expected in enumerate(one.document.expect):
        if not (plan := plans.get(expected.policy or (policies[0].name if len(policies) == 1 else ""))):
            problem = f"must name a policy of {one.policy_file}; {suggest(expected.policy, plans)}"
            raise BadInput(one.raw.problem(["expect", index, "policy"], problem))
        pods = list(filter(expected.matches, cluster.snapshot.pods))
        wrong = {pod.key: why for pod in pods if (why := _mismatch(expected, plan.decisions.get(pod.key)))}
        explained = [pod for pod in pods if pod.key in wrong and not plan.skipped][:PODS_EXPLAINED]
        name = f"{expected.pod}: {expected.verdict}" + (f" ({', '.join(expected.reasons)})" if expected.reasons else "")
        failure = _failure(plan, pods, wrong)
        explanation = "\n".join(_explain(cluster, pod, list(plans.values()), plan) for pod in explained)
        yield Case(one.name, name, failure and one.raw.problem(["expect", index], failure), explanation)


def _failure(plan: PolicyPlan, pods: Sequence[Pod], wrong: dict[str, str]) -> str:
    if plan.skipped:
        return f"the policy is skipped: {plan.skipped}"
    if not pods:
        return "it matches no pod; check the name and the namespace"
    more = f", and {count(len(wrong) - 1, 'other pod')} also differ" if len(wrong) > 1 else ""
    return next((f"{key} {why}{more}" for key, why in wrong.items()), "")


def _mismatch(expected: Expectation, decision: PodDecision | None) -> str | None:
    verdict = decision.verdict.value if decision else "out-of-scope"
    if verdict != expected.verdict:
        return f"has the verdict {verdict}, not {expected.verdict}"
    codes = _codes(decision) if decision else []
    if lacking := [code for code in expected.reasons if code not in codes]:
        return f"lacks the reason {', '.join(lacking)}; it has {', '.join(codes) or 'none'}"
    # An error spares a pod too, so without this a broken expression would pass every test that expects `spared`.
    unreadable = decision.unreadable if decision else []
    if unreadable and not expected.unreadable:
        return f"is {verdict} with a warning: {unreadable[0]}; if that is meant, expect unreadable: true"
    return "has no value that a rule could not read" if expected.unreadable and not unreadable else None


def _codes(decision: PodDecision) -> list[str]:
    """For a spared pod, only the rules that spare it."""
    if decision.verdict is not Verdict.SPARED:
        return [reason.code for reason in decision.reasons]
    results = (entry for one in decision.by_profile for entry in one.results.items())
    return [code for code, result in results if result.vote is Vote.SPARE] or ["no-opinion"]


def _explain(cluster: SavedCluster, pod: Pod, plans: Sequence[PolicyPlan], plan: PolicyPlan) -> str:
    explanation = cluster.explain(pod.namespace, pod.name, [one.policy for one in plans])
    assert explanation
    own = [entry for entry in explanation["policies"] if entry["policy"] == plan.policy.name]
    with redirect_stdout(io.StringIO()) as text:
        print_explanation(explanation | {"policies": own})
    return text.getvalue()


def _print_suite(name: str, cases: Sequence[Case]) -> None:
    failed = [case for case in cases if case.failure]
    say(f"{'FAIL' if failed else 'ok  '}  {name} ({len(cases) - len(failed)} of {len(cases)})")
    for case in failed:
        say(f"      {case.failure}")
        for line in case.explanation.splitlines():
            say(f"        {line}".rstrip())
        say()


def _write_junit(path: str, suites: dict[str, list[Case]]) -> None:
    def totals(cases: Sequence[Case]) -> dict[str, str]:
        return {"tests": str(len(cases)), "failures": str(sum(bool(case.failure) for case in cases)), "errors": "0"}

    root = ElementTree.Element("testsuites", totals([case for cases in suites.values() for case in cases]))
    for name, cases in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", totals(cases), name=printable(name))
        for case in cases:
            element = ElementTree.SubElement(suite, "testcase", classname=printable(name), name=printable(case.name))
            if case.failure:
                ElementTree.SubElement(element, "failure", message=printable(case.failure)).text = case.explanation
    ElementTree.indent(root)
    try:
        ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise BadInput(f"--junit: {path} cannot be written ({error.strerror}); check the path") from error
