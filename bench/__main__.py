"""python -m bench [MEASURE ...]"""

import argparse
from pathlib import Path

from bench import budgets, buffers, closed_loop, cold_start, limit, placement, reaper, release, rooms, strategies
from bench.population import Population
from podsteward.sandbox import Sandbox

MEASURES = {
    "pass": "a reaper pass against plain downloads and the client's models, at 10,000 pods",
    "cold": "a cold cycle against curl, and ten policies against one, at 3,000 and 30,000 pods",
    "warm": "a warm cycle against curl, and memory over many, at 3,000 and 30,000 pods",
    "release": "cold and warm cycles against release f73d691, and warm against cold; builds both layers",
    "expressions": "cold and warm cycles of a policy with rules.when against a built-in rule, at 30,000 pods",
    "limit": "a cycle over 150,000 replayed pods against Lambda's and AWS's limits",
    "health": "a health cycle of 100 schedulers and 10,000 rooms",
    "allocation": "one allocation among 5,000 free rooms, against one among 50",
    "executors": "adding and removing 1,000 rooms against a bare client",
    "start": "each function's cold start; needs `make build`",
    "strategies": "how the descheduler's strategies grow with the cluster",
    "moves": "both kinds of policy on the real kube-scheduler, each cycled until nothing moves",
    "budgets": "a plan over 30,000 flagged pods with 3,000 PDBs, against one with none",
    "buffers": "serviceLevel against the best percentage buffer; needs --traces",
    "placement": "the nodes that a fleet holds after its peak, spread and packed",
}
SIZES = {"pass": [10_000], "cold": [3000, 30_000], "warm": [3000, 30_000], "expressions": [30_000], "limit": [3000]}


def main() -> None:
    options = _options()
    wanted = set(MEASURES if "all" in options.measures else options.measures)
    if steps := [(size, name) for name in SIZES if name in wanted for size in options.pods or SIZES[name]]:
        _measure_the_reaper(sorted(steps), options)
    if "release" in wanted:
        release.main(options.runs, options.pods)
    if "allocation" in wanted:
        rooms.allocation(options.runs)
    if "health" in wanted:
        rooms.health_cycle(options.runs)
    if "executors" in wanted:
        rooms.executors(options.runs)
    if "start" in wanted:
        cold_start.cold_starts(options.runs, options.layer.resolve())
    if "strategies" in wanted:
        strategies.main(runs=options.runs)
    if "moves" in wanted:
        closed_loop.main(options.clusters, options.seed)
    if "budgets" in wanted:
        budgets.main()
    if "buffers" in wanted and options.traces:
        buffers.main(options.traces, options.seed)
    if "placement" in wanted:
        placement.main(options.runs, options.seed)


def _measure_the_reaper(steps: list[tuple[int, str]], options: argparse.Namespace) -> None:
    """One cluster serves all, growing from each size to the next."""
    with Sandbox(reaper.SETTINGS, controllers=False) as sandbox:
        population = Population(sandbox)
        for size, name in steps:
            population.grow_to(size)
            match name:
                case "pass":
                    reaper.one_pass(sandbox, size, options.runs)
                case "cold":
                    reaper.cold_cycles(sandbox, size, options.runs)
                case "warm":
                    reaper.warm_cycles(sandbox, population, options.runs, options.cycles)
                case "expressions":
                    reaper.expressions(sandbox, population, options.runs, options.cycles)
                case "limit":
                    limit.at_the_limit(sandbox, size)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        epilog="measures:\n" + "\n".join(f"  {name:<12}{what}" for name, what in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", default=["pass"], metavar="MEASURE", help="or `all`; default: pass")
    parser.add_argument("--pods", type=_positive, action="append", help="the cluster's size, in place of the usual")
    parser.add_argument("--runs", type=_positive, default=3, help="runs to take the median of; default: 3")
    parser.add_argument("--cycles", type=_positive, default=100, help="warm cycles to watch memory over; default: 100")
    parser.add_argument("--layer", type=Path, default=cold_start.LAYER, help="the built layer's python folder")
    parser.add_argument("--traces", type=Path, help="a folder of time,value CSV files, each over more than 14 days")
    parser.add_argument("--seed", type=int, default=0, help="varies the matches, or the first of the clusters")
    parser.add_argument("--clusters", type=_positive, default=50, help="seeded clusters for moves; default: 50")
    options = parser.parse_args()
    if "buffers" in options.measures and not options.traces:
        parser.error("buffers needs --traces; docs/performance.md says where to get some")
    if unknown := set(options.measures) - {*MEASURES, "all"}:
        parser.error(f"there is no measure {min(unknown)}; choose from {', '.join(MEASURES)} and all")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("write a whole number above 0")
    return int(text)


if __name__ == "__main__":
    main()
