"""One run: a story under a plan of faults, then calm until it converges, then the oracle's last word."""

from functools import partial
from random import Random

from tests.faults.aws_wire import AwsWire
from tests.faults.cluster import Cluster
from tests.faults.kubernetes_wire import KubernetesWire
from tests.faults.lambdas import Lambdas
from tests.faults.network import Network
from tests.faults.oracle import Oracle
from tests.faults.plans import TICK, Call
from tests.faults.post import Post
from tests.faults.timeline import Timeline

MINUTE = 60
CALM_MINUTES = 30  # to converge in, once the faults have stopped
SECOND_FIRINGS = (0, 0.1, 0.3, 5, 30, 65)


class Run:
    def __init__(self, rig, story, plan, seed):
        self.sandbox, self.table, self.plan = rig.sandbox, rig.table, plan
        self.random = Random(f"world {seed}")
        self.timeline = Timeline(on_the_minute=story.exact_times)
        self.oracle = Oracle(self)
        self.story = story(self)
        self.cluster = Cluster(self, story.name)
        self.lambdas = Lambdas(self.timeline, self.sandbox, story.variables, self._crashed)
        self.post = Post(self, rig.sources)
        self.aws, self.kubernetes = AwsWire(self), KubernetesWire(self)
        self.network = Network(self)
        self.over = False
        self._untouched = rig.untouched

    def play(self):
        self.cluster.populate(self.story.pods(), self._untouched)
        self.story.begin()
        self.timeline.after(0, partial(self._tick, 0))
        try:
            with self.story.surroundings():
                self.timeline.run()
        finally:
            self.lambdas.end_all()
            self.kubernetes.close()
        self.cluster.read_again()
        for what in self.story.unfinished():
            self.oracle.broken("converges", what)
        for what in self.story.misinformed():
            self.oracle.broken("list", what)
        items = self.sandbox.client("dynamodb").scan(TableName=self.table.name)["Items"]
        self.oracle.close(items, *self.post.leftovers())

    def _tick(self, minute):
        calm_for = minute - self.story.stormy_minutes
        self.plan.stopped = calm_for >= 0
        is_busy = self.lambdas.running or self.story.unfinished() or self.story.misinformed()
        finished = minute >= self.story.least_minutes and not is_busy
        if finished or calm_for > CALM_MINUTES + self.story.waiting_minutes:
            # What is still on its way arrives all the same, and must undo nothing.
            self.plan.stopped = self.over = True
            return
        step = 1 if calm_for < 0 else 2  # a cycle that waits for a slot to run out shows nothing new
        self.timeline.after(step * MINUTE, partial(self._tick, minute + step))
        fire = partial(self.lambdas.invoke, self.story.cycle, self.story.tick_event())
        fault = self.plan.fault_for(Call(f"{self.story.cycle} tick", TICK))
        self.timeline.note(f"tick {minute}" + (f"  <-- {fault}" if fault else ""))
        if fault in (None, "twice"):
            self.timeline.after(0, fire)
        if fault in ("twice", "late"):
            self.timeline.after(self.plan.pick(self.random, SECOND_FIRINGS), fire)

    def _crashed(self, invocation):
        self.oracle.broken("no-crash", f"{invocation.function} raised {invocation.error!r}")
