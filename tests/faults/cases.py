"""The runs that can be asked for by name: a seed, or one fault at one call."""

import shlex
from dataclasses import dataclass
from itertools import count, islice

from tests.faults.canary_story import Canary
from tests.faults.dry_run_story import DryRun
from tests.faults.match_story import Backfill, Matches
from tests.faults.notice_story import Announced
from tests.faults.odd_story import Odd
from tests.faults.plans import AtRandom, Scripted
from tests.faults.reaper_stories import Budget, Crashes, Guard, Litter, Outage, Recovery, Warm, Webhook
from tests.faults.relabel_stories import OldRooms, Relabel
from tests.faults.room_stories import Autoscale, Grow, Roll, Shrink
from tests.faults.spike_story import Spike
from tests.faults.strategy_story import Loaded, Rebalance

# A seed's remainder is an index into this, so another story changes what each seed plays.
_IN_ORDER = (
    *(Litter, Crashes, Warm, Outage, Guard, Budget, Grow, Roll, Shrink, Matches),
    *(Autoscale, Rebalance, Webhook, Odd, Recovery, Relabel, OldRooms, Announced, Loaded, DryRun),
    *(Backfill, Spike, Canary),
)
STORIES = {story.name: story for story in _IN_ORDER}


@dataclass(frozen=True)
class Seed:
    number: int

    @property
    def story(self):
        return _IN_ORDER[self.number % len(_IN_ORDER)]

    def play(self, rig):
        return rig.play(self.story, AtRandom(self.number), self.number)

    def __str__(self):
        return f"--seed {self.number}"


@dataclass(frozen=True)
class Single:
    story: str
    site: str
    occurrence: int
    fault: str

    def play(self, rig):
        run = rig.play(STORIES[self.story], Scripted({(self.site, self.occurrence): self.fault}), 0)
        assert run.plan.injected == {self.fault: 1}, f"{self} never met its call"
        return run

    def __str__(self):
        return "--single " + shlex.join([self.story, self.site, str(self.occurrence), self.fault])


def seeds_of(stories, how_many, first=0):
    """The first seeds that play one of these stories."""
    return list(islice((seed for seed in map(Seed, count(first)) if seed.story.name in stories), how_many))


def calls_of(rig, story):
    """(call, occurrence) for each outside call of the story, when nothing fails."""
    return rig.without_faults(STORIES[story]).plan.calls


def sweep(rig, story):
    """Each fault at each call."""
    return [Single(story, call.site, nth, fault) for call, nth in calls_of(rig, story) for fault in call.faults]


def failure(case, run):
    """Empty if the run kept every invariant."""
    if not run.oracle.violations:
        return ""
    broken = "".join(f"\n  {invariant}: {how}" for invariant, how in run.oracle.violations[:5])
    return f"{case} ({run.story.name}) broke:{broken}\n  replay it with: make soak ARGS={shlex.quote(str(case))}"
