"""Requests, tolerations and node affinity, as Kubernetes defines them."""

import msgspec
import pytest

from podsteward.model.kinds import Node, Taint
from podsteward.model.pod import Pod, Toleration
from podsteward.model.quantities import thousandths
from podsteward.rules.scheduling.affinity import node_requirements, tolerates
from podsteward.rules.scheduling.indexes import NodeIndex
from podsteward.rules.scheduling.requests import pod_requests
from tests.support.descheduler import REQUIRED, in_zone, node, pod, rows


def cpu(amount, **more):
    return {"resources": {"requests": {"cpu": amount}}, **more}


def sidecar(amount):
    return cpu(amount, restartPolicy="Always")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0.25", 250), ("500M", 5 * 10**11), ("1Gi", 2**30 * 1000), ("1e3", 10**6), ("1500001n", 2), (2, 2000)],
)
def test_quantities_round_up_to_thousandths(text, expected):
    assert thousandths(text) == expected


@pytest.mark.parametrize(
    ("spec", "millicores"),
    rows(
        containers_add_up=({}, 3000),
        a_smaller_init_container=({"initContainers": [cpu("2")]}, 3000),
        a_larger_init_container=({"initContainers": [cpu("4"), cpu("5")]}, 5000),
        a_sidecar=({"initContainers": [sidecar("500m")]}, 3500),
        init_after_a_sidecar=({"initContainers": [sidecar("1"), cpu("5")]}, 6000),
        init_before_a_sidecar=({"initContainers": [cpu("5"), sidecar("1")]}, 5000),
        overhead=({"overhead": {"cpu": "0.25"}}, 3250),
        pod_level_replaces=({**cpu("8"), "overhead": {"cpu": "1"}}, 9000),
    ),
)
def test_a_pods_request(spec, millicores):
    subject = msgspec.convert(pod("p", containers=[cpu("1"), cpu("2")], **spec), Pod)
    assert pod_requests(subject) == {"cpu": millicores, "pods": 1000}


@pytest.mark.parametrize(
    ("toleration", "expected"),
    rows(
        equal=(Toleration("k", value="5"), True),
        another_value=(Toleration("k", value="6"), False),
        another_key=(Toleration("j", "Exists"), False),
        another_effect=(Toleration("k", "Exists", effect="NoExecute"), False),
        everything=(Toleration(operator="Exists"), True),
        taint_is_below=(Toleration("k", "Lt", "6"), True),
        taint_is_not_above=(Toleration("k", "Gt", "5"), False),
        not_a_plain_number=(Toleration("k", "Lt", "06"), False),
    ),
)
def test_tolerations(toleration, expected):
    assert tolerates(toleration, Taint("k", "5", "NoSchedule")) is expected


def named(operator):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["a1"]}]}


@pytest.mark.parametrize(
    ("terms", "selector", "expected"),
    rows(
        any_term=([in_zone("a"), in_zone("c")], None, ["a1", "c1"]),
        with_the_selector=([in_zone("a"), in_zone("c")], {"host": "c1"}, ["c1"]),
        an_empty_term=([{}], None, []),
        no_term=([], None, []),
        by_name=([named("In")], None, ["a1"]),
        not_by_name=([named("NotIn")], None, ["b1", "c1"]),
    ),
)
def test_required_node_affinity(terms, selector, expected):
    nodes = NodeIndex(msgspec.convert([node("c1"), node("b1"), node("a1")], list[Node]))
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    requirements = node_requirements(msgspec.convert(pod("p", affinity=affinity, nodeSelector=selector), Pod))
    assert [found.name for found in nodes.allowing(requirements)] == expected
