"""kube-scheduler's filters and scores, for the replacement of the pod `p` on a1."""

import pytest

from podsteward.model.kinds import ZONE as EKS_ZONE
from podsteward.rules.scheduling.cluster import Cluster
from podsteward.rules.scheduling.filters import Replacement
from podsteward.rules.scheduling.scores import score
from tests.support.descheduler import (
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    avoids,
    host_port,
    likes_zone,
    needs_zone,
    node,
    pod,
    replicas,
    rows,
    spreads,
    taint,
)
from tests.support.pods import ago, snapshot

NODES = node("a1"), node("b1"), node("b2")
LEAVING = {"deletionTimestamp": ago("1s")}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def seeks(*apps, key=ZONE):
    terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}} for app in apps]
    return {"affinity": {"podAffinity": {REQUIRED: terms}}}


def two_constraints(**changes):
    return {"topologySpreadConstraints": [*spreads().popitem()[1], *spreads(**changes).popitem()[1]]}


def replacement(spec, *objects, moves=()):
    """Nodes among the objects take the place of the usual ones of their names."""
    nodes = {one["metadata"]["name"]: one for one in (*NODES, *objects) if one["kind"] == "Node"}
    view = snapshot(pod("p", **spec), *nodes.values(), *(one for one in objects if one["kind"] == "Pod"))
    cluster = Cluster(view)
    for name, to in moves:
        cluster.assume(next(one for one in view.pods if one.name == name), cluster.nodes.by_name[to])
    return Replacement(view.pods[0], cluster)


def on_b1(found):
    return found.unfit_reason(found.cluster.nodes.by_name["b1"])


@pytest.mark.parametrize(
    ("spec", "objects", "why"),
    rows(
        cordoned=({}, [node("b1", unschedulable=True)], "is cordoned"),
        taint=({}, [node("b1", taints=[taint()])], "has the taint dedicated"),
        node_affinity=(needs_zone("a"), [], "does not match zone in (a)"),
        requests=({"cpu": "2"}, [pod("q", "b1", "9")], "has 1 cpu free, and it needs 2"),
        just_enough=({"cpu": "1"}, [pod("q", "b1", "9")], None),
        overfull_in_what_it_does_not_need=({"cpu": "0"}, [pod("q", "b1", "11")], None),
        terminating_pod_keeps_its_room=({"cpu": "2"}, [pod("q", "b1", "9", **LEAVING)], "cpu free"),
        finished_pod_does_not=({"cpu": "2"}, [pod("q", "b1", "9", phase="Succeeded")], None),
        odd_neighbour=({}, [pod("q", "b1", "1e102")], "out of range"),
        port=(host_port(), [pod("q", "b1", **host_port())], "gives the host port 80/TCP to ns/q"),
        other_protocol=(host_port(), [pod("q", "b1", **host_port(protocol="UDP"))], None),
        other_address=(host_port(hostIP="10.0.0.1"), [pod("q", "b1", **host_port(hostIP="10.0.0.2"))], None),
        every_address=(host_port(hostIP="10.0.0.1"), [pod("q", "b1", **host_port(hostIP="0.0.0.0"))], "host port"),
        no_host_port=(host_port(hostPort=0), [pod("q", "b1", **host_port(hostPort=0))], None),
        anti_affinity_in_the_zone=(avoids(key=ZONE), [pod("q", "b2")], "shares zone=b with a pod with app=web"),
        anti_affinity_on_another_node=(avoids(), [pod("q", "b2")], None),
        anti_affinity_elsewhere=(avoids(), [pod("q", "b1", namespace="other")], None),
        anti_affinity_everywhere=(avoids(namespaceSelector={}), [pod("q", "b1", namespace="other")], "anti-affinity"),
        unknown_namespace_labels=(
            avoids(namespaceSelector={"matchLabels": {"team": "x"}}),
            [pod("q", "b1", namespace="other")],
            "anti-affinity",
        ),
        namespace_by_name=(
            avoids(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "third"}}),
            [pod("q", "b1", namespace="other")],
            None,
        ),
        anothers_anti_affinity=({}, [pod("q", "b2", owner="db", **avoids(key=ZONE))], "ns/q, whose anti-affinity"),
        affinity=(seeks("db"), [pod("q", "a1", owner="db")], "shares no zone with a pod with app=db"),
        affinity_met=(seeks("db"), [pod("q", "b2", owner="db")], None),
        one_pod_must_meet_all_terms=(
            seeks("db", "mq"),
            [pod("q", "b1", owner="db"), pod("r", "b1", owner="mq")],
            "pod affinity",
        ),
        first_of_its_group=(seeks("web"), [], None),
        second_of_its_group=(seeks("web"), [pod("q", "a1")], "pod affinity"),
        skew=(spreads(), [pod("q", "b2")], "would leave a skew of 2 over zone"),
        within_skew=(spreads(), [pod("q", "b2"), pod("r", "a1")], None),
        soft=(spreads(whenUnsatisfiable="ScheduleAnyway"), [pod("q", "b2")], None),
        terminating_pod_is_not_counted=(spreads(), [pod("q", "b2", **LEAVING)], None),
        min_domains=(spreads(minDomains=3), [pod("q", "b2"), pod("r", "a1")], "skew of 2"),
        tainted_zone_counts=(spreads(), [pod("q", "b2"), pod("r", "a1"), node("c1", taints=[taint()])], "skew of 2"),
        unless_taints_are_honoured=(
            spreads(nodeTaintsPolicy="Honor"),
            [pod("q", "b2"), pod("r", "a1"), node("c1", taints=[taint()])],
            None,
        ),
        other_template=(
            spreads(matchLabelKeys=["pod-template-hash"]),
            [pod("q", "b2", labels={"pod-template-hash": "new"})],
            None,
        ),
        empty_selector_counts_none=(spreads(labelSelector={}), [pod("q", "b2")], None),
        no_such_label=(spreads("rack"), [], "has no label rack"),
        node_without_every_key_is_no_domain=(
            two_constraints(key="rack", maxSkew=9),
            [pod("q", "b1"), node("b1", labels={"rack": "1"})],
            None,
        ),
        volume=(CLAIM, [node("a1", labels={EKS_ZONE: "a"}), node("b1", labels={EKS_ZONE: "b"})], "is outside a"),
        volume_in_the_zone=(CLAIM, [node("a1", labels={EKS_ZONE: "a"}), node("b1", labels={EKS_ZONE: "a"})], None),
    ),
)
def test_filters(spec, objects, why):
    found = on_b1(replacement(spec, *objects))
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("spec", "earlier", "why"),
    rows(
        requests=({"cpu": "6"}, {"cpu": "6"}, "has 4 cpu free, and it needs 6, after 1 earlier move"),
        port=(host_port(), host_port(), "host port"),
        its_anti_affinity=(avoids("db"), {"owner": "db"}, "against its anti-affinity"),
        the_earlier_ones=({}, {"owner": "db", **avoids()}, "whose anti-affinity"),
        spread=(spreads(), {}, "skew of 2"),
    ),
)
def test_an_earlier_move_counts_until_its_trial_ends(spec, earlier, why):
    found = replacement(spec, pod("q", "a1", **earlier))
    cluster, other = found.cluster, found.cluster.allocations.by_node["a1"][1]
    with cluster.trial():
        cluster.assume(other, cluster.nodes.by_name["b1"])
        assert why in on_b1(Replacement(found.pod, cluster))
    assert on_b1(Replacement(found.pod, cluster)) is None


def test_a_pod_that_moves_away_frees_no_room_before_it_has_terminated():
    assert "cpu free" in on_b1(replacement({"cpu": "2"}, pod("q", "b1", "9"), moves=[("q", "b2")]))


def prefers_apart():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 5, "podAffinityTerm": term}]}}}


BUSY_B = pod("x", "b1", "5", owner="x"), pod("y", "b2", "6", owner="y")


@pytest.mark.parametrize(
    ("spec", "objects", "best"),
    rows(
        emptiest_is_its_own=({"cpu": "1"}, BUSY_B, "a1"),
        away_from_its_replicas=({"cpu": "1"}, [*BUSY_B, *replicas("a1", 2)], "b1"),
        unless_it_has_its_own_constraint=({"cpu": "1", **spreads(maxSkew=9)}, [*BUSY_B, *replicas("a1", 2)], "a1"),
        or_belongs_to_a_job=({"cpu": "1", "owner": "Job/j"}, [*BUSY_B, *replicas("a1", 2, owner="Job/j")], "a1"),
        soft_constraint=(spreads(whenUnsatisfiable="ScheduleAnyway"), [*BUSY_B, pod("q", "a1")], "b1"),
        node_affinity=(likes_zone("b"), BUSY_B, "b1"),
        soft_taint=({}, [*BUSY_B, node("a1", taints=[taint(effect="PreferNoSchedule")])], "b1"),
        soft_anti_affinity=(prefers_apart(), [*BUSY_B, pod("q", "a1", owner="db")], "b1"),
    ),
)
def test_scores(spec, objects, best):
    found = replacement(spec, *objects)
    nodes = list(found.cluster.nodes)
    scores = dict(zip((one.name for one in nodes), score(found, nodes), strict=True))
    assert scores.pop(best) > max(scores.values())
