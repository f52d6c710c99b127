import json
import re
from pathlib import Path

import pytest

from podsteward.documents.files import read_text
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import parse_documents
from podsteward.documents.scheduler.load import SCHEDULER, load_scheduler
from podsteward.documents.scheduler.schema import SchedulerDocument, known_keys_only, merged
from podsteward.model.errors import BadInput
from podsteward.rules.rooms.manifests import room_manifest, room_name
from tests.support.rooms import OLD, document, occupancy, raw, stored_form

EXAMPLES = sorted((Path(__file__).parents[4] / "examples/schedulers").glob("*.yaml"))


def example(path):
    (only,) = parse_documents(read_text(path), path.name)
    return only


def edited(path, value):
    """The usual document with one value set, or with None removed."""
    data = holder = document(autoscaling=occupancy())
    *parents, last = [int(part) if part.isdecimal() else part for part in path.split(".")]
    for part in parents:
        holder = holder[part]
    holder[last] = value
    return data


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_examples_drain_and_survive_being_stored(path):
    stored = stored_form(example(path).data, OLD)

    assert load_document(example(path)).kind is SCHEDULER
    assert load_scheduler(example(path)).drains
    assert load_scheduler(raw(stored)) == load_scheduler(example(path))
    assert stored_form(stored, OLD) == stored


def test_snake_case_and_quoted_integers_read_the_same():
    written = document(autoscaling=occupancy(), roomsReplicas=3)
    text = re.sub(r'"\w+":', lambda key: re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key[0]), json.dumps(written))
    other = json.loads(re.sub(r": (\d+)(?=[,}])", r': "\1"', text))

    assert other["rooms_replicas"] == "3"
    assert load_scheduler(raw(other)) == load_scheduler(raw(known_keys_only(other))) == load_scheduler(raw(written))


def test_a_reply_of_maestro_loads():
    reply = document(state="in-sync", createdAt="2027-01-01T00:00:00Z", forwarders=[], labels={}, matchAllocation=None)
    reply["autoscaling"] = occupancy(0.30000001192092896, 0)
    reply["autoscaling"]["policy"]["parameters"]["fixedBuffer"] = None
    reply["spec"] |= {"version": "v1.0.0", "toleration": "", "affinity": "", "restartPolicy": ""}
    reply["spec"]["containers"][0] |= {"command": [], "environment": []}
    reply["spec"]["containers"][0]["ports"][0] |= {"hostPort": 0, "hostPortRange": None}

    assert load_document(raw({"scheduler": reply})).kind is SCHEDULER
    assert load_scheduler(raw({"scheduler": reply})) == load_scheduler(raw(document(autoscaling=occupancy(0.3))))


MISTAKES = [
    ("maxSurg", "1", "maxSurg: unknown key; did you mean maxSurge?"),
    ("maxSurge", "0", 'maxSurge: "0" is not a surge'),
    ("maxSurge", None, "maxSurge: is required"),
    ("name", "My Game", 'name: "My Game" is not a valid name'),
    ("roomsReplicas", -1, "roomsReplicas: must be greater than or equal to 0"),
    ("labels", {"podsteward/status": "ready"}, "podsteward's own"),
    ("annotations", {"podsteward/readiness": "probe"}, "podsteward's own"),
    ("drainTimeout", "1h", "drainTimeout: has no effect without occupiedRooms: drain"),
    ("matchAllocation", {"maxMatches": 36}, "less than or equal to 35"),
    ("autoscaling.min", 0, "min must be at least 1"),
    ("autoscaling.max", 0, "write -1 for no limit"),
    ("autoscaling.policy.type", "fixedBuffer", "add parameters.fixedBuffer"),
    ("autoscaling.policy.parameters.roomOccupancy.readyTarget", 50, "such as 0.5 for half"),
    ("autoscaling.policy.parameters.roomOccupancy.readyTarget", "nan", "such as 0.5 for half"),
    ("portRange", None, "spec.containers[0].ports[0]: has no host ports"),
    ("portRange.end", 100, "start (40000) must be below end (100)"),
    ("spec.containers.0.ports.0.hostPortRange", {"start": 1, "end": 2}, "keep one"),
    ("spec.containers.0.requests", {"cpu": "2", "memory": "1Mi"}, "requests.cpu (2) is above limits.cpu"),
    ("spec.containers.0.limits.memory", "1GB", "is not a quantity"),
    ("spec.containers", [], "give either containers or a template"),
    ("spec.terminationGracePeriod", 100, "is not a duration"),
    ("spec.restartPolicy", "never", "spec.restartPolicy: must be"),
    ("spec", {"template": {"spec": {"containers": "game"}}}, "containers must be a list"),
]


@pytest.mark.parametrize(("path", "value", "message"), MISTAKES)
def test_a_mistake_is_named_with_its_fix(path, value, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load_scheduler(raw(edited(path, value)))


def test_lenient_reading_drops_unknown_keys_at_every_depth_but_keeps_maps():
    written = edited("spec.containers.0.ports.0.colour", "red") | {"colour": "red", "labels": {"a_b": "c"}}
    written["spec"]["restartPolicy"] = "sometimes"
    expected = document(autoscaling=occupancy(), labels={"a_b": "c"})

    assert load_scheduler(raw(known_keys_only(written))) == load_scheduler(raw(expected))


def test_a_patch_merges_containers_by_position_and_replaces_maps():
    partial = known_keys_only(
        {"labels": {"b": "2"}, "rooms_replicas": 3, "spec": {"containers": [{"image": "game:2"}]}}
    )

    assert merged(document(labels={"a": "1"}), partial) == document("game:2", labels={"b": "2"}, roomsReplicas=3)


def test_null_in_a_patch_clears_our_keys_and_leaves_maestro_s():
    whole = document(occupiedRooms="drain", drainTimeout="1h", timeouts={"startup": "1h", "deletion": "1h"})
    nulls = {"drain_timeout": None, "timeouts": {"startup": None}, "maxSurge": None, "spec": {"containers": None}}
    partial = known_keys_only({"occupiedRooms": "replace", **nulls}, patch=True)

    assert merged(whole, partial) == document(occupiedRooms="replace", timeouts={"deletion": "1h"})


def test_a_user_s_variables_can_refer_to_ours_but_not_override_them():
    written = document()
    own = {"BASE": "$(PODSTEWARD_ROOM_URL)", "PODSTEWARD_ROOM_URL": "theirs", "MAESTRO_ROOM_ID": "theirs"}
    written["spec"]["containers"][0]["environment"] = [{"name": name, "value": own[name]} for name in own]

    pod = room_manifest(load_scheduler(raw(written)), "arena-x", "games", {"PODSTEWARD_ROOM_URL": "ours"})

    assert [(entry["name"], entry["value"]) for entry in pod["spec"]["containers"][0]["env"]] == [
        ("PODSTEWARD_ROOM_URL", "ours"),
        ("BASE", "$(PODSTEWARD_ROOM_URL)"),
        ("MAESTRO_SCHEDULER_NAME", "arena"),
        ("MAESTRO_ROOM_ID", "arena-x"),
    ]


def test_an_enabled_forwarder_gets_a_message_that_names_the_alternative():
    forwarders = [{"name": "matchmaker", "enable": True}, {"name": "off", "enable": False}]
    (warning,) = load_scheduler(raw(document(forwarders=forwarders))).warnings

    assert "matchmaker" in warning
    assert "EventBridge" in warning


def test_editors_get_a_schema():
    assert set(SchedulerDocument.model_json_schema()["required"]) == {"name", "game", "maxSurge", "spec"}


def test_the_pod_of_a_maestro_document():
    written = document(portRange={"start": 5000, "end": 5001}, labels={"version": "ours"})
    written["spec"] |= {"toleration": "games", "affinity": "pool/games"}
    container = written["spec"]["containers"][0]
    container["ports"].append({"name": "admin", "protocol": "TCP", "port": 80})
    secret = {"secretKeyRef": {"name": "keys", "key": "a"}}
    container["environment"] = [{"name": "KEY", "value": "", "valueFrom": secret | {"fieldRef": {"fieldPath": "x"}}}]

    pod = room_manifest(load_scheduler(raw(written)), "arena-x", "games", {"URL": "there"})

    spec, (made,) = pod["spec"], pod["spec"]["containers"]
    assert pod["metadata"]["labels"] == {
        "heritage": "maestro",
        "maestro-scheduler": "arena",
        "version": "ours",
        "podsteward/scheduler": "arena",
        "podsteward/version": "v1.0.0",
        "podsteward/stack": "games",
    }
    assert made["env"] == [
        {"name": "URL", "value": "there"},
        {"name": "KEY", "valueFrom": secret},
        {"name": "MAESTRO_SCHEDULER_NAME", "value": "arena"},
        {"name": "MAESTRO_ROOM_ID", "value": "arena-x"},
    ]
    assert sorted(port["hostPort"] for port in made["ports"]) == [5000, 5001]
    assert (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) == ("Never", 100)
    assert spec["tolerations"] == [{"key": "dedicated", "operator": "Equal", "value": "games", "effect": "NoSchedule"}]
    assert '{"key": "pool/games", "operator": "In", "values": ["true"]}' in json.dumps(spec["affinity"])


def test_the_pod_of_a_template_keeps_all_of_it_and_shares_nothing():
    lobby = load_scheduler(example(EXAMPLES[0].with_name("lobby.yaml")))
    first, second = (room_manifest(lobby, name, "games", {}) for name in ("lobby-a", "lobby-b"))

    (container,) = first["spec"]["containers"]
    assert first["metadata"]["labels"]["team"] == "social"
    assert first["spec"]["volumes"] == [{"name": "cache", "emptyDir": {}}]
    assert container["readinessProbe"] == {"httpGet": {"path": "/ready", "port": 8080}}
    assert container["env"][-1]["value"] == "lobby-a"
    assert container["ports"] != second["spec"]["containers"][0]["ports"]


def test_names_fit_a_host_name_and_do_not_repeat():
    names = {room_name("a" * 63, operation, index) for operation in ("one", "two") for index in range(1000)}

    assert len(names) == 2000
    assert {len(name) for name in names} == {63}
