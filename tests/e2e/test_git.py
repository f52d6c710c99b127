"""A folder as the truth for a stack: pruning, applysets, versions, export, and the pipeline of the how-to."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import deployment
from tests.support.cli import podsteward
from tests.support.pods import ROOT
from tests.support.rights import aws_uses, statement_of, unused_in

CHANNEL = {"kind": "Channel", "name": "team", "webhook": {"parameter": "/podsteward/team"}}
LOBBY = yaml.safe_load((ROOT / "examples" / "schedulers" / "lobby.yaml").read_text())


def policy(name, age="900d"):
    return {"kind": "ReaperPolicy", "name": name, "rules": {"maxDuration": age}}


@pytest.fixture
def run(sandbox, tmp_path, monkeypatch):
    """Runs a command on a folder that holds just these documents."""
    monkeypatch.chdir(tmp_path)

    def run(command, documents, *options):
        shutil.rmtree("git", ignore_errors=True)
        Path("git").mkdir()
        for document in documents:
            Path("git", f"{document['name']}.yaml").write_text(yaml.safe_dump(document))
        return podsteward(command, "-f", "git", *options, *(["--no-preview"] if command == "apply" else []))

    return run


def stored():
    documents = podsteward("get", "-o", "json").json["documents"]
    return {one["title"]: one["applyset"] for one in documents if one["state"] != "terminating"}


def test_a_deleted_file_ends_its_policy_and_nothing_else_without_a_further_flag(run):
    run("apply", [policy("a"), policy("b"), CHANNEL, LOBBY])
    everything = stored()

    assert run("diff", [policy("a")]).status == 0
    different = run("diff", [policy("a")], "--prune")
    assert (different.status, different.out.splitlines()[:2]) == (1, ["--- policy/b", "+++ (pruned)"])
    assert "policy b: pruned (dry run)" in run("apply", [policy("a")], "--prune", "--dry-run").out
    assert run("apply", [policy("a"), policy("c", "soon")], "--prune").status == 2
    assert run("apply", [], "--prune").status == 2
    assert stored() == everything

    pruned = run("apply", [policy("a")], "--prune")
    assert list(stored()) == ["policy/a", "scheduler/lobby", "channel/team"]
    assert "scheduler/lobby is not in the files, and stays; --prune-schedulers deletes it" in pruned.err

    further = "--prune", "--prune-schedulers", "--prune-channels"
    assert run("apply", [policy("a")], *further).status == 0
    assert list(stored()) == ["policy/a"]
    assert run("diff", [policy("a")], *further).out == ""


def test_a_failure_while_storing_prunes_nothing(sandbox, run):
    run("apply", [policy("old")])
    refusal = error_reply(400, "AccessDenied")
    sandbox.aws.intercept = lambda call, carry_out: refusal if "Transact" in call.action else carry_out()
    assert run("apply", [policy("new")], "--prune").status == 1
    assert list(stored()) == ["policy/old"]


def test_renaming_a_paused_policy_does_not_end_its_pause(run):
    run("apply", [policy("a"), policy("b")])
    podsteward("pause", "--policy", "a")
    assert "policy/a is paused and would be pruned" in run("apply", [policy("renamed"), policy("b")], "--prune").err
    assert run("apply", [policy("b")], "--prune").status == 0
    assert "The policy a is paused" in podsteward("status").out


def test_teams_prune_only_their_own(run):
    run("apply", [policy("by-hand"), policy("adopted")])
    run("apply", [policy("red-1"), policy("red-2")], "--applyset", "red")
    assert "joins the applyset blue" in run("diff", [policy("adopted")], "--applyset", "blue").out
    adopting = run("apply", [policy("adopted"), policy("blue")], "--prune", "--applyset", "blue")
    assert "policy adopted: unchanged at version 1; it joins the applyset blue" in adopting.out
    assert "not pruned: policy/by-hand;" in run("apply", [policy("red-1")], "--prune", "--applyset", "red").err
    assert stored() == {"policy/by-hand": None, "policy/adopted": "blue", "policy/blue": "blue", "policy/red-1": "red"}

    for options in (["--applyset", "red"], ["--prune"]):
        refused = run("apply", [policy("another"), policy("blue", "1d")], *options)
        assert (refused.status, refused.out) == (2, "")
        assert "git/blue.yaml:2: name: policy/blue is in the applyset blue" in refused.err
    assert "is in the applyset blue" in run("apply", [policy("blue", "800d")]).err
    run("apply", [policy("other")], "--prune")
    run("apply", [policy("adopted")], "--applyset", "red", "--force-conflicts")
    assert stored() == {"policy/other": None, "policy/adopted": "red", "policy/blue": "blue", "policy/red-1": "red"}

    podsteward("delete", "policy/blue")
    run("apply", [policy("blue")])
    assert stored()["policy/blue"] is None


def test_each_version_says_who_applied_it_when_and_why(sandbox, run):
    run("apply", [policy("a"), CHANNEL, LOBBY], "--note", "9f2c1ab\n\x1b[2Jfirst")
    run("apply", [policy("a", "1d"), CHANNEL, LOBBY | {"roomsReplicas": 1}], "--note", "second")
    operator = f"arn:aws:iam::{sandbox.stack.account}:user/operator"
    first = r"9f2c1ab \x1b[2Jfirst"
    for title, notes in {
        "policy/a": ["second", first],
        "scheduler/lobby": ["second", first],
        "channel/team": [first],
    }.items():
        versions = podsteward("get", title, "--versions", "-o", "json").json["documents"]
        assert [(one["appliedBy"], one["note"]) for one in versions] == [(operator, note) for note in notes]
        assert versions[0]["active"]
        assert re.search(rf"active +{versions[0]['appliedAt']} +{operator}", podsteward("get", title, "--versions").out)

    refusal = error_reply(403, "AccessDenied")
    sandbox.aws.intercept = lambda call, carry_out: refusal if call.action.startswith("sts") else carry_out()
    assert "will not say who applied them" in run("apply", [policy("a", "2d")]).err
    assert podsteward("get", "policy/a", "--versions", "-o", "json").json["documents"][0]["appliedBy"] is None


def test_an_export_is_taken_back_unchanged(run):
    examples = [ROOT / "examples" / name for name in ("policies", "schedulers", "channels", "descheduler")]
    assert podsteward("apply", *(word for path in examples for word in ("-f", path)), "--no-preview").status == 0
    numbers = "kind: ReaperPolicy\nname: 007\nscope: {namespaces: [012]}\nrules: {maxDuration: 1h}\ndescription: né\n"
    Path("numbers.yaml").write_text(numbers)
    podsteward("apply", "-f", "numbers.yaml", "--no-preview")
    new_image = yaml.safe_load(yaml.safe_dump(LOBBY).replace("lobby:1.0.0", "lobby:2.0.0"))
    assert "major version" in run("apply", [new_image]).out

    assert podsteward("export", "out").out == f"{len(stored())} documents written to out\n"
    Path("all.yaml").write_text(podsteward("export").out)
    for path in ("out", "all.yaml"):
        lines = podsteward("apply", "-f", path, "--prune", "--no-preview").out.splitlines()
        assert [line for line in lines if "unchanged" not in line] == []
        assert len(lines) == len(stored())
    assert "is not empty" in podsteward("export", "out").err


def job(heading):
    section = (ROOT / "docs" / "how-to" / "git.md").read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def test_the_how_to_s_pipeline_runs_with_just_its_rights(sandbox, namespace, run, tmp_path):
    def pipeline(heading, role=None):
        sandbox.aws.calls.clear()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = sandbox.operator_env | {"PATH": path, "GIT_COMMIT": "9f2c1ab", "KUBECONFIG": str(tmp_path / "reader")}
        ran = subprocess.run(["sh", "-e", "-c", job(heading)], env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        if role:
            uses = {use for call in sandbox.aws.calls if call.caller == "operator" for use in aws_uses(call)}
            written = json.loads((ROOT / "examples" / "pipeline" / f"{role}.json").read_text())["Statement"]
            granted = {one["Sid"]: statement_of("operator", **one) for one in written}
            assert [use for use in uses if not any(one.allows(use) for one in granted.values())] == []
            # The AWS CLI finds the cluster, and writes the kubeconfig.
            needed = (one for sid, one in granted.items() if not sid.startswith(("OnlyTo", "FindTheCluster")))
            assert unused_in(needed, uses) == []
        return ran.stdout

    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": "pipeline", "as-groups": ["podsteward:reaper"]}
    (tmp_path / "reader").write_text(yaml.safe_dump(config))
    sandbox.grant_rooms("lobby")
    sandbox.run(deployment("web", namespace, behaviour="crash-loop"))
    run("apply", [policy("obsolete"), LOBBY])

    pipeline("Start from what is stored")
    Path("policies/policy-obsolete.yaml").unlink()
    Path("policies/scheduler-lobby.yaml").write_text(yaml.safe_dump(LOBBY | {"roomsReplicas": 1}))
    Path("policies/shop").mkdir()
    for name in (
        "policies/crash-loops.yaml",
        "policies/previews.yaml",
        "policies/previews.test.yaml",
        "channels/teams.yaml",
    ):
        shutil.copy(ROOT / "examples" / name, "policies/shop")

    assert "--- policy/obsolete" in pipeline("On a pull request", "pull-request")
    assert "web-" in Path("plan.html").read_text()
    assert "policy/obsolete" in stored()

    pipeline("On merge", "merge")
    assert set(stored()) == {
        "policy/crash-loops",
        "policy/previews",
        "scheduler/lobby",
        "channel/checkout",
        "channel/platform",
    }
    assert "9f2c1ab" in pipeline("See who changed it, and go back")
