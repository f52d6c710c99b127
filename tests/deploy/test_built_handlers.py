"""Each handler does real work under Lambda's Python and runtime client, with only the built artifacts on its path.

The sandbox's CA has no key identifiers, so this also shows that Python 3.13 can reach an old EKS cluster.
"""

import json
from contextlib import ExitStack
from datetime import timedelta

import pytest
from werkzeug import Response

from podsteward.sandbox.binaries import lambda_python_version
from podsteward.sandbox.builders import pod
from podsteward.sandbox.functions import ExecutionEnvironment, FunctionError
from podsteward.stack import files
from podsteward.stack.loopback import serve_on_loopback
from tests.deploy.built import (
    BUILD,
    EXPRESSIONS_LAYER,
    GRPC_LAYER,
    LAYER,
    MACHINE,
    install_runtime_client,
    python_for_machine,
)
from tests.support.api import ALLOCATE, ArenaApi, http_event, reply_of
from tests.support.channels import listening, webhook_channel
from tests.support.forwarders import grpc_listener
from tests.support.reaping import store

pytestmark = pytest.mark.built

PROBE = """
import platform
def handler(event, context):
    return [platform.machine(), type(context).__module__, event["name"], context.get_remaining_time_in_millis()]
"""


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return {"python": python_for_machine(), "awslambdaric": install_runtime_client(tmp_path_factory.mktemp("runtime"))}


@pytest.fixture
def built(runtime, sandbox):
    def start(function, code=None, path=(LAYER,)):
        code = code or BUILD / f"{function.title().replace('_', '')}Function"
        variables = sandbox.environment(function, {"AWS_EXECUTION_ENV": f"AWS_Lambda_python{lambda_python_version()}"})
        definition = sandbox.stack.functions[function]
        container = ExecutionEnvironment(sandbox.processes, definition, variables, code=code, path=path, **runtime)
        return containers.enter_context(container)

    with ExitStack() as containers:
        yield start


def execute_next(sandbox, executor):
    queue = sandbox.queue(executor.function.key)
    records = queue.receive()
    assert records, "the cycle queued nothing"
    assert not queue.deliver(records, executor.invoke).failed, executor.logs()


def test_the_built_reaper_and_remove_executor_evict_a_pod(sandbox, kube, namespace, built):
    sandbox.configure(MaxDuration="1d", Evict="true")
    sandbox.run(pod("old", namespace, age=timedelta(days=2)), pod("young", namespace))

    reaper = built("reaper")
    reaper.invoke({})
    execute_next(sandbox, built("remove_executor"))

    assert kube.names("Pod", namespace) == ["young"]
    # The runtime client gives the root logger a handler of its own, which must not repeat our lines as text.
    assert {len(record) > 1 for record in reaper.logs()} == {True}, reaper.logs()


def test_the_built_functions_judge_an_expression_and_tell_a_channel(sandbox, kube, namespace, built):
    in_berlin = "timestamp('2026-06-10T12:00:00Z').getHours('Europe/Berlin') == 14"
    rules = {"when": f"object.spec.containers[0].image.find(':.*') == ':2' && {in_berlin}"}
    store(sandbox, rules=rules, protections={"noOwner": False}, notify="team")
    sandbox.run(pod("recalled", namespace, image="app:2"), pod("sound", namespace))

    with listening() as listener:
        webhook_channel(sandbox, "team", listener.url("team"))
        built("reaper", path=(LAYER, EXPRESSIONS_LAYER)).invoke({})
        execute_next(sandbox, built("remove_executor", path=(LAYER, EXPRESSIONS_LAYER)))
        built("notifier").invoke({})

    assert kube.names("Pod", namespace) == ["sound"]
    assert f"{namespace}/recalled" in listener.take()["team"][0]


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


def test_the_built_forwarder_sends_grpc(sandbox, built, monkeypatch):
    sandbox.configure(Forwarders="true")
    with grpc_listener() as listener:
        (room,) = ArenaApi(sandbox, monkeypatch).start(roomsReplicas=1, forwarders=[listener.forwarder()])
        assert listener.rooms == {}

        built("forwarder", path=(LAYER, GRPC_LAYER)).invoke({"scheduler": "arena"})

    assert listener.rooms == {room: "ready"}


def test_the_built_settings_check_answers_cloudformation(built):
    answers = []
    server = serve_on_loopback(lambda request: answers.append(json.loads(request.get_data())) or Response())
    event = json.loads((files.EVENTS / "settings_check" / "create.json").read_text())

    built("settings_check").invoke(event | {"ResponseURL": f"http://127.0.0.1:{server.port}/"})

    server.shutdown()
    assert [answer["Status"] for answer in answers] == ["SUCCESS"]


def test_handlers_run_under_the_real_client_on_the_chosen_architecture(built, tmp_path):
    (tmp_path / "handler.py").write_text(PROBE)
    probe = built("reaper", tmp_path)

    with pytest.raises(FunctionError, match="KeyError: 'name'"):
        probe.invoke({})
    *seen, milliseconds = probe.invoke({"name": "größe"}, timeout=600)

    assert seen == [MACHINE, "awslambdaric.lambda_context", "größe"]
    assert 500_000 < milliseconds <= 600_000


def test_without_the_layer_a_handler_fails_as_it_does_on_lambda(built):
    with pytest.raises(FunctionError, match=r"Runtime\.ImportModuleError: Unable to import module 'handler'"):
        built("reaper", path=[]).invoke({})
