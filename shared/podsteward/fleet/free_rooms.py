"""A scheduler's free rooms, best first, from as few pages of pods as that takes.

A small fleet fits on the first page, and is sorted whole. A large one is read tier by tier: for each selector, the
preferred version first. A tier is read until it has given enough rooms that no unread one can beat, or to its end.
So the order is that of the whole fleet, except that chance chooses only among the rooms that were read.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count, islice
from random import Random

from podsteward.fleet.rooms import RoomPods
from podsteward.model import room_labels
from podsteward.model.pod import Pod
from podsteward.rules.rooms.allocation import (
    Candidate,
    Ranking,
    RoomRequest,
    Tier,
    best_first,
    free_versions,
    goes_to_canary,
    is_spare,
)
from podsteward.rules.rooms.scheduler import Scheduler
from podsteward.rules.rooms.state import FleetStatus

FIRST_PAGE_SIZE = 100
LARGEST_PAGE_SIZE = 500
MAX_LISTS = 5  # before 1.34, the API server reads every pod for a list that finds few
FEWEST_CHOICES = 5
CHOICES_PER_LOSS = 200  # a lost race shows that others want the same rooms, so the next choice is among more


@dataclass
class _Listing:
    """One consistent list, as far as it has been read."""

    pages: list[Sequence[Pod]] = field(default_factory=list)
    ranked: dict[int, list[Candidate]] = field(default_factory=dict)  # by page
    next_page: str = ""

    @property
    def is_complete(self) -> bool:
        return bool(self.pages) and not self.next_page

    @property
    def size(self) -> int:
        return sum(map(len, self.pages))


class FreeRooms:
    """It keeps the pages that it has read, so a search makes a new one when it needs newer pods."""

    def __init__(
        self,
        rooms: RoomPods,
        scheduler: Scheduler,
        request: RoomRequest,
        now: datetime,
        check_time: Callable[[], None],
        random: Random,
    ) -> None:
        self._rooms, self._scheduler, self._request, self._now = rooms, scheduler, request, now
        self._check_time, self._random = check_time, random
        self._whole = _Listing()
        self._listings = {"": self._whole}  # by the labels that narrow them
        self._first_page = next(self._pages(""))

    @property
    def is_complete(self) -> bool:
        return self._whole.is_complete

    @property
    def pods_read(self) -> int:
        return sum(listing.size for listing in self._listings.values())

    def best_first(self, losses: int, last_status: Callable[[], FleetStatus | None]) -> Iterator[Pod]:
        """Every room that looks free and matches. `losses` counts the request's lost races."""
        scheduler = self._scheduler
        emptiest = status.emptiest_nodes if scheduler.packed and (status := last_status()) else ()
        ranking = Ranking(scheduler, self._now, self._request, self._goes_to_canary(last_status), losses, emptiest)
        if self.is_complete:
            yield from best_first(ranking.candidates(self._first_page), self._random)
            return
        given = set[tuple[str, str]]()
        for tier in ranking.tiers(self._versions(last_status())):
            yield from self._of_tier(ranking, tier, FEWEST_CHOICES + losses * CHOICES_PER_LOSS, given)

    def count_spare(self, up_to: int, without: Collection[str]) -> int:
        """The rooms read so far that are empty and no canary's, whatever the selectors say. `without` are UIDs."""
        pods = (pod for page in self._whole.pages for pod in page if pod.uid not in without)
        return sum(1 for _ in islice((pod for pod in pods if is_spare(self._scheduler, pod, self._now)), up_to))

    def _versions(self, status: FleetStatus | None) -> set[str]:
        """Those that have rooms, or may have got some since the last cycle."""
        listed = (pod.labels.get(room_labels.VERSION, "") for pod in self._first_page)
        return {*listed, *(status.rooms if status else ()), self._scheduler.version, self._scheduler.fleet_version}

    def _goes_to_canary(self, last_status: Callable[[], FleetStatus | None]) -> bool:
        """A canary's few rooms may all be on later pages, so a large fleet goes by the last cycle's counts."""
        if not self._scheduler.stable_version:
            return False
        status = None if self.is_complete else last_status()
        counted = status.versions_of("ready", *(["active"] if self._request.backfill else [])) if status else []
        free = counted or free_versions(self._scheduler, self._first_page, self._now, self._request)
        return goes_to_canary(self._scheduler, free, self._random)

    def _of_tier(self, ranking: Ranking, tier: Tier, choices: int, given: set[tuple[str, str]]) -> Iterator[Pod]:
        unbeatable, others = list[Candidate](), list[Candidate]()
        for page in self._ranked_pages(ranking, tier.labels):
            for one in page:
                if one.rank < tier.end and (key := (one.pod.uid, one.pod.metadata.resource_version)) not in given:
                    given.add(key)
                    (unbeatable if one.rank <= tier.best else others).append(one)
            if len(unbeatable) >= choices:
                yield from best_first(unbeatable, self._random)
                unbeatable = []
        yield from best_first(unbeatable + others, self._random)

    def _ranked_pages(self, ranking: Ranking, labels: str) -> Iterator[list[Candidate]]:
        """The first page of all comes first. It is already here, and often has enough."""
        if self.is_complete or (labels not in self._listings and len(self._listings) >= MAX_LISTS):
            labels = ""
        for narrowed, most in ("", 1), (labels, None):
            for number, pods in enumerate(islice(self._pages(narrowed), most)):
                ranked = self._listings[narrowed].ranked
                if number not in ranked:
                    ranked[number] = ranking.candidates(pods)
                yield ranked[number]

    def _pages(self, labels: str) -> Iterator[Sequence[Pod]]:
        """The further a list is read, the larger its pages get."""
        listing = self._listings.setdefault(labels, _Listing())
        for number in count():
            if number == len(listing.pages):
                if listing.is_complete:
                    return
                self._check_time()
                limit = min(max(FIRST_PAGE_SIZE, listing.size), LARGEST_PAGE_SIZE)
                pods, listing.next_page = self._rooms.page_of_free(
                    self._scheduler, labels, limit, listing.next_page, backfill=self._request.backfill
                )
                listing.pages.append(pods)
            yield listing.pages[number]
