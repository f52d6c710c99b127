"""What PDBs add to a plan that flags every pod, by the shape of their selectors: `python -m bench.budgets`."""

import gc
import time
from collections.abc import Callable

import msgspec

from bench.strategies import NOW, REPLICAS
from podsteward.documents.pod_reaper.policy import load_environment_policy
from podsteward.model.kinds import BUDGETS, PODS, DisruptionBudget
from podsteward.model.pod import Pod
from podsteward.model.snapshot import Snapshot
from podsteward.rules.reaper.plan import plan_reaping
from podsteward.rules.reaper.state import PlanInput

SELECTORS: dict[str, Callable[[str], object]] = {
    "One label": lambda app: {"matchLabels": {"app": app}},
    "That, and a label that all share": lambda app: {"matchLabels": {"acme": "shop", "app": app}},
    "An expression": lambda app: {"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]},
}


def _pod(app: str, replica: int) -> dict[str, object]:
    metadata = {"name": f"{app}-{replica}", "namespace": "shop", "labels": {"acme": "shop", "app": app}}
    return {"metadata": metadata, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


def main(size: int = 30_000, runs: int = 3) -> None:
    """All pods are in one namespace, and each workload has a PDB. The fastest run counts."""
    apps = [f"app-{number}" for number in range(size // REPLICAS)]
    pods = msgspec.convert([_pod(app, replica) for app in apps for replica in range(REPLICAS)], list[Pod])
    policy = load_environment_policy({"POD_STATUS_PHASES": "Running", "EVICT": "true"})
    if not policy:
        raise RuntimeError("the variables make no policy")

    def measure(budgets: list[DisruptionBudget]) -> float:
        gc.collect()
        start = time.process_time()
        plan_reaping([policy], PlanInput(NOW, snapshot=Snapshot({PODS: pods, BUDGETS: budgets})))
        return time.process_time() - start

    baseline = min(measure([]) for _ in range(runs))
    print(f"| {len(apps):,} PDBs that select by | CPU time | Against no PDBs |\n|---|---|---|")
    for shape, selector in SELECTORS.items():
        written = [
            {"metadata": {"name": app, "namespace": "shop"}, "spec": {"selector": selector(app)}} for app in apps
        ]
        seconds = min(measure(msgspec.convert(written, list[DisruptionBudget])) for _ in range(runs))
        print(f"| {shape} | {seconds:.2f} s | {seconds / baseline:.2f} |")


if __name__ == "__main__":
    main()
