from dataclasses import replace
from datetime import UTC, datetime

from podsteward.adapters.kubernetes import Kubernetes
from podsteward.config.environment_policy import load_environment_policy
from podsteward.services.reaper.deciding import Decider
from tests.speed.server import Server


def test_ten_policies_share_one_list():
    server = Server()
    server.put("a", "web")
    policy = load_environment_policy({"MAX_DURATION": "1h"})
    policies = [replace(policy, name=f"policy-{number}") for number in range(10)]

    plans = Decider(Kubernetes(server.transport()), datetime.now(UTC), "seed").plan(policies)

    assert [plan.in_scope for plan in plans] == [1] * 10
    assert server.requests == ["list"]
