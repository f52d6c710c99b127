from dataclasses import replace
from datetime import UTC, datetime

from podsteward.clients.kube.client import Kubernetes
from podsteward.controllers.reaper.planner import Planner
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.rules.reaper.state import PlanInput
from tests.support.pod_server import Server


def test_ten_policies_share_one_list():
    server = Server()
    server.put("a", "web")
    policy = load_environment_policy({"MAX_DURATION": "1h"})
    policies = [replace(policy, name=f"policy-{number}") for number in range(10)]

    plans = Planner(Kubernetes(server.transport())).plan(policies, PlanInput(datetime.now(UTC)))

    assert [plan.in_scope for plan in plans] == [1] * 10
    assert server.requests == ["list"]
