"""A ReaperPolicy's moves on the real kube-scheduler. `make bench ARGS=moves` runs 50 such clusters."""

from bench import closed_loop
from bench.layouts import seeded_layout


def test_seeded_clusters_come_to_rest_with_no_pod_pending(sandbox):
    closed_loop.apply(sandbox, closed_loop.POLICIES["ReaperPolicy"])

    results = [closed_loop.run(sandbox, seeded_layout(seed)) for seed in (2, 4, 8, 12)]

    found = closed_loop.total(results)
    assert (found.at_rest, found.pending) == (len(results), 0)
    assert found.wasted <= found.evictions / 10  # kube-scheduler breaks ties at random
    assert found.faults_left < found.faults_before / 2
