"""Pods that an expression flags, and that must be announced before they go."""

from contextlib import contextmanager
from functools import partial

from podsteward.sandbox import builders, cluster
from podsteward.stack import rbac
from podsteward.store.channels import ChannelRepository, StoredChannel
from tests.faults.cluster import label
from tests.faults.reaper_stories import CappedStory
from tests.support.channels import listening

NOTICE_SECONDS = 100
LONG_BREAK = 400  # longer than a lost operation keeps its policy from running
ORPHANED = "object.metadata.labels.state == 'idle' && owner == null && size(configMaps) == 0"


class Announced(CappedStory):
    """Three policies, with a channel of each kind, remove idle pods whose owner is gone. One pod works for a while."""

    name = "notice"
    batch_size = 1
    watches = True
    stormy_minutes = 4
    waiting_minutes = 10
    apps = ("parameter", "secret", "topic")

    def __init__(self, run):
        super().__init__(run)
        self._announced_at, self._chat = {}, []

    @classmethod
    def prepare(cls, sandbox):
        super().prepare(sandbox)
        cluster.apply_rbac(sandbox.kube, rbac.expression_reads(config_maps=True))
        sandbox.kube.create(
            builders.manifest("ReplicaSet", "owned", cls.name, spec=builders.deployment("a", "")["spec"])
        )
        sandbox.client("secretsmanager").create_secret(Name="podsteward/secret")

    def pods(self):
        idle = {"labels": {"state": "idle"}}
        kept = self.pod("kept", "owned", labels={"state": "idle", "app": "topic"})
        kept["metadata"]["ownerReferences"][0]["uid"] = self.kube.get("ReplicaSet", "owned", self.name)["metadata"][
            "uid"
        ]
        pods = [
            *(self.pod(f"{app}-pod", app, **idle) for app in self.apps),
            self.pod("second", "parameter", **idle),
            kept,
        ]
        return [(pod, "ready", 0) for pod in pods]

    @contextmanager
    def surroundings(self):
        aws = self.run.sandbox.client
        with listening() as self._listener:
            url = self._listener.url("team")
            aws("ssm").put_parameter(Name="/podsteward/parameter", Value=url, Type="SecureString", Overwrite=True)
            aws("secretsmanager").put_secret_value(SecretId="podsteward/secret", SecretString=url)
            yield

    def begin(self):
        self.kube.delete("Event", "", self.name)  # a run with the same seed has given Events the same names
        topic = self.run.sandbox.client("sns").create_topic(Name="podsteward-topic")["TopicArn"]
        webhooks = ({"parameter": "/podsteward/parameter"}, {"secret": "podsteward/secret"})
        for app, target in zip(self.apps, [*({"webhook": one} for one in webhooks), {"topic": topic}], strict=True):
            channel = StoredChannel(1, {"kind": "Channel", "name": app, **target})
            ChannelRepository(self.run.table).documents.put(app, channel)
            guards = {"workload": False, "loop": False, "caps": {"perCycle": 1}}
            self.store(app, {"app": app}, {"when": ORPHANED}, notice=f"{NOTICE_SECONDS}s", notify=app, guards=guards)

    def stir(self):
        self.cluster.patch("kept", {"metadata": {"annotations": {"stirred": str(self.timeline.seconds)}}})

    def meddle(self, name):
        if name in self.cluster.pods() and self.may_go(self.cluster.pods()[name]):
            self.timeline.note(f"{name} is busy")
            self._set_state(name, "busy")
            self.timeline.after(self.stormy_minutes * 60 + LONG_BREAK, partial(self._idle_again, name))

    def _idle_again(self, name):
        """Cycles without faults have seen it busy by now, so its earlier notice no longer counts."""
        if name in self.cluster.pods() and not self.run.over:
            self._announced_at.pop(name, None)
            self._set_state(name, "idle")

    def _set_state(self, name, state):
        self.cluster.patch(name, {"metadata": {"labels": {"state": state}}})

    def saw_event(self, event):
        if (event["reason"], event["regarding"]["kind"]) == ("PodstewardNotice", "Pod"):
            self._announced_at.setdefault(event["regarding"]["name"], self.timeline.seconds)

    def saw_message(self, text):
        self._chat.append(text)

    def judge(self, write):
        super().judge(write)
        if self.timeline.seconds - self._announced_at.get(write.name, self.timeline.seconds) < NOTICE_SECONDS:
            self.broken("notice", f"{write.name} was removed before its notice had run")

    def may_go(self, pod):
        return label(pod, "state") == "idle" and pod["metadata"]["name"] != "kept"

    def cap(self, pod):
        return label(pod, "app"), 1

    def unfinished(self):
        chat = [*self._chat, *(text for _, text in self._listener.received)]
        told = "".join(part for text in chat for part in text.split("The policy") if "gives notice" in part)
        untold = [write.name for write in self.run.oracle.writes if f"/{write.name}:" not in told]
        left = [name for name in self.cluster.pods() if name != "kept"]
        return [*(f"{name} is still there" for name in left), *(f"no channel had notice of {name}" for name in untold)]
