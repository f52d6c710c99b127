"""One command for two stacks, each with its own cluster, account and profile."""

import json
import os
import re
import threading
from pathlib import Path

import pytest
from werkzeug import Response

from podsteward import __version__
from podsteward.sandbox import Sandbox
from podsteward.sandbox.aws_server import error_reply
from podsteward.sandbox.builders import deployment
from tests.support.cli import podsteward
from tests.support.pods import ROOT

EAST, WEST = "podsteward,profile=east", "west,profile=west"
BOTH = "--stacks-file", "stacks.yaml"
OLD = "kind: ReaperPolicy\nname: old\nrules: {maxDuration: 900d}\n"


@pytest.fixture(scope="module")
def second_sandbox():
    with Sandbox({"DryRun": "false", "Rooms": "false"}, stack_name="west", controllers=False) as running:
        yield running


@pytest.fixture
def west(sandbox, second_sandbox, tmp_path, monkeypatch):
    """Only the profiles say where each stack is. A call without one would reach a closed port."""
    second_sandbox.reset()
    sections = ["[default]\nendpoint_url = http://127.0.0.1:9\n"]
    for name, one in {"east": sandbox, "west": second_sandbox}.items():
        settings = {key.lower(): value for key, value in one.aws.variables("operator").items()}
        keys = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
        lines = [f"endpoint_url = {one.aws.url}", "region = us-east-1", *(f"{key} = {settings[key]}" for key in keys)]
        sections.append("\n".join([f"[profile {name}]", *lines, ""]))
    monkeypatch.chdir(tmp_path)
    Path("config").write_text("\n".join(sections))
    Path("stacks.yaml").write_text(f"stacks:\n  - {{name: podsteward, profile: east}}\n  - {WEST}\n")
    Path("old.yaml").write_text(OLD)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.fspath(tmp_path / "config"))
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    return second_sandbox


def stored(stack):
    return {one["title"]: one["state"] for one in podsteward("get", "--stack", stack, "-o", "json").json["documents"]}


def test_from_a_helm_release_to_a_pruned_folder_with_one_stack_failing(sandbox, namespace, west):
    sandbox.run(deployment("web", namespace, behaviour="crash-loop"))
    pods = sandbox.kube.names("Pod", namespace)
    assert podsteward("apply", "-f", "old.yaml", *BOTH).out.endswith("2 stacks: 2 ok\n")
    Path("git/balance").mkdir(parents=True)
    imported = podsteward("import", "-f", ROOT / "examples" / "flux" / "descheduler.yaml")
    Path("git/balance/descheduler.yaml").write_text(imported.out)
    folder, wanted = ("-R", "-f", "git", "--prune"), {"policy/descheduler": "dry run, CRON_TZ=Europe/Berlin 0 3 * * *"}
    assert podsteward("diff", *folder, *BOTH).out.endswith(f"0 ok, 2 different ({EAST} {WEST})\n")

    denied = error_reply(400, "AccessDeniedException", "not for you")
    west.aws.intercept = lambda call, carry_out: denied if call.action.startswith("dynamodb") else carry_out()
    ran = podsteward("apply", *folder, "--stack", WEST, "--stack", EAST, "--note", "9f2c1ab")
    west.aws.intercept = None

    assert ran.status == 1
    assert re.search(f"error: {WEST}: .*not for you", ran.err)
    assert ran.out.index(f"== {WEST}") < ran.out.index(f"== {EAST}") < ran.out.index(pods[0])
    assert ran.out.endswith(f"2 stacks: 1 ok, 1 failed ({WEST})\n")
    assert (stored(EAST), list(stored(WEST))) == (wanted, ["policy/old"])

    assert podsteward("apply", *folder, *BOTH).status == 0
    assert stored(WEST) == wanted
    assert podsteward("diff", *folder, *BOTH).status == 0

    sandbox.invoke("reaper", {})
    sandbox.drain()
    assert sandbox.kube.names("Pod", namespace) == pods
    east, _ = podsteward("history", "--dry-run", *BOTH, "-o", "json").json["stacks"]
    assert [pod["name"] for pod in east["result"]["policies"][0]["pods"]] == pods


def test_every_command_goes_on_past_a_stack_that_is_not_there(west):
    three = "--stack", "nowhere,profile=west", "--stack", "podsteward,profile=nobody", "--stack", WEST

    def result(*command):
        ran = podsteward(*command, *three, "-o", "json")
        stacks = json.loads(ran.out)["stacks"]
        assert (ran.status, [one["ok"] for one in stacks]) == (2, [False, False, True])
        assert "there is no stack nowhere" in stacks[0]["error"]
        return stacks[2]["result"]

    assert "2 failed" in podsteward("pause", *three).out
    assert (result("status")["version"], bool(result("status")["paused"])) == (__version__, True)
    assert "Removal is resumed." in podsteward("resume", *three).out
    assert result("status") | {"attention": []} == podsteward("status", "--stack", WEST, "-o", "json").json | {
        "attention": []
    }
    assert result("history") == {"outcomes": []}
    assert result("doctor")["healthy"]
    assert "one stack at a time" in podsteward("get", *three).err


def test_resuming_a_policy_overrules_no_guard_in_a_stack_that_missed_the_pause(west):
    podsteward("apply", "-f", "old.yaml", *BOTH, "--no-preview")
    podsteward("pause", "--policy", "old", "--stack", EAST)
    assert podsteward("resume", "--policy", "old", *BOTH).out.count("No guard is overruled") == 2


def test_stacks_are_asked_side_by_side(sandbox, west):
    meeting = threading.Barrier(2, timeout=8)

    def meet(call, carry_out):
        if call.action == "cloudformation:DescribeStacks":
            meeting.wait()
        return carry_out()

    sandbox.aws.intercept = west.aws.intercept = meet
    assert podsteward("status", *BOTH).out.count(f"It runs podsteward {__version__}.") == 2


def test_an_older_stack_is_given_nothing_that_it_could_not_load(west):
    def as_release_0_1(call, carry_out):
        if call.action == "lambda:InvokeFunction" and b"ttlKey" in call.body:
            return Response(json.dumps({"errors": ["preview[1]: rules.ttlKey: unknown key"]}))
        return carry_out()

    for output in ("Version", "NotifierFunction"):
        del west.stack.outputs[output]
    west.aws.intercept = as_release_0_1
    Path("ttl.yaml").write_text("kind: ReaperPolicy\nname: ttl\nrules: {ttlKey: ttl}\n")

    for options in ([], ["--no-preview"]):
        ran = podsteward("apply", "-f", "old.yaml", "-f", "ttl.yaml", *BOTH, *options)
        assert (ran.status, len(stored(EAST)), stored(WEST)) == (2, 2, {})
        assert f"{WEST}: ttl.yaml: rules.ttlKey: unknown key" in ran.err
        assert f"runs podsteward 0.1.0, and this command is {__version__}" in ran.err
    assert "has no channels" in podsteward("apply", "-f", ROOT / "examples" / "channels", "--stack", WEST).err
    assert podsteward("apply", "-f", "old.yaml", "--stack", WEST, "--no-preview").status == 0
    for options in (["--policy", "old"], ["--for", "1h"]):
        assert "needs podsteward 0.2.0" in podsteward("pause", *options, "--stack", WEST).err
