"""What the reaper remembers between invocations, of each policy and of each workload."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from podsteward.clients.aws.dynamodb import Table
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.state import OwnerState, PolicyState, ReaperState
from podsteward.store import keys
from podsteward.store.control import PauseRepository
from podsteward.store.records import Records, Stored

OWNER_KEPT_FOR = timedelta(days=7)  # after its last write


class ReaperStateRepository:
    def __init__(self, table: Table) -> None:
        self._policies = Records(table, keys.POLICY_STATES, PolicyState)
        self._owners = Records(table, keys.OWNERS, OwnerState)
        self._pause = PauseRepository(table)

    def load(self, policies: Sequence[Policy]) -> ReaperState:
        """The state of these policies. The state of a deleted policy that had the same name is ignored."""
        owners = self.owners() if any(policy.guards.remember_owners for policy in policies) else {}
        stored, uids = self._policies.all(), {policy.name: policy.uid for policy in policies}
        return ReaperState(
            owners={name: one.value for name, one in owners.items()},
            policies={name: one.value for name, one in stored.items() if one.value.uid == uids.get(name)},
            paused=self._pause.why_paused(),
        )

    def has_policy(self, name: str) -> bool:
        return self._policies.get(name) is not None

    def change_policy(self, name: str, uid: str, edit: Callable[[PolicyState], PolicyState]) -> None:
        self._policies.change(name, lambda state: edit(state if state and state.uid == uid else PolicyState(uid=uid)))

    def owners(self) -> dict[str, Stored[OwnerState]]:
        return self._owners.all()

    def change_owner(self, workload: str, edit: Callable[[OwnerState], OwnerState], now: datetime) -> None:
        self._owners.change(workload, lambda state: edit(state or OwnerState()), now + OWNER_KEPT_FOR)

    def swap_owner(
        self, workload: str, seen: Stored[OwnerState] | None, state: OwnerState, now: datetime
    ) -> Stored[OwnerState] | None:
        """None if another writer has changed it since it was `seen`."""
        return self._owners.swap(workload, seen, state, now + OWNER_KEPT_FOR)
