"""What each controller's last real cycle found, for `podsteward status` and the alarms.

These are stored formats: add only fields that have defaults.
"""

from collections.abc import Callable
from typing import Literal

from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.model.meta import Data, Time
from podsteward.model.operation import Reason
from podsteward.store import keys
from podsteward.store.records import Records

Controller = Literal["reaper", "health"]


class PolicyRun(Data, frozen=True, kw_only=True):
    at: Time
    uid: str = ""  # of the stored policy that ran
    status: str
    dry_run: bool = False
    counts: dict[str, int] = {}  # by verdict
    skipped: str = ""  # why it could not do its work
    tripped: dict[str, int] = {}  # by guard
    alerts: tuple[Reason, ...] = ()  # the first few of those


class Rollout(Data, frozen=True):
    major: int
    old: int  # the fewest old rooms so far
    moved_at: Time  # when that number last fell


class LastCycle(Data, frozen=True):
    at: Time | None = None
    seconds: float = 0
    error: str = ""
    scheduled_at: Time | None = None  # the end of the last scheduled cycle that succeeded
    policies: dict[str, PolicyRun] = {}  # each policy's last run, which may be many cycles ago
    rollouts: dict[str, Rollout] = {}  # by scheduler
    failed: dict[str, str] = {}  # each scheduler that failed, and why

    def runs_of(self, uids: dict[str, str]) -> dict[str, PolicyRun]:
        """The runs of these policies, given by name and UID, without those of deleted policies of the same name."""
        return {name: run for name, run in self.policies.items() if uids.get(name) == run.uid}


class LastCycleRepository:
    def __init__(self, table: Table, controller: Controller) -> None:
        self.controller = controller
        self._records = Records(table, keys.LAST_CYCLES, LastCycle)

    def get(self) -> LastCycle:
        stored = self._records.get(self.controller)
        return stored.value if stored else LastCycle()

    def change(self, edit: Callable[[LastCycle], LastCycle]) -> LastCycle:
        try:
            return self._records.change(self.controller, lambda last: edit(last or LastCycle()))
        except UnknownFormat:  # the next cycles fill it again, so a damaged item is replaced
            self._records.put(self.controller, fresh := edit(LastCycle()))
            return fresh
