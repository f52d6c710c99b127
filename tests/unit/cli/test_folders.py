"""Folders of documents, with their subfolders and the tests that lie among them."""

import json

import pytest

from podsteward import __version__
from tests.support.cli import podsteward
from tests.support.pods import pod

TEST = """\
kind: PolicyTest
now: 2026-06-10T12:00:00Z
snapshot: saved/cluster.json
expect: [{pod: ns/web, verdict: spared}]
"""


def policy(name):
    return f"kind: ReaperPolicy\nname: {name}\nrules: {{maxDuration: 900d}}\n"


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    files = {
        "top.yaml": policy("top"),
        "web.test.yaml": policy("for-the-test-cluster"),
        "team/deep/deep.yml": policy("deep"),
        "team/own.yaml": policy("own"),
        "team/own.test.yaml": TEST,
        "team/saved/cluster.json": json.dumps({"items": [pod("web")], "padding": "x" * 2**20}),
        "notes/README.md": "",
        ".github/workflows/ci.yaml": "on: push",
    }
    for name, text in files.items():
        (path := tmp_path / "git" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (tmp_path / "git" / "team" / "loop").symlink_to("..")
    monkeypatch.chdir(tmp_path)


def valid(ran):
    assert ran.status == 0, ran.err
    return {line.split()[0].removeprefix("policy/") for line in ran.out.splitlines() if line.endswith("is valid")}


def test_subfolders_are_read_with_r_and_named_without_it():
    shallow, deep = podsteward("validate", "-f", "git"), podsteward("validate", "-R", "-f", "git")
    assert (valid(shallow), shallow.err) == (
        {"top", "for-the-test-cluster"},
        "warning: subfolders are not read: git/team; give -R to read them\n",
    )
    assert (valid(deep), deep.err) == ({"top", "for-the-test-cluster", "own", "deep"}, "")


def test_a_folder_that_is_also_named_is_read_once():
    both = "-f", "git", "-f", "git/team"
    assert "git/team;" not in podsteward("validate", *both).err
    assert valid(podsteward("validate", "-R", "-f", "git", "-f", "git/team/deep")) >= {"deep"}


def test_a_test_s_snapshot_is_no_document_and_its_test_still_runs():
    assert "1 passed, 0 failed" in podsteward("test", "-R", "git").out


def test_a_policy_that_a_test_names_as_its_snapshot_is_still_read(tmp_path):
    (tmp_path / "git" / "top.test.yaml").write_text(TEST.replace("saved/cluster.json", "top.yaml"))
    assert "top" in valid(podsteward("validate", "-f", "git"))


@pytest.mark.parametrize("command", ["apply", "diff"])
@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["-f", "git", "--prune"], "--prune would delete the documents of git/team"),
        (["-f", "git/notes", "--prune"], "nothing is pruned without valid documents"),
        (["-f", "git/team/own.test.yaml", "--prune"], "holds only tests"),
        (["--prune"], "give -f FILE"),
        (["-f", "git/top.yaml", "--prune-schedulers"], "adds to --prune"),
        (["-f", "git/top.yaml", "--prune", "--applyset", ""], "--applyset: "),
        (["-f", "git/top.yaml", "--stack", "a,b"], "does not name one stack"),
        (["-f", "git/top.yaml", "--stack", "a,regoin=b"], "did you mean region?"),
        (["-f", "git/top.yaml", "--stacks-file", "git/top.yaml"], "git/top.yaml:1: stacks: is required"),
    ],
)
def test_bad_input_is_refused_before_aws_is_asked(command, arguments, says, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")  # so that no call can be made
    ran = podsteward(command, *arguments)
    assert (ran.status, ran.out) == (2, "")
    assert says in ran.err


def test_the_version_is_printed():
    assert podsteward("--version").out == f"podsteward {__version__}\n"
