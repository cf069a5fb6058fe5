"""What `fit --drain` shows: whether the pods of some nodes find room on the others, or on new ones."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeagent.base.objects import Json
from nodeagent.fleet.model.budgets import BUDGETS_UNREAD
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.budgets import BudgetInTheWay, budgets_in_the_way
from nodeagent.fleet.reports.parts import Item, documents, grouping, waiting_for
from nodeagent.fleet.reports.unplaced import NotJudged, Unplaced, not_judged_of, not_saved, unplaced_of
from nodeagent.fleet.scheduling.drain import draining
from nodeagent.fleet.scheduling.growth import Growth
from nodeagent.fleet.scheduling.new_nodes import Template
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Placement

NO_AUTOSCALER = "Nodes that an autoscaler would add are not counted."


class NewNodesInZone(Item):
    zone: str
    nodes: int
    decided_by: tuple[str, ...]


@dataclass(frozen=True)
class NewNodes:
    like: str
    zones: Sequence[NewNodesInZone]
    limits: Mapping[str, int]  # Of each, by CSI driver.

    @property
    def total(self) -> int:
        return sum(each.nodes for each in self.zones)

    def document(self) -> Json:
        return {"nodesNeeded": self.total, "like": self.like, "zones": documents(self.zones), "limits": self.limits}


@dataclass(frozen=True)
class Drain:
    nodes: Sequence[str]
    pods: int  # With volumes, that a drain would move.
    other_pods: int
    unplaced: Unplaced
    is_best_case: bool  # The scheduler, taking the pods in another order, may leave more waiting.
    waiting: int  # Other pods, which have no node and may take the same slots.
    budgets: Sequence[BudgetInTheWay]
    not_judged: Sequence[NotJudged]
    by: str | None
    groups: Mapping[str, tuple[int, int]]  # The pods of each, and the unplaced ones.
    new_nodes: NewNodes | None = None  # All the rest is as with these added.

    def document(self) -> Json:
        return {
            **(self.new_nodes.document() if self.new_nodes else {}),
            **self.unplaced.document(),
            "nodes": list(self.nodes),
            "pods": self.pods,
            "otherPods": self.other_pods,
            "waiting": self.waiting,
            "bestCase": self.is_best_case,
            "disruptionBudgets": documents(self.budgets),
            "notJudged": documents(self.not_judged),
            "groups": [{"group": group, "pods": pods, "unplaced": left} for group, (pods, left) in self.groups.items()],
            "note": NO_AUTOSCALER,
        }


def plan_drain(
    fleet: Fleet,
    drained: Collection[str],
    closed: Collection[str] = (),
    by: str | None = None,
) -> Drain:
    """Moves the drained nodes' pods on paper. `closed` nodes keep their pods, and take no more."""
    placement = Placement(fleet)
    with draining(placement, drained, closed) as movers:
        packing = Packing(placement, movers)
        is_best_case, unplaced = packing.may_order_matter(), unplaced_of(placement, packing)
        not_judged = not_judged_of(placement, movers, unplaced)
    pods = [mover.pod for mover in movers if mover.has_volumes]
    moving = {mover.pod.key for mover in movers}
    evicted = (pod for name in sorted(drained) for pod in fleet.pods_by_node[name] if pod.key in moving)
    return Drain(
        nodes=sorted(drained),
        pods=len(pods),
        other_pods=len(movers) - len(pods),
        unplaced=unplaced,
        is_best_case=is_best_case,
        waiting=waiting_for(fleet, {driver for mover in movers for driver in mover.needs.drivers}, drained),
        budgets=budgets_in_the_way(fleet.snapshot, evicted, unplaced.shortages),
        not_judged=[*not_judged, *_unread_budgets(fleet), *not_saved(fleet)],
        by=by,
        groups=_drain_by(fleet, pods, unplaced.shortages, by) if by else {},
    )


def plan_drain_with_new_nodes(
    template: Template,
    drained: Collection[str],
    closed: Collection[str] = (),
    by: str | None = None,
) -> Drain:
    needs = Growth(template, drained, closed).needs()
    grown = template.fleet_with({need.zone: need.nodes for need in needs})
    new_nodes = NewNodes(template.like.node.name, [NewNodesInZone(*need) for need in sorted(needs)], template.limits)
    return replace(plan_drain(grown, drained, closed, by), new_nodes=new_nodes)


def _unread_budgets(fleet: Fleet) -> list[NotJudged]:
    cause = fleet.snapshot.unread_extras.get(BUDGETS_UNREAD)
    return [NotJudged(f"{BUDGETS_UNREAD}, since {cause}")] if cause else []


def _drain_by(fleet: Fleet, pods: Iterable[Pod], unplaced: Container[str], by: str) -> dict[str, tuple[int, int]]:
    """The pods and the unplaced ones, by namespace or by a label of the nodes that they leave."""
    groups, group_of = defaultdict(list), grouping(fleet, by)
    for pod in pods:
        group = pod.namespace if by == "namespace" else group_of(fleet.snapshot.nodes[pod.node or ""])
        groups[group].append(pod.key in unplaced)
    return {group: (len(groups[group]), sum(groups[group])) for group in sorted(groups)}
