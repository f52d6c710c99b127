"""A policy in a dry run, beside a live one that is paused for a while."""

from datetime import timedelta

from podsteward.admin.history import HistoryFilter, dry_run_report
from podsteward.store.control import PauseRepository
from tests.faults.cluster import label
from tests.faults.reaper_stories import CRASHING, CappedStory

PAUSED_SECONDS = 100
TRIED = ["tried-0", "tried-1"]


class DryRun(CappedStory):
    """The dry run's pods must stay and be on its record, once each. The others may go when the pause has ended."""

    name = "dry-run"
    stormy_minutes = 4

    def pods(self):
        return [(self.pod(f"{app}-{n}", app), "crash-loop", 0) for app in ("tried", "live") for n in range(2)]

    def begin(self):
        self.store("tried", {"app": "tried"}, CRASHING, dryRun=True, guards={"caps": {"perCycle": 1}})
        self.store("live", {"app": "live"}, CRASHING)
        PauseRepository(self.run.table).pause(
            self.timeline.now(), policy="live", span=timedelta(seconds=PAUSED_SECONDS)
        )

    def may_go(self, pod):
        return label(pod, "app") == "live"

    def was_flagged(self, write):
        return self.may_go(write.pod) and self.timeline.seconds >= PAUSED_SECONDS

    def cap(self, pod):
        return "the cycle", 2

    def unfinished(self):
        report = dry_run_report(self.run.table, HistoryFilter(timedelta(days=1)), self.timeline.now())
        recorded = sorted(pod["name"] for policy in report["policies"] for pod in policy["pods"])
        return super().unfinished() + ([] if recorded == TRIED else [f"the dry run's record has {recorded}"])
