"""One namespace on the real API server, with a stand-in for the kubelet and the controllers in simulated time."""

from functools import partial

from podsteward.sandbox.kubelet import Behaviour, status_of
from tests.faults.timeline import since

REACTION = 5  # seconds until the controllers notice a change
STARTS = (10, 10, 30, 80)  # seconds that a new pod takes to become Ready


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not is_leaving(pod)


def label(pod, key):
    return pod["metadata"].get("labels", {}).get(key)


class Cluster:
    def __init__(self, run, namespace):
        self.namespace = namespace
        self.starting = set()
        self.made_at = {}  # by name, in simulated time, for the pods that a function made
        self._run, self._kube, self._timeline = run, run.sandbox.kube, run.timeline
        self._states = [(0, {})]  # (since, pods)
        self._will_react = False

    def pods(self):
        """By name, as the API server has them now. Each write is followed, and none changes an earlier result."""
        return self._states[-1][1]

    def states_since(self, moment):
        """Each result that `pods` has had since then."""
        return [pods for _, pods in since(self._states, moment)]

    def read_again(self):
        self._set({pod["metadata"]["name"]: pod for pod in self._kube.list("Pod", self.namespace)})

    def changed(self, name):
        """By a function."""
        if pod := self._kube.find("Pod", name, self.namespace):
            if name not in self.pods():
                self.made_at[name] = self._timeline.now().replace(microsecond=0)
            self._keep(pod)
        else:
            self._forget(name)
        self._react_soon()

    def populate(self, wanted, untouched):
        """`wanted` has (manifest, behaviour, age). Pods whose version is in `untouched` stay from the last run."""
        self.read_again()
        for name, pod in self.pods().items():
            if pod["metadata"]["resourceVersion"] not in untouched:
                self.remove(name)
        for manifest, behaviour, age in wanted:
            if manifest["metadata"]["name"] not in self.pods():
                untouched.add(self.add(manifest, behaviour, age)["metadata"]["resourceVersion"])
        self._run.story.control()
        self._states = self._states[-1:]  # the others are of the last run's pods

    def add(self, manifest, behaviour=None, age=0):
        pod = self._keep(self._kube.create(manifest))
        return self.become(pod["metadata"]["name"], behaviour, age) if behaviour else pod

    def become(self, name, behaviour, age=0):
        status = status_of(self.pods()[name], Behaviour(behaviour)) | {"startTime": self._timeline.stamp(age)}
        if self._run.story.exact_times:
            for condition in status["conditions"]:
                condition["lastTransitionTime"] = self._timeline.stamp(age)
        return self._keep(self._kube.set_status("Pod", name, self.namespace, status))

    def patch(self, name, changes, subresource=""):
        self._keep(self._kube.patch("Pod", name, self.namespace, changes, subresource=subresource))

    def bind(self, name, node):
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self._kube.request("POST", self._kube.path("Pod", name, self.namespace) + "/binding", binding)
        self._keep(self._kube.get("Pod", name, self.namespace))

    def remove(self, name):
        self._kube.delete("Pod", name, self.namespace, grace=0)
        self._forget(name)

    def _forget(self, name):
        self._set({other: pod for other, pod in self.pods().items() if other != name})

    def _keep(self, pod):
        self._set(dict(sorted((self.pods() | {pod["metadata"]["name"]: pod}).items())))
        return pod

    def _set(self, pods):
        self._states.append((self._timeline.seconds, pods))

    def _react_soon(self):
        if not self._will_react:
            self._will_react = True
            self._timeline.after(REACTION, self._react)

    def _react(self):
        self._will_react = False
        for name, pod in self.pods().items():
            if is_leaving(pod):
                self.remove(name)
        self._run.story.control()
        for name, pod in self.pods().items():
            if "startTime" not in pod["status"] and name not in self.starting:
                self.starting.add(name)
                self._timeline.after(self._run.random.choice(STARTS), partial(self._start, name))

    def _start(self, name):
        self.starting.remove(name)
        if not (pod := self.pods().get(name)) or is_leaving(pod):
            return
        self._timeline.note(f"{name} is Ready")
        self.become(name, "ready")
        self._run.story.control()
