"""What the reaper remembers between invocations, of each policy and of each workload."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.room_reports import Report
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import OwnerState, PolicyState, ReaperState, RoomKey, UnreadState
from podsteward.store import keys
from podsteward.store.control import PauseRepository
from podsteward.store.heartbeats import HeartbeatRepository
from podsteward.store.notices import NoticeRepository
from podsteward.store.records import Records, Stored

OWNER_KEPT_FOR = timedelta(days=7)  # after its last write
PolicyEdit = Callable[[PolicyState], PolicyState]


class ReaperStateRepository:
    def __init__(self, table: Table) -> None:
        self._policies = Records(table, keys.POLICY_STATES, PolicyState)
        self._owners = Records(table, keys.OWNERS, OwnerState)
        self._heartbeats = HeartbeatRepository(table)
        self._pause = PauseRepository(table)
        self.notices = NoticeRepository(table)

    def load(self, policies: Sequence[Policy], now: datetime) -> ReaperState:
        """Without workloads and rooms. A plan says which of those it needs, and `extend` reads them."""
        states = self.of_policies({policy.name: policy.uid for policy in policies})
        return ReaperState(policies=states, pauses=self._pause.all(now), live=True)

    def with_notices(self, state: ReaperState, policies: Iterable[Policy]) -> ReaperState:
        notices = {policy.name: self.notices.all(policy) for policy in policies if policy.guards.notice}
        return dataclasses.replace(state, notices=notices)

    def of_policies(self, uids: Mapping[str, str]) -> dict[str, PolicyState]:
        """The policies are given by name and UID."""
        return {name: _state_of(uids[name], one.value) for name, one in self._policies.all().items() if name in uids}

    def extend(self, state: ReaperState, unread: Sequence[UnreadState]) -> ReaperState:
        workloads = sorted({workload for one in unread for workload in one.workloads})
        found = {workload: stored.value for workload, stored in self.owners(workloads).items()}
        owners = {**state.owners, **dict.fromkeys(workloads, OwnerState()), **found}
        reports = {**state.reports, **self.reports(room for one in unread for room in one.rooms)}
        return dataclasses.replace(state, owners=owners, reports=reports)

    def reports(self, rooms: Iterable[RoomKey]) -> dict[RoomKey, Report | None]:
        """Each room's last report, or None if it has not pinged."""
        unknown = dict.fromkeys(sorted(rooms))
        return unknown | self._heartbeats.last_reports(unknown)

    def has_policy(self, name: str) -> bool:
        return self._policies.get(name) is not None

    def change_policy(self, name: str, uid: str, edit: PolicyEdit, *, take_over: bool = False) -> None:
        """Only `take_over` replaces another policy's state, so a late write for a deleted policy changes nothing."""

        def change(state: PolicyState | None) -> PolicyState:
            if state and _belongs_to_another(state, uid) and not take_over:
                return state
            return edit(_state_of(uid, state or PolicyState()))

        self._policies.change(name, change)

    def owners(self, workloads: Iterable[str]) -> dict[str, Stored[OwnerState]]:
        return self._owners.get_all(workloads)

    def all_owners(self) -> dict[str, Stored[OwnerState]]:
        return self._owners.all()

    def change_owner(self, workload: str, edit: Callable[[OwnerState], OwnerState], now: datetime) -> None:
        self._owners.change(workload, lambda state: edit(state or OwnerState()), now + OWNER_KEPT_FOR)

    def swap_owner(
        self, workload: str, seen: Stored[OwnerState] | None, state: OwnerState, now: datetime
    ) -> Stored[OwnerState] | None:
        """None if another writer has changed it since it was `seen`."""
        return self._owners.swap(workload, seen, state, now + OWNER_KEPT_FOR)


def _belongs_to_another(state: PolicyState, uid: str) -> bool:
    return bool(state.uid and uid) and state.uid != uid


def _state_of(uid: str, state: PolicyState) -> PolicyState:
    """A deleted policy's state is dropped. If only one has a UID, what holds pods is kept, and the waiver is not."""
    if _belongs_to_another(state, uid):
        return PolicyState(uid=uid)
    return replace(state, uid=uid, mass_match_accepted=state.mass_match_accepted and state.uid == uid)
