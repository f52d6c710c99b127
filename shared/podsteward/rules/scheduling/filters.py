"""kube-scheduler's filters, applied to the pod that would replace an evicted one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from podsteward.model.kinds import ZONE, Node
from podsteward.model.pod import Pod, Port, SpreadConstraint
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.text import count
from podsteward.rules.scheduling import affinity
from podsteward.rules.scheduling.cluster import Cluster, PodSelection, Topology
from podsteward.rules.scheduling.node_fit import OUT_OF_RANGE, shortage
from podsteward.rules.scheduling.requests import pod_requests

HARD = "DoNotSchedule"
_EVERY_ADDRESS = ("", "0.0.0.0")


@dataclass
class Spread:
    """One spread constraint of a replacement. `counts` is without the pod that it replaces."""

    constraint: SpreadConstraint
    topology: Topology
    counts: Counter[str]
    counts_itself: bool
    own_domain: str | None  # where the evicted pod counts, if it does

    @cached_property
    def _fewest(self) -> int:
        domains = self.topology.domains
        if len(domains) < self.constraint.min_domains or len(self.counts) < len(domains):
            return 0
        return min(map(self.counts.__getitem__, domains), default=0)

    @cached_property
    def _average(self) -> float:
        return (self.counts.total() + (self.own_domain is not None)) / max(1, len(self.topology.domains))

    @property
    def is_violated(self) -> bool:
        """Whether the evicted pod's own domain has too many pods to take the replacement."""
        return (
            self.own_domain is not None and self.counts[self.own_domain] + 1 - self._fewest > self.constraint.max_skew
        )

    def excess(self, node: Node) -> float:
        """How far the node's domain is above the average before the eviction."""
        return self.pods_beside(node) + (node.labels.get(self.topology.key, "") == self.own_domain) - self._average

    def pods_beside(self, node: Node) -> int:
        return self.counts[node.labels.get(self.topology.key, "")]

    def unfit_reason(self, node: Node) -> str | None:
        key, max_skew = self.topology.key, self.constraint.max_skew
        if key not in node.labels:
            return f"has no label {key}"
        skew = self.pods_beside(node) + self.counts_itself - self._fewest
        return f"would leave a skew of {skew} over {key}, above maxSkew {max_skew}" if skew > max_skew else None


class Replacement:
    """It has the evicted pod's labels and spec. Make a new one after the cluster has assumed another move."""

    def __init__(self, pod: Pod, cluster: Cluster) -> None:
        self.pod, self.cluster = pod, cluster
        self.own_node = cluster.node_of(pod)
        self.requirements = affinity.node_requirements(pod)
        self.requests = pod_requests(pod)
        self._needed = {name: amount for name, amount in self.requests.items() if amount}
        self._ports = _host_ports(pod)

    def unfit_reason(self, node: Node) -> str | None:
        """The first filter that fails. On the pod's own node, the replacement takes over its room and its ports."""
        return (
            self.requirements.unfit_reason(node)
            or (None if node is self.own_node else self._lacks_room(node) or self._port_in_use(node))
            or self.wrong_domain(node)
        )

    def wrong_domain(self, node: Node) -> str | None:
        """The filters that a node with the same labels would fail too, however empty it is."""
        return next(self._domain_reasons(node), None)

    @cached_property
    def spreads(self) -> list[Spread]:
        found, constraints = [], self.pod.spec.topology_spread_constraints[: affinity.MAX_TERMS]
        for constraint in constraints:
            kind, selector = constraint.when_unsatisfiable, affinity.spread_selector(constraint, self.pod)
            keys = frozenset(one.topology_key for one in constraints if one.when_unsatisfiable == kind)
            requirements = affinity.spread_requirements(constraint, self.pod)
            topology = self.cluster.topology(constraint.topology_key, keys, requirements)
            # kube-scheduler counts no pod for an empty selector, as for none.
            pods = PodSelection(frozenset([self.pod.namespace] if str(selector or "") else []), selector or Selector())
            counts = self.cluster.count(pods, topology, without=self.pod)
            own_domain = topology.domain(self.own_node) if pods.has(self.pod) else None
            found.append(Spread(constraint, topology, counts, pods.has(self.pod), own_domain))
        return found

    def _lacks_room(self, node: Node) -> str | None:
        if not self.cluster.allocations.is_known(node):
            return OUT_OF_RANGE
        short = shortage(self._needed, self.cluster.free(node))
        arrivals = self.cluster.arrivals(node)
        return f"{short}, after {count(len(arrivals), 'earlier move')}" if short and arrivals else short

    def _port_in_use(self, node: Node) -> str | None:
        if self._ports:
            for other in chain(self.cluster.allocations.by_node.get(node.name, ()), self.cluster.arrivals(node)):
                for (protocol, number), addresses in _host_ports(other).items():
                    wanted = self._ports.get((protocol, number))
                    if wanted and (wanted & addresses or not (wanted | addresses).isdisjoint(_EVERY_ADDRESS)):
                        return f"gives the host port {number}/{protocol} to {other.key}"
        return None

    def _domain_reasons(self, node: Node) -> Iterator[str]:
        labels = node.labels
        if self.volume_zone and labels.get(ZONE) != self.volume_zone:
            yield f"is outside {self.volume_zone}, where its persistent volume may be bound"
        for spread in self.spreads:
            if spread.constraint.when_unsatisfiable == HARD and (why := spread.unfit_reason(node)):
                yield why
        for key, pods, counts in self._avoided:
            if key in labels and counts[labels[key]] > 0:
                yield f"shares {key}={labels[key]} with a pod with {pods.selector}, against its anti-affinity"
        for label in labels.items() if self._closed else ():
            if other := self._closed.get(label):
                yield f"shares {'='.join(label)} with {other.key}, whose anti-affinity selects it"
        for key, pods, sought in self._sought:
            if key not in labels or (sought is not None and sought[labels[key]] <= 0):
                yield f"shares no {key} with a pod with {pods.selector}, as its pod affinity requires"

    @cached_property
    def volume_zone(self) -> str | None:
        """Volumes are not read, so a claim is taken to tie the pod to its zone, as an EBS volume does."""
        has_claim = any(volume.persistent_volume_claim for volume in self.pod.spec.volumes)
        return self.own_node.labels.get(ZONE) if self.own_node and has_claim else None

    @cached_property
    def _closed(self) -> dict[tuple[str, str], Pod]:
        return self.cluster.avoiding(self.pod)

    @cached_property
    def _avoided(self) -> list[tuple[str, PodSelection, Counter[str]]]:
        found = []
        for term in affinity.required_terms(self.pod, anti=True):
            key, pods = term.topology_key, self.cluster.selection(term, self.pod, if_unknown=True)
            found.append((key, pods, self.cluster.count(pods, Topology(key), without=self.pod, leaving=True)))
        return found

    @cached_property
    def _sought(self) -> list[tuple[str, PodSelection, Counter[str] | None]]:
        """Only a pod that matches all terms counts. The first of a group that seeks itself may go to any domain."""
        if not (terms := affinity.required_terms(self.pod, anti=False)):
            return []
        pods = _all_of([self.cluster.selection(term, self.pod, if_unknown=False) for term in terms])
        keys = dict.fromkeys(term.topology_key for term in terms)
        counts = {key: self.cluster.count(pods, Topology(key), without=self.pod) for key in keys}
        is_first = pods.has(self.pod) and not any(one.total() for one in counts.values())
        return [(key, pods, None if is_first else counts[key]) for key in keys]


def _all_of(selections: list[PodSelection]) -> PodSelection:
    parts: list[Requirement] = []
    for _, selector in selections:
        parts += [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
        parts += selector.match_expressions
    namespaces = frozenset.intersection(*(one.namespaces for one in selections))
    return selections[0] if len(selections) == 1 else PodSelection(namespaces, Selector({}, tuple(parts)))


def _host_ports(pod: Pod) -> dict[tuple[str, int], set[str]]:
    """The addresses for each protocol and port. Of the init containers, only sidecars keep theirs."""
    sidecars = (container for container in pod.spec.init_containers if container.restart_policy == "Always")
    ports: Iterator[Port] = (port for container in chain(pod.spec.containers, sidecars) for port in container.ports)
    found: dict[tuple[str, int], set[str]] = {}
    for port in ports:
        if port.host_port:
            found.setdefault((port.protocol, port.host_port), set()).add(port.host_ip)
    return found
