"""The notices that stand: for each policy, the pods that it has announced."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import Notice
from podsteward.store import keys
from podsteward.store.records import Records

KEPT_FOR = timedelta(days=400)  # after its end, so that even a yearly schedule finds it; most are withdrawn long before


class NoticeRepository:
    """A notice belongs to one version of one policy, since another may have other reasons or another period."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self, policy: Policy) -> dict[str, Notice]:
        """By the pod's UID."""
        return {uid: stored.value for uid, stored in self._records(policy).all().items()}

    def of_pods(self, policy: Policy, uids: Iterable[str]) -> dict[str, Notice]:
        return {uid: stored.value for uid, stored in self._records(policy).get_all(uids).items()}

    def add(self, policy: Policy, uids: Iterable[str], written_at: datetime) -> None:
        assert policy.guards.notice
        notices = dict.fromkeys(uids, Notice(written_at))
        self._records(policy).put_all(notices, written_at + policy.guards.notice + KEPT_FOR)

    def withdraw(self, policy: Policy, uids: Iterable[str]) -> None:
        self._records(policy).delete_all(uids)

    def _records(self, policy: Policy) -> Records[Notice]:
        return Records(self._table, keys.notices(policy.name, policy.uid, policy.revision), Notice)
