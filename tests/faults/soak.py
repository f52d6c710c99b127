"""One process's share of a soak. The harness patches modules, so a process plays one run at a time."""

import gc
import time
import traceback
from collections import Counter

from podsteward.sandbox import Sandbox
from tests.faults.cases import STORIES, Seed, Single, failure, seeds_of, sweep
from tests.faults.rig import PARAMETERS, Rig

PROGRESS_EVERY = 50


def cases_for(arguments, rig):
    if arguments.single:
        story, site, nth, fault = arguments.single
        return [Single(story, site, int(nth), fault)]
    if arguments.sweep is not None:
        return [case for story in arguments.sweep or STORIES for case in sweep(rig, story)]
    if arguments.seed:
        return [Seed(number) for number in arguments.seed]
    return seeds_of(arguments.stories, arguments.seeds, arguments.first)


def play_share(arguments, job):
    """Gives the totals, and the number of each fault."""
    with Sandbox(PARAMETERS, controllers=False) as sandbox:
        rig, started = Rig(sandbox), time.monotonic()
        cases = cases_for(arguments, rig)[job :: arguments.jobs]
        totals, faults = Counter(cases=len(cases)), Counter()
        gc.freeze()  # moto and botocore are large, and each collection would walk them
        for case in cases:
            try:
                run = case.play(rig)
            except KeyboardInterrupt:
                break
            except Exception:
                totals.update(runs=1, failed=1)
                print(f"{case} stopped the harness:\n{traceback.format_exc()}", flush=True)
                continue
            if arguments.seed or arguments.single:
                print("\n".join(run.timeline.trace), flush=True)
            if report := failure(case, run):
                print(report, flush=True)
            faults += run.plan.injected
            totals.update([write.result for write in run.oracle.writes], runs=1, failed=int(bool(report)))
            if totals["runs"] % PROGRESS_EVERY == 0:
                seconds = time.monotonic() - started
                print(f"job {job + 1}: {totals['runs']} of {len(cases)} runs, {seconds:.0f} s", flush=True)
    return totals, faults
