"""The learned limits that alone keep a pod off their nodes."""

from collections import Counter
from collections.abc import Collection

from nodeagent.base.records import Record
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet, positions_in
from nodeagent.fleet.scheduling.placement import Placement


class LearnedLimitInTheWay(Record):
    node: str
    driver: str
    volumes: int


def pods_held_back(fleet: Fleet, waiting: Collection[Pod]) -> Counter[LearnedLimitInTheWay]:
    """For each learned limit, how many of the pods it keeps off its node. `waiting` is the pods that find no slot."""
    held: Counter[LearnedLimitInTheWay] = Counter()
    if not waiting or not any(map(_has_learned_limit, fleet.nodes.values())):
        return held
    placement = Placement(fleet)
    nodes = with_learned_limits(placement)
    for pod in waiting:
        with placement.without_pods([pod]):
            held.update(learned_limits_in_the_way(placement, placement.pod_info(pod), nodes))
    return held


def _has_learned_limit(usage: NodeUsage) -> bool:
    return any(decision.learned is not None for decision in usage.node.decisions.values())


def with_learned_limits(placement: Placement) -> NodeSet:
    return placement.nodes.named(name for name, usage in placement.fleet.nodes.items() if _has_learned_limit(usage))


def learned_limits_in_the_way(
    placement: Placement, pod_info: PodInfo, among: NodeSet
) -> tuple[LearnedLimitInTheWay, ...]:
    """The learned limits of the nodes that would take the pod but for those limits."""
    learned_limits: list[LearnedLimitInTheWay] = []
    slots = placement.slots
    for position in positions_in(placement.nodes_passing_filters(pod_info) & among):
        usage = placement.nodes.usages[position]
        in_the_way = [
            _learned_limit_in_the_way(usage, driver, wanted=slots.used(position, driver) + needed)
            for driver, needed in sorted(slots.needed(position, pod_info.volumes).items())
            if needed > slots.free(position, driver)
        ]
        if all(in_the_way):
            learned_limits += filter(None, in_the_way)
    return tuple(learned_limits)


def _learned_limit_in_the_way(usage: NodeUsage, driver: str, wanted: int) -> LearnedLimitInTheWay | None:
    """The node's learned limit, if the scheduler obeys it and the node would otherwise have `wanted` slots."""
    decision, believed = usage.node.decisions.get(driver), usage.limit(driver).believed
    if decision is None or decision.learned is None or decision.limit is None:
        return None
    is_obeyed = believed is not None and believed <= decision.limit
    would_fit = decision.limit_without_learning is None or wanted <= decision.limit_without_learning
    return LearnedLimitInTheWay(usage.node.name, driver, decision.learned) if is_obeyed and would_fit else None
