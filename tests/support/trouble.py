"""Situations that need a person, for the alarms and for `podsteward status`."""

from podsteward.sandbox.builders import deployment
from tests.support.reaping import OLD, cycle, store, table_of


def break_policy(sandbox, name):
    store(sandbox, name, rules={"maxDuration": "1h"})
    table_of(sandbox).update("policy", name, "SET body = :body", values={":body": '{"kind": "Future"}'})


def start_mass_match(sandbox, namespace, **settings):
    """The next cycle trips the guard of the policy `mass`."""
    guards = {"massMatch": {"minPods": 2}}
    store(sandbox, "mass", rules={"maxUnready": "5m"}, scope={"namespaces": [namespace]}, guards=guards, **settings)
    sandbox.run(deployment("unready", namespace, 2, behaviour="unready", **OLD))


def start_loop(sandbox, namespace):
    """The next cycle trips the guard of the policy `looping`."""
    store(sandbox, "looping", rules={"containerStatuses": ["CrashLoopBackOff"]}, guards={"loop": {"rounds": 1}})
    sandbox.run(deployment("web", namespace, behaviour="crash-loop"))
    cycle(sandbox)


def stall_rollout(arena):
    """v2.0.0 is active, and its rooms never start."""
    arena.apply()
    arena.cycle()
    arena.apply("game:2")
    arena.cycle()
    arena.sandbox.kubelet.choose = lambda pod: "pending"
    assert arena.cycle()["version"] == "v2.0.0"
