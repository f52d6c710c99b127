"""Descheduler policies, with a strategy that the executor repeats and two that it does not."""

from collections import Counter
from math import ceil

from podsteward.sandbox import builders, cluster
from podsteward.stack import rbac
from tests.faults.cluster import is_leaving, label
from tests.faults.reaper_stories import CappedStory, store
from tests.support.prometheus import policy_asking, query_for, start_prometheus

OPEN_NODES, TAINTED = ("pool-a", "pool-b"), "pool-tainted"
TOLERANT = {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}
REPLICAS = 4


def _replicas_by_node(pods):
    return Counter(
        pod["spec"]["nodeName"] for pod in pods.values() if label(pod, "app") == "api" and not is_leaving(pod)
    )


def _is_crowded(node, pods):
    replicas = _replicas_by_node(pods)
    return replicas[node] > ceil(replicas.total() / len(OPEN_NODES))


class Rebalance(CappedStory):
    """Four replicas share one node of two, and of two pods on a tainted node only one tolerates it."""

    name = "rebalance"
    least_minutes = 3  # so that a cycle sees the replicas spread evenly

    @classmethod
    def prepare(cls, sandbox):
        super().prepare(sandbox)
        for name in (*OPEN_NODES, TAINTED):
            taints = [{"key": "dedicated", "effect": "NoSchedule"}] if name == TAINTED else []
            sandbox.kube.create(builders.node(name, labels={"pool": cls.name}) | {"spec": {"taints": taints}})

    def __init__(self, run):
        super().__init__(run)
        self._made = 0

    def pods(self):
        pods = [self.pod(f"api-{n}", "api", node=OPEN_NODES[0]) for n in range(REPLICAS)]
        pods += [self.pod("stray", "stray", node=TAINTED), self.pod("tenant", "tenant", node=TAINTED, spec=TOLERANT)]
        return [(pod, "ready", 0) for pod in pods]

    def begin(self):
        plugins = {"deschedule": "RemovePodsViolatingNodeTaints", "balance": "RemoveDuplicates"}
        profile = {
            "name": "rebalance",
            "pluginConfig": [
                {"name": one, "args": {"namespaces": {"include": [self.name]}}} for one in plugins.values()
            ],
            "plugins": {point: {"enabled": [plugin]} for point, plugin in plugins.items()},
        }
        document = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}
        store(self.run, "descheduler", document | {"nodeSelector": f"pool={self.name}", "maxNoOfPodsToEvictPerNode": 1})

    def control(self):
        """The ReplicaSet makes what is missing, and the scheduler takes the emptier node."""
        while (replicas := _replicas_by_node(self.cluster.pods())).total() < REPLICAS:
            self._made += 1
            self.cluster.add(self.pod(f"api-new-{self._made}", "api", node=min(OPEN_NODES, key=replicas.__getitem__)))

    def meddle(self, name):
        if name == "stray" and name in self.cluster.pods():
            self.timeline.note(f"{name} gets a toleration")
            kept = self.cluster.pods()[name]["spec"].get("tolerations", [])
            self.cluster.patch(name, {"spec": {"tolerations": kept + TOLERANT["tolerations"]}})

    def may_go(self, pod, states=None):
        if (node := pod["spec"]["nodeName"]) == TAINTED:
            return TOLERANT["tolerations"][0] not in pod["spec"].get("tolerations", ())
        return any(_is_crowded(node, pods) for pods in states or [self.cluster.pods()])

    def was_flagged(self, write):
        """The executor does not compare nodes again, so it is enough that the cycle may have seen a crowded one."""
        return self.may_go(write.pod, self.cluster.states_since(write.cycle.started))

    def cap(self, pod):
        return pod["spec"]["nodeName"], 1


class Loaded(CappedStory):
    """Prometheus, behind a token, says that one node of two is overloaded. One pod may leave it on each tick."""

    name = "prometheus"
    loads = {"loaded": 0.9, "unloaded": 0.1}

    @classmethod
    def prepare(cls, sandbox):
        super().prepare(sandbox)
        cls.url = start_prometheus(sandbox.processes)
        for name in cls.loads:
            sandbox.kube.create(builders.node(name, labels={"pool": cls.name}))
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token", "namespace": cls.name}}
        sandbox.kube.create(secret | {"stringData": {"prometheusAuthToken": "token"}})
        cluster.apply_rbac(sandbox.kube, rbac.token_read(f"{cls.name}/token"))

    def __init__(self, run):
        super().__init__(run)
        self._misled = set()

    def pods(self):
        return [(self.pod(f"{node}-{n}", "api", node=node), "ready", 0) for node in self.loads for n in range(2)]

    def begin(self):
        token = {"secretReference": {"namespace": self.name, "name": "token"}}
        document = policy_asking(query_for(self.loads), url=self.url, authToken=token)
        store(self.run, "descheduler", document | {"nodeSelector": f"pool={self.name}"})

    def saw_bad_answer(self, invocation):
        self._misled.add(invocation)

    def may_go(self, pod):
        return pod["spec"]["nodeName"] == "loaded"

    def was_flagged(self, write):
        return self.may_go(write.pod) and write.cycle not in self._misled

    def cap(self, pod):
        return pod["spec"]["nodeName"], 1
