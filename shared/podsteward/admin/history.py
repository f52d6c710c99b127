"""Asking a stack what it removed, and what its dry runs would have removed."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.durations import show_time
from podsteward.model.meta import Json
from podsteward.model.operation import Outcome, Result
from podsteward.store import keys
from podsteward.store.dry_runs import DryRunRepository, FlaggedPod, FlaggedPods
from podsteward.store.history import KEPT_FOR, HistoryRepository

WOULD_REMOVE, HELD = "would-remove", "held"


@dataclass(frozen=True)
class HistoryFilter:
    since: timedelta
    namespace: str | None = None
    pod: str | None = None
    owner: str | None = None  # NAMESPACE/KIND/NAME; its namespace is in `namespace` too
    policy: str | None = None
    scheduler: str | None = None

    def admits_owner(self, owner: str | None) -> bool:
        return not self.owner or self.owner.lower() == (owner or "").lower()


@dataclass
class Outcomes:
    found: list[Outcome]  # newest first
    has_more: bool = False
    without_owner: int = 0  # passed over, since their owner is not on record


def find_outcomes(
    table: Table, asked: HistoryFilter, results: Collection[Result], limit: int, now: datetime
) -> Outcomes:
    lease = keys.policy_lease(asked.policy) if asked.policy else asked.scheduler and keys.fleet_lease(asked.scheduler)
    answer = Outcomes([])
    for outcome in HistoryRepository(table).search(
        now, asked.since, namespace=asked.namespace, pod=asked.pod, slot=lease
    ):
        if outcome.result not in results:
            continue
        if not asked.admits_owner(outcome.owner):
            answer.without_owner += outcome.owner is None and outcome.lease == keys.policy_lease(outcome.source)
        elif len(answer.found) == limit:
            answer.has_more = True
            break
        else:
            answer.found.append(outcome)
    return answer


def dry_run_report(table: Table, asked: HistoryFilter, now: datetime) -> Json:
    """Each policy's pods, once each. The record is kept by day, so the report starts at a midnight in UTC."""
    start = (now - min(asked.since, KEPT_FOR)).replace(hour=0, minute=0, second=0, microsecond=0)
    entries, indexes = DryRunRepository(table).since(start.date())
    by_policy: dict[str, dict[str, Json]] = defaultdict(dict)
    for entry in sorted((one for one in entries if asked.policy in (None, one.policy)), key=lambda one: one.time):
        for pod in entry.pods:
            is_asked = asked.namespace in (None, pod.namespace) and asked.pod in (None, pod.name)
            if is_asked and asked.admits_owner(pod.owner):
                _note(by_policy[entry.policy], pod, entry)
    omitted = Counter[str]()
    for index in indexes:
        if index.omitted and asked.policy in (None, index.policy):
            omitted[index.policy] = max(omitted[index.policy], index.omitted)
    policies = [_policy(name, by_policy[name].values(), omitted[name]) for name in sorted({*by_policy, *omitted})]
    return {"dryRun": True, "since": show_time(start), "policies": policies}


def _note(pods: dict[str, Json], pod: FlaggedPod, entry: FlaggedPods) -> None:
    """A later sighting takes the place of an earlier one, but a pod that would have gone stays so."""
    earlier = pods.get(pod.uid, {})
    if not (pod.held_by and earlier.get("verdict") == WOULD_REMOVE):
        pods[pod.uid] = {
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
            "owner": pod.owner,
            "verdict": HELD if pod.held_by else WOULD_REMOVE,
            "heldBy": list(pod.held_by),
            "reasons": msgspec.to_builtins(pod.reasons),
            "firstSeen": earlier.get("firstSeen", show_time(entry.time)),
            "policyVersion": entry.revision,
        }


def _policy(name: str, pods: Collection[Json], omitted: int) -> Json:
    groups: dict[tuple[str, tuple[str, ...]], list[Json]] = defaultdict(list)
    for pod in pods:
        groups[pod["namespace"], tuple(dict.fromkeys(reason["code"] for reason in pod["reasons"]))].append(pod)
    return {
        "name": name,
        **_totals(pods),
        "omitted": omitted,
        "groups": [
            {"namespace": key[0], "reasons": list(key[1]), **_totals(own)} for key, own in sorted(groups.items())
        ],
        "pods": sorted(pods, key=lambda pod: (bool(pod["heldBy"]), pod["namespace"], pod["name"])),
    }


def _totals(pods: Collection[Json]) -> Json:
    held = [pod for pod in pods if pod["heldBy"]]
    guards = sorted({code for pod in held for code in pod["heldBy"]})
    return {"wouldRemove": len(pods) - len(held), "held": len(held), "heldBy": guards}
