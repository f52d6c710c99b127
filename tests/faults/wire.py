"""What all outside calls share: they take time, they may meet a fault, and a dead function makes none."""

from podsteward.clients.deadline import WRAP_UP_SECONDS

STALLS = (1, 3, 12, 45, 65, 100)  # seconds
LASTING = ("401", "429", "500", "503", "throttle", "hang", "reply-lost", "cut-short")
RETRIES = 3


class Wire:
    def __init__(self, run):
        self.run = run
        self._lasting = {}

    def carry(self, call, request, send):
        """`request` tells a retry from another call. `send(fault)` makes the call, or breaks it."""
        run, invocation = self.run, self.run.lambdas.current
        invocation.wait(run.random.uniform(0.01, 0.06))
        fault = self._fault_for(call, (invocation, request))
        invocation.faulted |= bool(fault)
        name = f"{invocation.aws_request_id} {call.site.partition(' ')[2]}"
        run.timeline.note(name + (f"  <-- {fault}" if fault else ""))
        stall = run.plan.pick(run.random, STALLS) if fault in ("stall-before", "stall-after") else 0
        if fault == "die-before":
            invocation.die()
        elif fault == "stall-before":
            invocation.wait(stall)
        elif fault == "short-of-time":
            left = run.random.choice((WRAP_UP_SECONDS - 1, 4, 0))
            invocation.wait(max(0, invocation.deadline - run.timeline.seconds - left))
        reply = send(fault)
        if fault == "die-after":
            invocation.die()
        elif fault == "stall-after":
            invocation.wait(stall)
        return reply

    def _fault_for(self, call, key):
        """Half of the faults that a client retries last through its retries."""
        if self._lasting.get(key):
            return self._lasting[key].pop()
        fault = self.run.plan.fault_for(call)
        if fault in LASTING and self.run.plan.pick(self.run.random, (False, True)):
            self._lasting[key] = [fault] * RETRIES
        return fault
