"""The soak: `python -m tests.faults --seeds 1000`. docs/faults.md is the guide."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from podsteward.sandbox import Sandbox
from tests.faults.cases import STORIES, Seed, Single, failure, sweep
from tests.faults.rig import Rig

PROGRESS_EVERY = 50


def read_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description="Run the handlers under faults.")
    parser.add_argument("--seeds", type=int, default=100, metavar="N", help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, metavar="SEED", help="the seed to start from")
    parser.add_argument("--seed", type=int, nargs="+", help="replay these seeds, and print all that happens")
    parser.add_argument("--sweep", nargs="*", choices=STORIES, help="each fault at each call, of these or all stories")
    parser.add_argument("--single", nargs=4, metavar=("STORY", "CALL", "NTH", "FAULT"), help="replay one of a sweep")
    return parser.parse_args()


def cases_for(arguments, rig):
    if arguments.single:
        story, site, nth, fault = arguments.single
        return [Single(story, site, int(nth), fault)]
    if arguments.sweep is not None:
        return [case for story in arguments.sweep or STORIES for case in sweep(rig, story)]
    return [Seed(number) for number in arguments.seed or range(arguments.first, arguments.first + arguments.seeds)]


def main():
    arguments = read_arguments()
    faults, totals = Counter(), Counter(runs=0, failed=0)
    with Sandbox({"DryRun": "false"}, controllers=False) as sandbox:
        rig, started = Rig(sandbox), time.monotonic()
        cases = cases_for(arguments, rig)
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
                print("\n".join(run.timeline.trace))
            if report := failure(case, run):
                print(report, flush=True)
            faults += run.plan.injected
            totals.update([write.result for write in run.oracle.writes], runs=1, failed=int(bool(report)))
            if totals["runs"] % PROGRESS_EVERY == 0:
                print(f"{totals['runs']} of {len(cases)} runs, {time.monotonic() - started:.0f} s", flush=True)
    print(f"{totals['runs']} runs in {time.monotonic() - started:.0f} s; {totals['failed']} failed.")
    print(f"The oracle judged {totals['removed']} removals and {totals['created']} new rooms.")
    print(f"{faults.total()} faults: " + ", ".join(f"{fault} {times}" for fault, times in sorted(faults.items())))
    return int(totals["failed"] > 0 or totals["runs"] < len(cases))


if __name__ == "__main__":
    sys.exit(main())
