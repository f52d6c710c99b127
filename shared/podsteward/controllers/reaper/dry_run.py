"""Recording the pods that policies in a dry run have flagged, for `podsteward history --dry-run`."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b

from podsteward.controllers.reaper.cycle import target_of
from podsteward.model.errors import ExternalError
from podsteward.rules.reaper.decisions import PodDecision, Verdict
from podsteward.rules.reaper.plan import PolicyPlan
from podsteward.runtime import clock
from podsteward.runtime.logging import log
from podsteward.store.dry_runs import DayIndex, DryRunRepository, FlaggedPod
from podsteward.store.records import Stored

# For each policy and day. Held pods count too: nothing goes in a dry run, so the pods behind a cap never get a turn.
MOST_PODS = {Verdict.REMOVE: 2000, Verdict.HELD: 1000}


def record_dry_runs(repository: DryRunRepository, plans: Sequence[PolicyPlan]) -> None:
    """A failure is only logged. The pods are still there, so the next cycle records them."""
    flagging, now = [plan for plan in plans if plan.flagged], clock.now()
    try:
        indexes = repository.indexes((plan.policy.name for plan in flagging), now.date())
        for plan in flagging:
            _record(repository, plan, indexes.get(plan.policy.name), now)
    except ExternalError as error:
        log.warning("the dry run was not recorded", error=str(error))


def _record(repository: DryRunRepository, plan: PolicyPlan, seen: Stored[DayIndex] | None, now: datetime) -> None:
    policy = plan.policy
    before = seen.value if seen else DayIndex(policy=policy.name)
    flagged = {verdict: dict[str, PodDecision]() for verdict in MOST_PODS}
    for decision in plan.decisions.values():
        if (own := flagged.get(decision.verdict)) is not None:  # with other settings, a pod may have other reasons
            own[blake2b(f"{policy.fingerprint}{decision.pod.uid}".encode(), digest_size=5).hexdigest()] = decision

    recorded, pods, omitted, known = dict(before.recorded), list[FlaggedPod](), 0, set[str]()
    for verdict, most in MOST_PODS.items():
        known.update(earlier := recorded.get(verdict, ()))
        new = [key for key in flagged[verdict] if key not in known]
        if taken := new[: max(0, most - len(earlier))]:
            recorded[verdict.value] = (*earlier, *taken)
            pods += (_flagged_pod(flagged[verdict][key]) for key in taken)
        omitted += len(new) - len(taken)
    index = DayIndex(policy=policy.name, recorded=recorded, omitted=max(omitted, before.omitted))
    if index != before:
        repository.add(seen, index, policy.revision, pods, now)


def _flagged_pod(decision: PodDecision) -> FlaggedPod:
    target = target_of(decision)
    holds = decision.deciding.holds if decision.verdict is Verdict.HELD else ()
    return FlaggedPod(
        namespace=target.namespace,
        name=target.name,
        uid=target.uid,
        owner=target.owner or "",
        reasons=target.reasons,
        held_by=tuple(dict.fromkeys(hold.code for hold in holds)),
    )
