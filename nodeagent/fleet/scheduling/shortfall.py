"""The proof that no placement has all the pods: some of them need more than their nodes have."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from nodeagent.fleet.model.constraints import Spread
from nodeagent.fleet.scheduling.classes import EquivalenceClass, EquivalenceClasses
from nodeagent.fleet.scheduling.node_sets import Capacity, NodeSet, positions_in, union_of
from nodeagent.fleet.scheduling.placement import Placement

MOST_TRIED = 50  # Each class costs a pass over the nodes.


def falls_short(placement: Placement, classes: EquivalenceClasses, suspects: Iterable[EquivalenceClass]) -> bool:
    """Whether counting shows that some pod must wait. It looks where the `suspects` could go."""
    possible, tried = classes.possible_nodes, list(dict.fromkeys(suspects))
    if not tried or not possible.keys() >= set(tried):
        return bool(tried)
    del tried[MOST_TRIED:]
    eligible = [placement.eligible(pod_class.sample) for pod_class in tried]
    for region in dict.fromkeys([placement.nodes.every, *eligible, *(possible[pod_class] for pod_class in tried)]):
        confined = {pod_class: nodes for pod_class, nodes in possible.items() if not nodes & ~region}
        if _need_too_much(placement, confined):
            return True
    return any(most_placed(placement, classes, pod_class) < len(pod_class.pods) for pod_class in tried)


def most_placed(placement: Placement, classes: EquivalenceClasses, pod_class: EquivalenceClass) -> float:
    """An upper bound on how many pods like those of the class can have a node, even with no rival."""
    return min(_bounds(placement, classes, pod_class))


def _own_wants(placement: Placement, pod_class: EquivalenceClass) -> list[tuple[Capacity, int]]:
    """What each pod is sure to take. A volume that is shared may need no slot."""
    wants = placement.wants(pod_class.sample)
    return wants[: len(pod_class.sample.pod.constraints.requests)] if pod_class.shares_a_volume else wants


def _times(free: float, amount: int) -> float:
    return free if free == math.inf else max(0, free) // amount


def _need_too_much(placement: Placement, confined: Mapping[EquivalenceClass, NodeSet]) -> bool:
    """Whether the pods together take more of one resource than the nodes have, or have in pieces of their size."""
    pods_by_amount: defaultdict[Capacity, Counter[int]] = defaultdict(Counter)
    for pod_class in confined:
        for capacity, amount in _own_wants(placement, pod_class):
            pods_by_amount[capacity][amount] += len(pod_class.pods)
    positions = list(positions_in(union_of(confined.values())))
    for capacity, pods in pods_by_amount.items():
        nodes_by_free = Counter(capacity.free[position] for position in positions)
        for size in (1, *sorted(pods, reverse=True)[:MOST_TRIED]):
            pieces_wanted = sum(count * (amount // size) for amount, count in pods.items())
            if pieces_wanted > sum(nodes * _times(free, size) for free, nodes in nodes_by_free.items()):
                return True
    return False


def _bounds(placement: Placement, classes: EquivalenceClasses, pod_class: EquivalenceClass) -> Iterator[float]:
    sample, wants = pod_class.sample, _own_wants(placement, pod_class)
    constraints = sample.pod.constraints
    apart = [
        placement.nodes.domains(term.topology_key)
        for term in constraints.anti_affinity
        if term.pods in sample.selected_by
    ]
    room = {}
    for position in positions_in(classes.possible_nodes[pod_class]):
        is_alone = constraints.host_ports or any(domains.of_position[position] is not None for domains in apart)
        most = min(_times(capacity.free[position], amount) for capacity, amount in wants) if wants else math.inf
        room[position] = min(most, 1) if is_alone else most
    yield sum(room.values())
    for domains in apart:
        unlabelled = sum(pods for position, pods in room.items() if domains.of_position[position] is None)
        yield unlabelled + len({domains.of_position[position] for position in room} - {None})
    for spread in constraints.spread:
        if spread.pods in sample.selected_by:
            yield _most_within_skew(placement, classes, pod_class, spread, room)


def _most_within_skew(
    placement: Placement,
    classes: EquivalenceClasses,
    pod_class: EquivalenceClass,
    spread: Spread,
    room: Mapping[int, float],
) -> float:
    """No domain gets more than maxSkew pods ahead of the one that can hold the fewest."""
    skew, others = placement.spread.skew_of(pod_class.sample, spread), classes.selected[spread.pods]
    present, own_room, fullest = [], [], []
    for _, nodes, pods in skew.domains():
        near = (other for other in others if other is not pod_class and classes.possible_nodes.get(other, 0) & nodes)
        present.append(pods)
        own_room.append(sum(room.get(position, 0) for position in positions_in(nodes)))
        fullest.append(pods + own_room[-1] + sum(len(other.pods) for other in near))
    ceiling = spread.max_skew + (0 if skew.lacks_domains else min(fullest, default=0))
    return sum(min(most, max(0, ceiling - pods)) for pods, most in zip(present, own_room, strict=True))
