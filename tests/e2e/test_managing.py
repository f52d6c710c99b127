"""The command line against a deployed stack."""

import pytest

from podsteward.sandbox.builders import pod
from tests.support.cli import podsteward
from tests.support.pods import ROOT
from tests.support.reaping import OLD, cycle, named, outcomes, store, table_of
from tests.support.rooms import document

POLICY = "kind: ReaperPolicy\nname: old\nrules:\n  maxDuration: {}\nprotections: {{noOwner: false}}\n"
BARE = {"rules": {"maxDuration": "1h"}, "protections": {"noOwner": False}}


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "p.yaml").write_text(text)
        return tmp_path / "p.yaml"

    return write


def test_a_policy_from_apply_to_history_and_delete(sandbox, kube, namespace, write):
    sandbox.run(pod("old", namespace, **OLD), pod("young", namespace))
    file = write(POLICY.format("1h"))

    assert f"remove   {namespace}/old" in podsteward("apply", "-f", file, "--dry-run").out
    assert podsteward("get", "-o", "json").json == {"documents": []}
    assert "created as version 1" in podsteward("apply", "-f", file).out
    assert "unchanged" in podsteward("apply", "-f", file, "--no-preview").out
    assert podsteward("diff", "-f", file).status == 0
    assert kube.names("Pod", namespace) == ["old", "young"]
    assert "policy old: spared" in podsteward("explain", f"{namespace}/young").out
    assert (
        "policy old: remove"
        in podsteward("explain", f"{namespace}/old", "-f", file, "--kubeconfig", sandbox.kubeconfig).out
    )

    cycle(sandbox)
    for narrowed in (["-n", namespace], ["--pod", f"{namespace}/old"], ["--policy", "old"]):
        (entry,) = podsteward("history", *narrowed, "-o", "json").json["outcomes"]
        assert (entry["name"], entry["source"], entry["reasons"][0]["code"]) == ("old", "old", "max-duration")
    assert "Nothing matches" in podsteward("history", "--policy", "other").out
    kube.wait_until(lambda: not kube.find("Pod", "old", namespace))
    assert "policy/old removed it at" in podsteward("explain", f"{namespace}/old").err

    changed = podsteward("diff", "-f", write(POLICY.format("2h")))
    assert changed.status == 1
    assert "-  maxDuration: 1h\n+  maxDuration: 2h" in changed.out
    podsteward("apply", "-f", file, "--no-preview")
    assert "maxDuration: 2h" in podsteward("get", "old").out
    assert podsteward("delete", "policy", "old").status == 0
    assert podsteward("get", "policy/old").status == 2
    assert podsteward("get", "policy/old", "--version", "1", "-o", "json").json["rules"] == {"maxDuration": "1h"}
    assert len(podsteward("get", "policy/old", "--versions", "-o", "json").json["documents"]) == 2


def test_every_kind_is_applied_and_one_refusal_stores_nothing(sandbox):
    descheduler = sorted((ROOT / "examples" / "descheduler").iterdir())[0]
    files = [
        "-f",
        ROOT / "examples/policies/crash-loops.yaml",
        "-f",
        descheduler,
        "-f",
        ROOT / "examples/schedulers/duels.yaml",
    ]
    refused = podsteward("apply", *files)
    assert (refused.status, "podsteward rbac" in refused.err) == (2, True)
    assert podsteward("get", "-o", "json").json == {"documents": []}

    sandbox.grant_rooms(refused.err.split("--rooms ")[1].split()[0])
    assert podsteward("apply", *files).status == 0
    kinds = {entry["kind"] for entry in podsteward("get", "-o", "json").json["documents"]}
    assert kinds == {"ReaperPolicy", "DeschedulerPolicy", "Scheduler"}
    assert podsteward("diff", *files).status == 0
    assert "being deleted" in podsteward("delete", *files).out


def test_a_stored_policy_that_does_not_load_disables_only_itself(sandbox, namespace):
    store(sandbox, "good", **BARE)
    store(sandbox, "bad", **BARE)
    table_of(sandbox).update("policy", "bad", "SET body = :body", values={":body": '{"kind": "Future"}'})
    sandbox.run(pod("old", namespace, **OLD))

    reply = cycle(sandbox)

    assert outcomes(sandbox) == {"old": "removed"}
    assert "Needs attention: bad" in reply["summary"]
    assert [record["policy"] for record in sandbox.logs() if record["level"] == "ERROR"] == ["bad"]
    assert "disabled" in podsteward("get").out


def test_a_pod_that_two_policies_flag_is_removed_once(sandbox, namespace):
    for name in "ab":
        store(sandbox, name, **BARE)
    sandbox.run(pod("old", namespace, **OLD))
    reply = cycle(sandbox)
    assert [policy["status"] for policy in reply["policies"]] == ["enqueued", "nothing to remove"]


def test_an_edit_stops_what_the_old_version_queued(sandbox, kube, namespace):
    store(sandbox, **BARE)
    sandbox.run(pod("old", namespace, **OLD))
    assert named(sandbox.invoke("reaper", {}), "remove") == ["old"]
    store(sandbox, dryRun=True, **BARE)
    sandbox.drain()
    assert named(cycle(sandbox), "remove") == ["old"]
    assert (kube.names("Pod", namespace), outcomes(sandbox)) == (["old"], {"old": "skipped"})


def test_an_unknown_stack_is_bad_input(sandbox):
    ran = podsteward("get", "--stack", "nope")
    assert (ran.status, "there is no stack nope" in ran.err) == (2, True)


def test_unusual_characters_in_an_event_s_document_are_stored_as_they_are(sandbox):
    sandbox.grant_rooms("arena")
    annotations = {"motto": "a\x85b \x7f"}

    assert sandbox.invoke("health_controller", {"apply": document(annotations=annotations)})["action"] == "created"
    assert podsteward("get", "scheduler/arena", "-o", "json").json["annotations"] == annotations
