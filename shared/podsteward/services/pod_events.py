"""The Kubernetes Event that tells a pod's owners what podsteward did to it, and why."""

from hashlib import sha256

from podsteward.adapters.transport import Refusal
from podsteward.model.errors import Fault
from podsteward.model.kinds import EVENTS
from podsteward.model.operation import Outcome, Result
from podsteward.model.text import clip
from podsteward.services.logs import log
from podsteward.services.stack import Invocation

NOTE_BYTES = 1024


def leave_event(invocation: Invocation, outcome: Outcome) -> None:
    """Never fails: the history is the record, and an Event is a courtesy."""
    why = "; ".join(filter(None, [outcome.detail, *(reason.message for reason in outcome.reasons)]))
    # The same name on a second delivery keeps it to one Event.
    suffix = sha256(f"{outcome.operation}/{outcome.name}/{outcome.result}".encode()).hexdigest()[:16]
    event = {
        "metadata": {"name": f"{outcome.name[:200].rstrip('.-')}.{suffix}"},
        "eventTime": outcome.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": "Warning" if outcome.result in (Result.REFUSED, Result.FINALIZER) else "Normal",
        "reason": f"Podsteward{outcome.result.title()}",
        "action": outcome.result.title(),
        "note": clip(f"{outcome.slot}, cycle {outcome.cycle}: {why}", NOTE_BYTES),
        "reportingController": "podsteward.io/executor",
        "reportingInstance": invocation.stack.settings.name[:128],
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": outcome.namespace,
            "name": outcome.name,
            "uid": outcome.uid,
        },
    }
    try:
        invocation.kubernetes.create(EVENTS, outcome.namespace, event)
    except Fault as fault:
        if not (isinstance(fault, Refusal) and fault.status == 409):
            log.warning("no Event was left", pod=outcome.name, namespace=outcome.namespace, error=str(fault))
