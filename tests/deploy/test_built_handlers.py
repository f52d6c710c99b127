"""Each handler does real work under Lambda's Python, with only the built artifacts on its path.

The sandbox's CA has no key identifiers, so this also shows that Python 3.13 can reach an old EKS cluster.
"""

import json
from datetime import timedelta

import pytest

from podsteward.sandbox.binaries import lambda_python
from podsteward.sandbox.builders import pod
from podsteward.stack import files
from tests.deploy.built import BUILD, LAYER
from tests.support.api import ALLOCATE, ArenaApi, http_event, reply_of

pytestmark = pytest.mark.built


@pytest.fixture
def built(sandbox):
    def start(function):
        code = BUILD / f"{function.title().replace('_', '')}Function"
        return sandbox.container(function, python=lambda_python(), code=code, path=[LAYER])

    return start


def execute_next(sandbox, executor):
    queue = sandbox.queue(executor.function.key)
    records = queue.receive()
    assert records, "the cycle queued nothing"
    assert not queue.deliver(records, executor.invoke).failed, executor.logs()


def test_the_built_reaper_and_remove_executor_evict_a_pod(sandbox, kube, namespace, built):
    sandbox.configure(MaxDuration="1d", Evict="true")
    sandbox.run(pod("old", namespace, age=timedelta(days=2)), pod("young", namespace))

    built("reaper").invoke({})
    execute_next(sandbox, built("remove_executor"))

    assert kube.names("Pod", namespace) == ["young"]


def test_the_built_health_controller_and_add_executor_make_rooms(sandbox, kube, built):
    event = json.loads((files.EVENTS / "health_controller" / "apply.json").read_text())
    namespace = sandbox.grant_rooms(event["apply"]["name"])
    controller = built("health_controller")

    controller.invoke(event)
    controller.invoke({})
    execute_next(sandbox, built("add_executor"))

    assert len(kube.names("Pod", namespace)) == event["apply"]["roomsReplicas"]


def test_the_built_api_and_upkeep_allocate_confirm_and_shield_a_room(sandbox, kube, built, monkeypatch):
    arena = ArenaApi(sandbox, monkeypatch)
    arena.start()
    kube.delete("PodDisruptionBudget", "", "arena")

    room = reply_of(built("management_api").invoke(http_event("POST", ALLOCATE, signed=True))).json["roomId"]
    ping = f"/token/{arena.token(room)}/scheduler/arena/rooms/{room}/ping"
    built("rooms_api").invoke(http_event("PUT", ping, {"status": "occupied"}))
    built("upkeep").invoke({"scheduler": "arena", "namespace": "arena"})

    assert arena.status(room) == arena.events("Room Status Changed")[-1]["status"] == "occupied"
    assert kube.names("PodDisruptionBudget", "arena") == ["arena.podsteward"]
