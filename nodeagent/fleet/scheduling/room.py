"""The proof that there is plenty of room: wherever the other pods go, each pod still has a node."""

import bisect
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from nodeagent.base.names import ZONE_LABEL
from nodeagent.base.records import Record
from nodeagent.fleet.model.constraints import AffinityTerm, Spread
from nodeagent.fleet.model.selectors import PodSelector
from nodeagent.fleet.scheduling.classes import EquivalenceClass, EquivalenceClasses
from nodeagent.fleet.scheduling.filters import Skew
from nodeagent.fleet.scheduling.node_sets import Capacity, Domains, NodeSet, positions_in, union_of
from nodeagent.fleet.scheduling.placement import Placement

MOST_DOMAINS = 500  # That are looked at one by one.

Wants = tuple[tuple[Capacity, int], ...]


class _Load(msgspec.Struct):
    """What some pods take together."""

    pods: int = 0
    pods_with_ports: int = 0
    totals: Counter[Capacity] = msgspec.field(default_factory=Counter)
    largest: Counter[Capacity] = msgspec.field(default_factory=Counter)  # The most that one of them takes.

    def add(self, other: "_Load") -> None:
        self.pods += other.pods
        self.pods_with_ports += other.pods_with_ports
        self.totals += other.totals
        self.largest |= other.largest


class _Barrier(Record):
    """A term by which other pods open or close whole domains to a pod."""

    term: AffinityTerm | Spread
    others: Sequence[EquivalenceClass]
    is_affinity: bool = False


class _Choice(Record):
    """Some of the nodes that could take one class's pod."""

    pod_class: EquivalenceClass
    nodes: NodeSet
    region: NodeSet  # It includes them, and is the same for many classes.
    barriers: Sequence[_Barrier]  # Those that are yet to be allowed for.
    closed: int = 0  # How many of the nodes the other barriers may close.
    # Some classes, and the most of their other pods that can be in the region when it matters.
    crowd: tuple[Sequence[EquivalenceClass], int] | None = None

    def within(self, domain: NodeSet) -> "_Choice":
        return replace(self, nodes=self.nodes & domain, region=self.region & domain)


class RoomProof:
    """It bounds the nodes that the other pods can take from a pod. A proof may fail though there is room."""

    def __init__(self, placement: Placement, classes: EquivalenceClasses) -> None:
        self._placement = placement
        self._classes = classes
        self._possible = classes.possible_nodes
        self._loads: defaultdict[NodeSet, _Load] = defaultdict(_Load)  # By region.
        self._regions = {pod_class: self._region_of(pod_class) for pod_class in self._possible}
        # The classes that have an anti-affinity term, by its selector and its topology key.
        self._averse: defaultdict[PodSelector, dict[str, list[EquivalenceClass]]] = defaultdict(dict)
        for pod_class in self._possible:
            sample, size = pod_class.sample, len(pod_class.pods)
            wants = Counter(dict(placement.wants(sample)))
            totals = Counter({capacity: size * amount for capacity, amount in wants.items()})
            with_ports = size if sample.pod.constraints.host_ports else 0
            self._loads[self._regions[pod_class]].add(_Load(size, with_ports, totals, wants))
            for term in sample.pod.constraints.anti_affinity:
                self._averse[term.pods].setdefault(term.topology_key, []).append(pod_class)
        self._load_on = functools.cache(self._load_of_those_that_reach)
        self._free_amounts = functools.cache(_FreeAmounts)
        self._filled_by_number = functools.cache(self._most_filled_by_number)

    def _region_of(self, pod_class: EquivalenceClass) -> NodeSet:
        """Its eligible nodes, less the zones in which none could take its pods."""
        zones = self._placement.nodes.domains(ZONE_LABEL)
        return self._placement.eligible(pod_class.sample) & (zones.around(self._possible[pod_class]) | ~zones.labelled)

    def holds_for(self, pod_class: EquivalenceClass) -> bool:
        """Whether its pods get nodes in any order. That takes it for granted that those of its group do too."""
        placement, sample = self._placement, pod_class.sample
        if pod_class.shares_a_claim or pod_class not in self._possible:
            return False
        nodes = self._possible[pod_class]
        for driver, count in sample.demand if pod_class.shares_a_volume else ():
            nodes &= placement.slots.capacity(driver).having(count)
        barriers = sorted(self._barriers(pod_class), key=lambda barrier: -self._domains(barrier).largest)
        return self._keeps_a_node(_Choice(pod_class, nodes, self._regions[pod_class], barriers))

    def _barriers(self, pod_class: EquivalenceClass) -> Iterator[_Barrier]:
        sample, selected = pod_class.sample, self._classes.selected
        constraints = sample.pod.constraints
        avoided: defaultdict[str, dict[EquivalenceClass, None]] = defaultdict(dict)  # By topology key.
        for term in constraints.anti_affinity:
            avoided[term.topology_key] |= dict.fromkeys(selected.get(term.pods, ()))
        for selector in sample.selected_by:
            for topology_key, averse in self._averse.get(selector, {}).items():
                avoided[topology_key] |= dict.fromkeys(averse)
        for topology_key, others in avoided.items():
            yield _Barrier(AffinityTerm(PodSelector((), ()), topology_key), list(others))
        if pod_class.is_dependent:  # Otherwise its possible nodes pass these filters for good.
            yield from (_Barrier(spread, selected.get(spread.pods, ())) for spread in constraints.spread)
            yield from (_Barrier(term, selected.get(term.pods, ()), is_affinity=True) for term in constraints.affinity)

    def _domains(self, barrier: _Barrier) -> Domains:
        return self._placement.nodes.domains(barrier.term.topology_key)

    def _keeps_a_node(self, choice: _Choice) -> bool:
        if choice.nodes.bit_count() <= choice.closed:
            return False
        if not choice.barriers:
            return self._keeps_room(choice)
        barrier, rest = choice.barriers[0], replace(choice, barriers=choice.barriers[1:])
        if isinstance(barrier.term, Spread):
            return self._passes_spread(rest, barrier, barrier.term)
        return (
            self._passes_affinity(rest, barrier) if barrier.is_affinity else self._passes_anti_affinity(rest, barrier)
        )

    def _rivals(self, choice: _Choice, barrier: _Barrier) -> int:
        """How many of the barrier's other pods can reach a domain of those nodes."""
        reach = self._domains(barrier).around(choice.region)
        near = (other for other in barrier.others if self._possible.get(other, 0) & reach)
        rivals = sum(len(other.pods) - (other is choice.pod_class) for other in near)
        if choice.crowd and choice.crowd[0] == barrier.others and self._domains(barrier).largest == 1:
            return min(rivals, choice.crowd[1])
        return rivals

    def _survives_closings(self, choice: _Choice, barrier: _Barrier, rivals: int) -> bool:
        """Each rival closes one domain at most."""
        return self._keeps_a_node(replace(choice, closed=choice.closed + rivals * self._domains(barrier).largest))

    def _roomy_domains(self, choice: _Choice, barrier: _Barrier) -> set[str]:
        domains = self._domains(barrier).nodes
        if len(domains) > MOST_DOMAINS:
            return set()
        return {domain for domain, nodes in domains.items() if self._keeps_a_node(choice.within(nodes))}

    def _passes_anti_affinity(self, choice: _Choice, barrier: _Barrier) -> bool:
        rivals = self._rivals(choice, barrier)
        return self._survives_closings(choice, barrier, rivals) or len(self._roomy_domains(choice, barrier)) > rivals

    def _passes_spread(self, choice: _Choice, barrier: _Barrier, spread: Spread) -> bool:
        """The emptiest domain is always open. So only a domain with no sure room can hold the others back."""
        sample, rivals = choice.pod_class.sample, self._rivals(choice, barrier)
        skew = self._placement.spread.skew_of(sample, spread)
        if self._survives_closings(replace(choice, nodes=choice.nodes & skew.open_nodes), barrier, rivals):
            return True
        choice = replace(choice, nodes=choice.nodes & skew.labelled)
        if self._has_room_in_the_emptiest(choice, barrier, skew, rivals):
            return True
        roomy = self._roomy_domains(choice, barrier)
        if not roomy:
            return False
        cramped = (
            pods + self._bound_for(nodes, choice.pod_class, barrier)
            for domain, nodes, pods in skew.domains()
            if domain not in roomy
        )
        floor = 0 if skew.lacks_domains else min(cramped, default=math.inf)
        to_close_all = sum(max(0, floor + skew.lead + 1 - pods) for name, _, pods in skew.domains() if name in roomy)
        return to_close_all > rivals

    def _has_room_in_the_emptiest(self, choice: _Choice, barrier: _Barrier, skew: Skew, rivals: int) -> bool:
        """Whichever domain that is, it has no more than the average number of the pods."""
        if skew.lacks_domains or len(skew.all_domains.nodes) > MOST_DOMAINS:
            return False
        domains = list(skew.domains())
        average = (sum(pods for _, _, pods in domains) + rivals) // len(domains)
        choices = (
            replace(choice.within(nodes), crowd=(barrier.others, max(0, average - pods))) for _, nodes, pods in domains
        )
        return all(map(self._keeps_a_node, choices))

    def _bound_for(self, domain: NodeSet, pod_class: EquivalenceClass, barrier: _Barrier) -> int:
        """The pods with the same spread that can go only to that domain. They are placed while it is the emptiest."""
        constraints = pod_class.sample.pod.constraints
        if len(constraints.spread) > 1 or constraints.affinity:
            return 0
        alike = (other for other in barrier.others if other.sample.pod.constraints == constraints)
        return sum(len(other.pods) for other in alike if not self._possible.get(other, ~0) & ~domain)

    def _passes_affinity(self, choice: _Choice, barrier: _Barrier) -> bool:
        """A domain that is open stays so. Otherwise there must be room wherever the first such pod may go."""
        sample, domains = choice.pod_class.sample, self._domains(barrier)
        near = self._placement.affinity.near(barrier.term.pods, barrier.term.topology_key)
        if self._keeps_a_node(replace(choice, nodes=choice.nodes & near)):
            return True
        placeable = (other for other in barrier.others if other in self._possible)
        leaders = [other for other in placeable if not other.sample.pod.constraints.affinity]
        leads_itself = choice.pod_class in barrier.others and not near
        reach = self._reach_of(leaders or barrier.others)
        if len(sample.pod.constraints.affinity) > 1 or not (leaders or leads_itself) or reach & ~domains.labelled:
            return False
        return not reach & ~union_of(domains.nodes[domain] for domain in self._roomy_domains(choice, barrier))

    def _reach_of(self, classes: Iterable[EquivalenceClass]) -> NodeSet:
        return union_of(self._possible.get(pod_class, 0) for pod_class in classes)

    def _keeps_room(self, choice: _Choice) -> bool:
        """Tries three bounds on the nodes that the others can fill, the quickest first."""
        sample, load = choice.pod_class.sample, self._load_on(choice.region)
        spare = choice.nodes.bit_count() - choice.closed
        if spare >= load.pods:
            return True
        spare -= load.pods_with_ports - 1 if sample.pod.constraints.host_ports else 0
        wants = tuple(self._placement.wants(sample))
        filled_by_amount = sum(
            self._free_amounts(capacity, choice.region).most_filled(amount, load.totals[capacity] - amount)
            for capacity, amount in wants
        )
        return spare > filled_by_amount or spare > self._filled_by_number(choice.region, wants)

    def _load_of_those_that_reach(self, region: NodeSet) -> _Load:
        total = _Load()
        for their_region, load in self._loads.items():
            if their_region & region:
                total.add(load)
        return total

    def _most_filled_by_number(self, region: NodeSet, wants: Wants) -> int:
        """Takes each other pod to be as large as the largest, in every resource."""
        load = self._load_on(region)
        pods_to_fill = (
            min(_pods_to_fill(capacity.free[position] - amount, load.largest[capacity]) for capacity, amount in wants)
            for position in positions_in(region)
        )
        running_total = itertools.accumulate(sorted(pods for pods in pods_to_fill if pods > 0))
        return sum(pods < load.pods for pods in running_total)


def _pods_to_fill(surplus: float, size: int) -> float:
    return surplus if surplus == math.inf else surplus // size + 1


class _FreeAmounts:
    """What some nodes have free of one resource."""

    def __init__(self, capacity: Capacity, nodes: NodeSet) -> None:
        free = (capacity.free[position] for position in positions_in(nodes))
        self._sorted = sorted(amount for amount in free if amount != math.inf)
        self._sums = [0, *itertools.accumulate(self._sorted)]

    def most_filled(self, wanted: int, taken: float) -> int:
        """Returns how many of the nodes that have the wanted amount could be left with less, if so much is taken."""
        first = bisect.bisect_left(self._sorted, wanted)

        def cost(nodes: int) -> float:
            return self._sums[first + nodes] - self._sums[first] - nodes * (wanted - 1)

        return bisect.bisect_right(range(1, len(self._sorted) - first + 1), taken, key=cost)
