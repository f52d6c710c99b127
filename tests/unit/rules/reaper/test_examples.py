import pytest

from podsteward.documents.kinds import load_files
from tests.support.cli import podsteward
from tests.support.descheduler import node, taint
from tests.support.descheduler import pod as on_node
from tests.support.pods import ROOT, ago, container, later, plan, pod, removed

FOLDER = ROOT / "examples" / "policies"
CRASHING = {"containerStatuses": [container(restarts=9, waiting={"reason": "CrashLoopBackOff"})]}
EVICTED = {"phase": "Failed", "age": "2d", "status": {"reason": "Evicted"}}
WEEKLY = {"age": "8d", "labels": {"restart": "weekly"}}
LONGER = {"pod-reaper/max-duration": "30d"}

# each example's cluster, the time from Wednesday noon UTC, and the pods that go
STORIES = {
    "evicted-pods": ([pod("a", changed="1h", **EVICTED), pod("b", changed="5m", **EVICTED), pod("c")], "0", ["a"]),
    "crash-loops": (
        [pod("a", ready=False, status=CRASHING), pod("b", "kube-system", ready=False, status=CRASHING), pod("c")],
        "0",
        ["a"],
    ),
    "ci-lifetime": (
        [
            pod("a", "ci-7", age="13h", owner=None, annotations=LONGER),
            pod("b", "ci", age="3h"),
            pod("c", "ci", age="3h", annotations=LONGER),
            pod("d", "circus", age="3d"),
        ],
        "0",
        ["a", "b"],
    ),
    "rolling-restart": ([pod("a", **WEEKLY), pod("b", **WEEKLY), pod("c", age="9d")], "18h", ["a"]),
    "tainted-nodes": (
        [on_node("a"), on_node("b", cpu="11"), on_node("c", "b1"), node("a1", taints=[taint()]), node("b1")],
        "0",
        ["a"],
    ),
    "stuck-terminating": (
        [pod("a", deletionTimestamp=ago("2h")), pod("b", owner="StatefulSet/db", deletionTimestamp=ago("2h"))],
        "0",
        ["a"],
    ),
}


def example(name):
    return load_files([str(FOLDER / f"{name}.yaml")])[0].settings


def test_every_example_has_a_test():
    with_file = {path.name.removesuffix(".test.yaml") for path in FOLDER.glob("*.test.yaml")}
    assert {path.name.partition(".")[0] for path in FOLDER.iterdir()} == {*STORIES, *with_file, "office-hours-chaos"}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.test.yaml")), ids=lambda path: path.stem)
def test_example_against_its_test_file(path):
    ran = podsteward("test", path)
    assert (ran.status, ran.err) == (0, ""), ran.out


@pytest.mark.parametrize("name", STORIES)
def test_example(name):
    cluster, wait, going = STORIES[name]
    assert removed(plan(example(name), *cluster, now=later(wait))) == going


def test_office_hours_chaos_takes_one_pod_by_day_and_none_by_night():
    cluster = [{"kind": "Namespace", "metadata": {"name": "ns", "labels": {"chaos": "enabled"}}}]
    cluster += [pod(f"p{number}", owner=f"app{number % 50}") for number in range(200)]
    assert len(plan(example("office-hours-chaos"), *cluster).removals) == 1
    assert not plan(example("office-hours-chaos"), *cluster, now=later("3h")).removals
