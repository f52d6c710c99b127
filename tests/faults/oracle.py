"""Judges a run by what reached the API server and the queues. It uses none of podsteward's decision code."""

import json
from collections import defaultdict
from dataclasses import dataclass

MAY_HAVE = "unconfirmed"


@dataclass(frozen=True)
class Write:
    """A pod that was made or removed."""

    result: str  # in the history's words
    name: str
    operation: dict
    cycle: object  # the invocation that planned it
    pods: dict  # the namespace just before

    @property
    def pod(self):
        return self.pods[self.name]


class Oracle:
    def __init__(self, run):
        self.violations = []
        self.writes = []
        self.denials = []  # (pod name, invocation), for each request that a webhook denied
        self._run = run
        self._cycles = {}  # by operation id
        self._by_lease = defaultdict(list)

    def broken(self, invariant, how):
        self.violations.append((invariant, how))
        self._run.timeline.note(f"!!! {invariant}: {how}")

    def enqueued(self, operation, cycle):
        """False if it has been sent before."""
        if operation["id"] in self._cycles:
            return False
        self._cycles[operation["id"]] = cycle
        self._by_lease[operation["slot"]].append(operation)
        return True

    def saw(self, verb, name, pods, invocation, late):
        if verb == "patch":
            return
        if not (operation := invocation.operation):
            self.broken("allowed", f"{invocation.function} did {verb} {name} without an operation")
            return
        result = "created" if verb == "create" else "removed"
        write = Write(result, name, operation, self._cycles[operation["id"]], pods)
        if verb != "create" and name not in [target["name"] for target in operation["targets"]]:
            self.broken("allowed", f"{name} was removed, and is not in the operation")
        # A cycle may send its message late, so it is the plans' order that counts.
        newest = max(self._by_lease[operation["slot"]], key=lambda other: other["createdAt"][:19])
        if newest["createdAt"][:19] > operation["createdAt"][:19] and not late:
            self.broken("lease", f"{name} was {result} by {operation['id']}, after its lease went to {newest['id']}")
        self.writes.append(write)
        self._run.story.judge(write)

    def denied(self, name, invocation):
        self.denials.append((name, invocation))

    def failed(self, invocation):
        """An executor has given its message back, which is a step towards the dead-letter queue."""
        if invocation.operation and not invocation.faulted:
            self.broken("dead-letter", f"{invocation.aws_request_id} failed a good message, though it met no fault")

    def close(self, items, queued, dead_letters):
        """`items` are the table's."""
        outcomes = [json.loads(item["body"]["S"]) for item in items if item["pk"]["S"] == "history"]
        told = {(outcome["operation"], outcome["name"]): outcome["result"] for outcome in outcomes}
        done = {(write.operation["id"], write.name): write.result for write in self.writes}
        for key, result in done.items():
            if told.get(key) not in (result, MAY_HAVE):
                self.broken("history", f"{key[1]} was {result} by {key[0]}, and the history says {told.get(key)}")
        for key, result in told.items():
            if result in ("created", "removed") and done.get(key) != result:
                self.broken("history", f"it says that {key[1]} was {result} by {key[0]}, which never happened")
            if result == MAY_HAVE and not self._run.plan.injected:
                self.broken("history", f"{key[1]} is unconfirmed, though nothing failed")
        for name, invocation in self.denials:
            result = told.get((invocation.operation["id"], name))
            if result != "refused" and not (invocation.faulted and result in (MAY_HAVE, "skipped")):
                self.broken("history", f"a webhook denied the removal of {name}, and the history says {result}")
        if queued:
            self.broken("converges", f"{queued} messages are still queued")
        for body in set(self._run.post.garbled) - set(dead_letters):
            self.broken("dead-letter", f"the malformed message {body:.60} is not in the dead-letter queue")
