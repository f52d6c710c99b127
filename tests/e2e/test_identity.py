"""What is remembered about a stored document belongs to that document, and not to a later one of the same name."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.model.durations import show_time
from podsteward.model.errors import NotFound
from podsteward.rules.reaper.state import PolicyState
from podsteward.runtime import clock
from podsteward.sandbox.builders import deployment
from podsteward.store import keys
from podsteward.store.policies import PolicyRepository
from podsteward.store.reaper_state import ReaperStateRepository
from podsteward.store.records import Records
from tests.support.arena import Arena
from tests.support.cli import podsteward
from tests.support.reaping import OLD, cycle, last_codes, named, store, table_of, travel
from tests.support.rooms import document, raw
from tests.support.trouble import start_mass_match


def reapply(sandbox):
    data = PolicyRepository(table_of(sandbox)).get("mass").data()
    assert podsteward("delete", "policy/mass").status == 0
    store(sandbox, **{key: value for key, value in data.items() if key != "kind"})
    return data


def would_remove(sandbox, **event):
    return named(sandbox.invoke("reaper", event or {"dryRun": True}), "remove")


@pytest.mark.parametrize("has_uid", [True, False], ids=["with a UID", "stored without a UID"])
def test_a_policy_that_is_deleted_and_applied_again_loses_its_mass_match_waiver(sandbox, namespace, has_uid):
    start_mass_match(sandbox, namespace)
    if not has_uid:
        table_of(sandbox).update(keys.POLICIES, "mass", "REMOVE policyUid")
    assert not named(cycle(sandbox), "remove")
    assert podsteward("resume", "--policy", "mass").status == 0
    assert len(would_remove(sandbox)) == 2

    reapply(sandbox)

    assert not would_remove(sandbox)
    assert not named(cycle(sandbox), "remove")
    assert podsteward("resume", "--policy", "mass").status == 0
    assert len(named(cycle(sandbox), "remove")) == 2


def test_a_deleted_policy_gives_no_waiver_to_a_preview_and_cannot_get_one(sandbox, namespace):
    start_mass_match(sandbox, namespace)
    cycle(sandbox)
    podsteward("resume", "--policy", "mass")
    data = PolicyRepository(table_of(sandbox)).get("mass").data()
    assert len(would_remove(sandbox, preview=[data])) == 2

    podsteward("delete", "policy/mass")

    assert not would_remove(sandbox, preview=[data])
    refused = podsteward("resume", "--policy", "mass")
    assert (refused.status, 'there is no policy "mass"' in refused.err) == (2, True)


def test_status_does_not_show_a_deleted_policy_s_run_for_its_successor(sandbox, namespace):
    start_mass_match(sandbox, namespace)
    cycle(sandbox)
    assert "mass-match" in [note["code"] for note in podsteward("status", "-o", "json").json["attention"]]

    reapply(sandbox)

    status = podsteward("status", "-o", "json").json
    assert [policy["status"] for policy in status["policies"]] == ["has not run yet"]
    assert "mass-match" not in [note["code"] for note in status["attention"]]


def test_an_update_keeps_the_uid_and_cannot_undo_a_concurrent_delete(sandbox):
    policies = PolicyRepository(table_of(sandbox))
    store(sandbox, rules={"maxDuration": "1h"})
    first = policies.get("test")
    store(sandbox, rules={"maxDuration": "2h"})
    second = policies.get("test")
    assert (second.uid, second.revision) == (first.uid, 2)

    policies.delete("test")
    assert policies.put("test", second, second.data(), clock.now()) is None
    store(sandbox, rules={"maxDuration": "2h"})
    assert policies.put("test", second, second.data(), clock.now()) is None
    assert policies.get("test").uid not in ("", first.uid)


def test_a_scheduler_inherits_no_back_off_status_or_operation(sandbox, monkeypatch):
    arena = Arena(sandbox, monkeypatch)
    inadmissible = {"template": {"spec": {"containers": [{"name": "game", "image": "game:1", "colour": "red"}]}}}
    arena.apply(spec=inadmissible)
    arena.cycle()
    assert arena.cycle()["phase"] == "backing-off"
    refused_add = arena.operations.all("arena")[0]
    arena.editor.delete("arena")
    assert arena.cycle()["summary"] == "deleted"

    arena.editor.store(SCHEDULER.read(raw(document(roomsReplicas=2))))

    assert arena.status() is None
    with pytest.raises(NotFound):
        arena.operations.get("arena", refused_add.id)
    assert arena.plan()["operation"] == {"kind": "add", "amount": 2}


@pytest.mark.parametrize("without_uid", ["state", "policy"])
def test_a_policy_keeps_its_schedule_and_run_duration_when_one_side_has_no_uid(
    sandbox, namespace, monkeypatch, without_uid
):
    """While a stack is upgraded, its functions and the command line may be of different releases."""
    table = table_of(sandbox)
    store(sandbox, rules={"maxDuration": "1h"}, schedule="@every 24h", runDuration="2h")
    tick(sandbox)
    if without_uid == "policy":
        table.update(keys.POLICIES, "test", "REMOVE policyUid")
    else:
        Records(table, keys.POLICY_STATES, PolicyState).change("test", lambda state: replace(state, uid=""))
    sandbox.run(deployment("web", namespace, 2, **OLD))

    travel(monkeypatch, timedelta(hours=3))
    assert tick(sandbox)["policies"][0]["status"].startswith("not due")
    assert last_codes(cycle(sandbox)) == {"run-duration"}

    travel(monkeypatch, timedelta(hours=22))
    assert [tick(sandbox)["policies"][0]["status"][:7] for _ in range(2)] == ["nothing", "not due"]


def tick(sandbox):
    return cycle(sandbox, {"scheduledTime": show_time(clock.now())})


def test_a_late_write_for_a_deleted_policy_leaves_its_successor_s_state(sandbox):
    states, policies = ReaperStateRepository(table_of(sandbox)), PolicyRepository(table_of(sandbox))
    store(sandbox, rules={"maxDuration": "1h"})
    tick(sandbox)
    policy = policies.get("test").load()
    before = states.load([policy], clock.now()).policies["test"]
    assert before.last_run

    states.change_policy("test", "the-deleted-one", lambda state: replace(state, last_run=None))

    assert states.load([policy], clock.now()).policies["test"] == before


def test_status_does_not_show_a_deleted_scheduler_s_failure_for_its_successor(sandbox, monkeypatch):
    arena = Arena(sandbox, monkeypatch)
    arena.editor.store(SCHEDULER.read(raw(document(namespace="not-granted"))))
    assert "error" in sandbox.invoke("health_controller", {})["schedulers"][0]
    arena.editor.delete("arena")
    sandbox.invoke("health_controller", {})

    assert arena.apply()["action"] == "created"
    arena.cycle()

    assert "scheduler-failed" not in [note["code"] for note in podsteward("status", "-o", "json").json["attention"]]
