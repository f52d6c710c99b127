import io
import json
import subprocess
import sys

import pytest

from podsteward.model.durations import show_time
from tests.support.cli import podsteward
from tests.support.pods import NOW, budget, pod

HOSTILE = "\x1b[2J[bold]x[/bold]\nremove  ns/forged"
CLUSTER = [
    pod("old", age="3h"),
    pod("older", age="4h"),
    pod("young", age="20m"),
    pod("bare", owner=None, annotations={"pod-reaper/max-duration": HOSTILE}),
    budget(allowed=1),
    {"kind": "Service", "metadata": {"name": "ignored"}},
]
SAVED = ("--snapshot", "cluster.json", "--now", show_time(NOW))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": CLUSTER}), encoding="utf-16")
    (tmp_path / "reaper.env").write_text("RULES=Duration\nMAX_DURATION=1h\n")
    (tmp_path / "old.yaml").write_text("kind: ReaperPolicy\nname: old\nrules: {maxDuration: 1h}\n")
    return tmp_path


def verdicts(report):
    return [(one["name"], one["verdict"], [reason["code"] for reason in one["reasons"]]) for one in report["pods"]]


def test_json_lists_spared_pods_only_on_request():
    flagged = [
        ("older", "remove", ["max-duration"]),
        ("old", "held", ["max-duration", "pdb", "workload"]),
        ("bare", "protected", ["max-duration", "no-owner"]),
    ]
    assert verdicts(podsteward("plan", "-f", "old.yaml", *SAVED, "-o", "json").json) == flagged
    everything = podsteward("plan", "-f", "old.yaml", *SAVED, "-o", "json", "--all").json
    assert verdicts(everything) == [*flagged, ("young", "spared", ["max-duration"])]


def test_text_from_the_cluster_stays_text_and_a_pipe_gets_no_colour():
    ran = podsteward("plan", "--env-file", "reaper.env", *SAVED, "--all")
    assert "policy env: 2 to remove, 0 held, 0 protected, 2 spared" in ran.out
    assert r"\x1b[2J[bold]x[/bold]\nremove" in ran.out
    assert "ns/bare: the annotation pod-reaper/max-duration is unreadable" in ran.err
    assert "\x1b" not in ran.out + ran.err


def test_standard_input(monkeypatch, files):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((files / "old.yaml").read_bytes())))
    assert podsteward("validate", "-f", "-").out == "policy/old is valid\n"


def test_explain_tells_every_step_and_when_the_pod_is_due():
    story = podsteward("explain", "ns/young", "-f", "old.yaml", *SAVED, "-o", "json").json["policies"][0]
    assert (story["verdict"], story["due"]) == ("spared", "2026-06-10T12:40:00Z")
    assert "rules.maxDuration: 1h" in story["rules"][0]["message"]
    results = {line["code"]: line["result"] for line in story["protections"] + story["guards"]}
    assert (results["no-owner"], results["pvc"], results["pdb"], results["time-window"]) == (
        "passes",
        "off",
        "passes",
        "off",
    )


def test_explain_agrees_with_plan():
    for entry in podsteward("plan", "-f", "old.yaml", *SAVED, "-o", "json", "--all").json["pods"]:
        told = podsteward("explain", "-n", "ns", entry["name"], "-f", "old.yaml", *SAVED).out
        assert f"policy old: {entry['verdict']}" in told
        assert all(reason["message"] in told for reason in entry["reasons"])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["plan", *SAVED], "give -f DOCUMENT or --env-file"),
        (["plan", "-f", "missing.yaml", *SAVED], "missing.yaml: cannot be read"),
        (["plan", "-f", "old.yaml", "--snapshot", "old.yaml"], "old.yaml: has no items, so it is not a snapshot"),
        (["plan", "-f", "old.yaml", *SAVED, "--now", "noon"], "--now"),
        (["plan", "-f", "old.yaml", *SAVED, "--context", "x"], "give one cluster"),
        (["plan", "-f", "old.yaml", "--kubeconfig", "reaper.env"], "reaper.env: "),
        (["plan", "-f", "-", "--snapshot", "-"], "only once"),
        (["explain", "ns/nobody", "-f", "old.yaml", *SAVED], "there is no pod ns/nobody"),
        (["explain", "young"], "NAMESPACE/POD"),
        (["schema", "ReaperPolicies"], "did you mean ReaperPolicy?"),
    ],
)
def test_bad_input_exits_with_2_and_the_fix(arguments, says):
    ran = podsteward(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert says in ran.err


def test_help_imports_nothing_heavy():
    program = "import sys; from podsteward.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"boto3", "kubernetes", "pydantic", "moto", "aws_lambda_powertools"} & set(loaded)


def test_a_snapshot_without_pdbs_is_pointed_out_to_a_policy_that_heeds_them(files):
    def warnings(*source):
        return " ".join(podsteward("plan", *source, *SAVED, "-o", "json").json["policies"][0]["warnings"])

    assert "PDB" not in warnings("-f", "old.yaml")
    (files / "cluster.json").write_text(json.dumps({"kind": "List", "items": CLUSTER[:3]}))
    assert "cluster.json has no PDBs" in warnings("-f", "old.yaml")
    assert "PDB" not in warnings("--env-file", "reaper.env")  # it deletes
    (files / "old.yaml").write_text("kind: ReaperPolicy\nname: old\nrules: {maxDuration: 9h}\n")
    assert "PDB" not in warnings("-f", "old.yaml")  # it flags nothing
