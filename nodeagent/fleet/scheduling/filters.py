"""The scheduler's filters that depend on other pods: requests, host ports, pod affinity, spread, claims and slots."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

from nodeagent.base.records import Record
from nodeagent.fleet.model.constraints import ANY_ADDRESS, POD_COUNT, HostPort, Spread
from nodeagent.fleet.model.node_limit import NodeLimit
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.model.waste import lost_on
from nodeagent.fleet.scheduling.needs import Eligibility, PodInfo
from nodeagent.fleet.scheduling.node_sets import (
    Capacity,
    Census,
    DomainCounts,
    Domains,
    NodeOrder,
    NodeSet,
    positions_in,
    set_of,
)


class Reason(Record):
    name: str  # In `decidedBy`, which scripts read.
    words: str  # What is said of a node that refuses, as in "every node …".


FilterResult = tuple[Reason, NodeSet]  # The nodes that pass.


class Filter(Protocol):
    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        """One for each thing that the pod asks. The pod must be on no node."""

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        """Notes that the pod has come to the node, with a change of 1, or has left it, with -1."""


class RequestsFilter:
    """It starts with the fleet's pods counted."""

    def __init__(self, fleet: Fleet, nodes: NodeOrder) -> None:
        self._unrequested = [fleet.unrequested(usage.node.name) for usage in nodes.usages]
        self._capacities: dict[str, Capacity] = {}
        self._reasons: dict[str, Reason] = {}

    def capacity(self, resource: str) -> Capacity:
        if resource not in self._capacities:
            self._capacities[resource] = Capacity([left.get(resource, 0) for left in self._unrequested])
            words = "has as many pods as it may run" if resource == POD_COUNT else f"has too little {resource}"
            self._reasons[resource] = Reason(resource, words)
        return self._capacities[resource]

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        for resource, amount in pod_info.pod.constraints.requests:
            passing = self.capacity(resource).having(amount)
            yield self._reasons[resource], passing

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for resource, amount in pod.constraints.requests:
            self.capacity(resource).take(position, change * amount)


class HostPortsFilter:
    def __init__(self) -> None:
        self._users: Counter[tuple[HostPort, int]] = Counter()  # By position. A pod that names its node can clash.
        self._in_use: defaultdict[tuple[str, int], dict[str, NodeSet]] = defaultdict(dict)  # And then by address.

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        for port in pod_info.pod.constraints.host_ports:
            reason = Reason("hostPorts", f"has the host port {port.number}/{port.protocol} in use")
            for address, nodes in self._in_use[port.protocol, port.number].items():
                if address == port.address or ANY_ADDRESS in (address, port.address):
                    yield reason, ~nodes

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for port in pod.constraints.host_ports:
            self._users[port, position] += change
            by_address, node = self._in_use[port.protocol, port.number], 1 << position
            others = by_address.get(port.address, 0) & ~node
            by_address[port.address] = others | node if self._users[port, position] else others


AFFINITY = Reason("podAffinity", "lacks a pod that its pod affinity asks for")
ANTI_AFFINITY = Reason("podAntiAffinity", "is ruled out by pod anti-affinity")


class PodAffinityFilter:
    def __init__(self, nodes: NodeOrder) -> None:
        self._nodes = nodes
        self._selected: defaultdict[PodSelector, Census] = defaultdict(lambda: Census(nodes))
        # The pods that have an anti-affinity term, by its selector and its topology key.
        self._averse: defaultdict[PodSelector, dict[str, Census]] = defaultdict(dict)

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        constraints = pod_info.pod.constraints
        for term in constraints.anti_affinity:
            yield ANTI_AFFINITY, ~self.near(term.pods, term.topology_key)
        for selector in pod_info.selected_by:
            for topology_key, census in self._averse.get(selector, {}).items():
                yield ANTI_AFFINITY, ~census.near(topology_key)
        if constraints.affinity:
            yield from self._affinity_results(pod_info)

    def near(self, pods: PodSelector, topology_key: str) -> NodeSet:
        """The nodes that share a domain with one of the pods."""
        return self._selected[pods].near(topology_key)

    def _affinity_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        terms = pod_info.pod.constraints.affinity
        near = [self.near(term.pods, term.topology_key) for term in terms]
        # The first of the pods that want to be with each other may go to any domain.
        if not any(near) and terms[0].pods in pod_info.selected_by:
            near = [self._nodes.domains(term.topology_key).labelled for term in terms]
        return ((AFFINITY, nodes) for nodes in near)

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for selector in selected_by:
            self._selected[selector].count(position, change)
        for term in pod.constraints.anti_affinity:
            by_key = self._averse[term.pods]
            if term.topology_key not in by_key:
                by_key[term.topology_key] = Census(self._nodes)
            by_key[term.topology_key].count(position, change)


SPREAD = Reason("topologySpread", "would break its topology spread")


class Skew(Record):
    """How the pods stand that one spread constraint of one pod counts."""

    counts: DomainCounts
    all_domains: Domains
    labelled: NodeSet  # The nodes with the topology keys of all the pod's constraints.
    lead: int  # By how many pods a domain may be ahead of the emptiest, and still take this one.
    least: int
    lacks_domains: bool  # With fewer than minDomains, the emptiest is taken to have no pods.

    @property
    def open_nodes(self) -> NodeSet:
        return self.labelled & ~self.counts.above(self.least + self.lead)

    def domains(self) -> Iterator[tuple[str, NodeSet, int]]:
        """Each domain that counts, with its nodes and its number of pods."""
        for domain, nodes in self.all_domains.nodes.items():
            if nodes & self.counts.among:
                yield domain, nodes, self.counts.pods.get(domain, 0)


class SpreadFilter:
    """Topology spread with DoNotSchedule: no domain may get more than maxSkew pods ahead of the emptiest.

    A cordoned or a full node is a domain like any other, so an empty one holds the others back.
    """

    def __init__(self, nodes: NodeOrder, eligibility: Eligibility, selectors: Iterable[PodSelector]) -> None:
        self._nodes = nodes
        self._eligibility = eligibility
        self._selected = {selector: Census(nodes) for selector in selectors}
        self._count_domains = functools.lru_cache(maxsize=256)(self._domains_among)

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        for spread in pod_info.pod.constraints.spread:
            yield SPREAD, self.skew_of(pod_info, spread).open_nodes

    def skew_of(self, pod_info: PodInfo, spread: Spread) -> Skew:
        constraints, labelled = pod_info.pod.constraints, self._nodes.every
        for each in constraints.spread:
            labelled &= self._nodes.domains(each.topology_key).labelled
        among = labelled
        if spread.honours_affinity:  # The topology of its volumes plays no part in that.
            among &= self._eligibility.selected(constraints.selectors)
        if spread.honours_taints:
            among &= self._eligibility.tolerated(constraints.tolerations)
        counts = self._selected[spread.pods].by_domain(spread.topology_key, among)
        domains = self._count_domains(spread.topology_key, among)
        lead = spread.max_skew - (1 if spread.pods in pod_info.selected_by else 0)
        least = counts.least(max(domains, spread.min_domains))
        return Skew(
            counts, self._nodes.domains(spread.topology_key), labelled, lead, least, domains < spread.min_domains
        )

    def _domains_among(self, topology_key: str, among: NodeSet) -> int:
        return sum(1 for nodes in self._nodes.domains(topology_key).nodes.values() if nodes & among)

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        if not pod.is_terminating:
            for selector in selected_by:
                if census := self._selected.get(selector):
                    census.count(position, change)


SHARED_CLAIM = Reason("sharedClaim", "is ruled out by another pod that has its claim")


class SharedClaimsFilter:
    """A claim that is for one node takes a pod only beside its other pods, and a claim that is for one pod nowhere."""

    def __init__(self, claims: Mapping[str, Access]) -> None:
        self.shared = claims  # Those that several pods have.
        self._users = {claim: Counter[int]() for claim in claims}  # By position.

    def holders(self, claim: str) -> NodeSet:
        return set_of(+self._users[claim])

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        for claim in pod_info.shared_claims:
            if holders := self.holders(claim):
                yield SHARED_CLAIM, 0 if self.shared[claim] is Access.ONE_POD else holders

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for entry in pod.volumes:
            if entry.claim in self.shared and not pod.is_terminating:
                self._users[entry.claim][position] += change


class SlotsFilter:
    """The free slots, as pods are added on paper. A pod that leaves gives none back, since a detach takes time."""

    def __init__(self, nodes: NodeOrder, slots_in: Callable[[NodeLimit], float]) -> None:
        self._nodes = nodes
        self._slots_in = slots_in
        self._added: defaultdict[Volume, dict[int, int]] = defaultdict(dict)  # By position, the pods that use each.
        self._taken: Counter[tuple[int, str]] = Counter()  # By position and CSI driver.
        self.capacity = functools.cache(self._capacity)
        self._by_limit = functools.cache(lambda driver: nodes.grouped(lambda usage: self._limit_of(usage, driver)))
        self._by_loss = functools.cache(lambda driver: nodes.grouped(lambda usage: lost_on(usage, driver).slots))

    def free(self, position: int, driver: str) -> float:
        return max(0, self.capacity(driver).free[position])

    def most_free(self, driver: str, nodes: NodeSet, enough: int) -> int:
        """The most that one of the nodes has free, counting no further than `enough`."""
        return next((count for count in range(enough, 0, -1) if self.capacity(driver).having(count) & nodes), 0)

    def largest_limit(self, driver: str, nodes: NodeSet) -> float:
        return max(limit for limit, alike in self._by_limit(driver).items() if alike & nodes)

    def having_if_freed(self, driver: str, count: int) -> NodeSet:
        """The nodes that lose slots, and would have so many free if they got those back."""
        capacity = self.capacity(driver)
        return sum(alike & capacity.having(count - lost) for lost, alike in self._by_loss(driver).items() if lost)

    def used(self, position: int, driver: str) -> int:
        return self._nodes.usages[position].used(driver) + self._taken[position, driver]

    def passing(self, pod_info: PodInfo, among: NodeSet) -> NodeSet:
        """Returns the nodes that have slots for the pod."""
        nodes = among
        for driver, count in pod_info.demand:
            nodes &= self.capacity(driver).having(count)
        if pod_info.volumes:
            for position in positions_in(self.sharing(pod_info.volumes) & among & ~nodes):
                needed = self.needed(position, pod_info.volumes)
                if all(count <= self.free(position, driver) for driver, count in needed.items()):
                    nodes |= 1 << position
        return nodes

    def sharing(self, volumes: Iterable[Volume]) -> NodeSet:
        """The nodes that have one of the volumes."""
        nodes = 0
        for volume in volumes:
            for position in (*self._holders.get(volume, ()), *self._added.get(volume, ())):
                nodes |= 1 << position
        return nodes

    def needed(self, position: int, volumes: Iterable[Volume]) -> Counter[str]:
        """By CSI driver, the free slots that the volumes need on the node."""
        usage = self._nodes.usages[position]
        new = (
            volume for volume in volumes if position not in self._added.get(volume, ()) and not usage.is_shared(volume)
        )
        return Counter(volume.driver for volume in new)

    def count(self, volumes: Iterable[Volume], position: int, change: int) -> None:
        """Adds one pod's volumes to the node, with a change of 1, or takes them off again, with -1."""
        for volume in volumes:
            users = self._added[volume]
            before = users.pop(position, 0)
            if after := before + change:
                users[position] = after
            elif not users:
                del self._added[volume]
            if not (before and after) and position not in self._holders.get(volume, ()):
                self.capacity(volume.driver).take(position, change)
                self._taken[position, volume.driver] += change

    def _limit_of(self, usage: NodeUsage, driver: str) -> float:
        return self._slots_in(usage.limit(driver))

    def _capacity(self, driver: str) -> Capacity:
        return Capacity([self._limit_of(usage, driver) - usage.used(driver) for usage in self._nodes.usages])

    @functools.cached_property
    def _holders(self) -> dict[Volume, list[int]]:
        holders = defaultdict(list)
        for position, usage in enumerate(self._nodes.usages):
            for volume in usage.volumes:
                holders[volume].append(position)
        return holders
