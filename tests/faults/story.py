"""What a scenario gives the harness."""

from contextlib import nullcontext


class Story:
    name = ""  # of its namespace too
    cycle = ""  # the function that the schedule invokes
    page_size = 0
    batch_size = 100  # pods that an executor takes at a time
    stormy_minutes = 3
    least_minutes = 2  # it goes on for this long, even if its work is done
    waiting_minutes = 0  # how much longer than other stories it may take to converge
    watches = False
    exact_times = False  # rooms are made and become Ready by the simulated clock, which starts on a whole minute
    variables = {}

    def __init__(self, run):
        self.run, self.random, self.timeline = run, run.random, run.timeline
        self.kube, self.broken = run.sandbox.kube, run.oracle.broken

    @property
    def cluster(self):
        return self.run.cluster

    @classmethod
    def prepare(cls, sandbox):
        """Once for each sandbox."""
        sandbox.namespace(cls.name)

    def pods(self):
        """(manifest, behaviour, age in seconds) for each pod at the start."""
        return []

    def surroundings(self):
        """A context manager for what else the cluster has while the story plays."""
        return nullcontext()

    def begin(self):
        """Store the documents, and schedule what the users will do."""

    def control(self):
        """Do what Kubernetes' controllers would."""

    def tick_event(self):
        return {}

    def stir(self):
        """Change a pod that does not matter. On a quiet cluster a watch waits a real second for its bookmark."""

    def meddle(self, name):
        """Change this pod so that it must stay after all."""

    def change_after_read(self, name):
        """The same, between the executor's first read and its last. It may be a change that no precondition catches."""
        self.meddle(name)

    def saw_event(self, event):
        """A function has written this Kubernetes Event."""

    def saw_bus_event(self, kind, detail):
        """The bus has taken this."""

    def misinformed(self):
        """In words, where a listener's list of rooms differs from the pods."""
        return []

    def saw_message(self, text):
        """The notifier has published this to a topic."""

    def saw_bad_answer(self, invocation):
        """A webhook or Prometheus has failed this invocation."""

    def judge(self, write):
        """Call `broken` if this write should not have happened."""
        raise NotImplementedError

    def unfinished(self):
        """What is still to do, in words; empty once the story has reached its end."""
        raise NotImplementedError
