"""python -m bench [MEASURE ...]"""

import argparse
from importlib import import_module

from bench import reaper
from bench.population import Population
from podsteward.sandbox import Sandbox


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("measure", nargs="?", choices=["pass", "strategies"], default="pass")
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.measure == "strategies":
        import_module("bench.strategies").main()
        return
    with Sandbox(reaper.SETTINGS, controllers=False) as sandbox:
        Population(sandbox).grow_to(arguments.pods)
        reaper.one_pass(sandbox, arguments.pods, arguments.runs)


if __name__ == "__main__":
    main()
