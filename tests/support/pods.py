"""Pods, policies and plans for the reaper's unit tests."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import document_from
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.documents.snapshot import SnapshotFile
from podsteward.model.durations import parse_duration, show_time
from podsteward.model.kinds import PODS, SNAPSHOT_KINDS
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.explain import explain_pod
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.policy import projection_for
from podsteward.rules.reaper.state import PlanInput, ReaperState

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "recorded" / "cases"
NOW = datetime(2026, 6, 10, 12, tzinfo=UTC)  # a Wednesday


def ago(duration):
    return show_time(NOW - parse_duration(duration))


def later(duration):
    return NOW + parse_duration(duration)


def pod(name="p", namespace="ns", *, age="2h", phase="Running", ready=True, changed=None, owner="web", **parts):
    """A pod as kubectl prints it. `owner` is a Deployment's name, `Kind/name` or None; `parts` go where they belong."""
    kind, _, owner_name = (owner or "").rpartition("/")
    labels = {"app": owner_name} if owner else {}
    if owner and not kind:
        kind, labels, owner_name = "ReplicaSet", labels | {"pod-template-hash": "abc"}, f"{owner_name}-abc"
    metadata = {"name": name, "namespace": namespace, "uid": f"{namespace}-{name}", "creationTimestamp": ago(age)}
    metadata["labels"] = labels | parts.pop("labels", {})
    metadata["ownerReferences"] = [{"kind": kind, "name": owner_name, "uid": owner_name}] if owner else []
    metadata |= {key: parts.pop(key) for key in ("annotations", "deletionTimestamp", "finalizers") if key in parts}
    condition = {
        "type": "Ready",
        "status": str(ready and phase == "Running"),
        "lastTransitionTime": ago(changed or age),
    }
    status = {"phase": phase, "startTime": ago(age), "conditions": [condition]} | parts.pop("status", {})
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": f"node-{name}"} | parts, "status": status}


def container(name="main", restarts=0, last=None, **state):
    return {"name": name, "restartCount": restarts, "state": state, "lastState": last or {}}


def budget(app="web", allowed=1, *, healthy=3, needed=2, name=None, observed=1, **spec):
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": needed}
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": "ns", "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": app}}} | spec,
        "status": status | {"observedGeneration": observed},
    }


def snapshot(*objects):
    by_kind = {PODS: []}
    for item in objects:
        kind = SNAPSHOT_KINDS[item["kind"]]
        by_kind.setdefault(kind, []).append(msgspec.convert(item, kind.model))
    return Snapshot(by_kind)


def snapshot_for(policies, objects):
    """With the fields that the policies' expressions read."""
    if not (projection := projection_for(policies)):
        return snapshot(*objects)
    return SnapshotFile(json.dumps({"items": objects}).encode(), "test").snapshot(projection)


def env_policy(**variables):
    return load_environment_policy(variables)


def policy(name="test", **document):
    return load_policy(document_from({"kind": "ReaperPolicy", "name": name, **document}, "test"))


def unguarded(name="test", guards=None, **document):
    off = dict.fromkeys(("caps", "workload", "loop", "massMatch"), False)
    return policy(name, guards=off | (guards or {}), **document)


def plans(policies, *objects, now=NOW, state=None, seed=""):
    view = snapshot_for(policies, objects)
    return plan_reaping(policies, PlanInput(now, seed, state or ReaperState(), view, trace_all=True))


def plan(one_policy, *objects, **options):
    return plans([one_policy], *objects, **options)[0]


def decision(one_policy, subject, *others, **options):
    metadata = subject["metadata"]
    return plan(one_policy, subject, *others, **options).decisions[f"{metadata['namespace']}/{metadata['name']}"]


def explained(one_policy, *objects):
    """What `explain` says of the first pod."""
    view = snapshot_for([one_policy], objects)
    inputs = PlanInput(NOW, snapshot=view, explained=view.pods[0].key)
    return explain_pod(view.pods[0], plan_reaping([one_policy], inputs), inputs)["policies"][0]


def removed(policy_plan):
    return [chosen.pod.name for chosen in policy_plan.removals]


def codes(one_decision):
    return [reason.code for reason in one_decision.reasons]


def text(one_decision):
    return "; ".join(reason.message for reason in one_decision.reasons)


def holds(policy_plan):
    """The codes that hold each held pod."""
    held = (one for one in policy_plan.decisions.values() if one.verdict == "held")
    return {one.pod.name: [reason.code for reason in one.deciding.holds] for one in held}


MINUTE = timedelta(minutes=1)
