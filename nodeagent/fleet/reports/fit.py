"""What `fit` shows: whether nodes can be drained or lost, and how many more pods a fleet holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import OF_SAVED_FILES, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.constraints import POD_COUNT
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import Toleration
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import grouping, waiting_for
from nodeagent.fleet.scheduling.growth import Growth, Template, ZoneNeed
from nodeagent.fleet.scheduling.needs import Needs, PodInfo, SelectorIndex
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import (
    NAMESPACE_LABELS,
    PREEMPTION,
    Placement,
    beyond_the_model,
    draining,
    outranks_a_neighbour,
)
from nodeagent.fleet.scheduling.shortage import Shortage, Shortages

NO_AUTOSCALER = "Nodes that an autoscaler would add are not counted."

NO_REQUESTS = "These pods request no CPU or memory, and have no affinity."
AT_POD_LIMIT = "at their limit of pods by then"


class Unplaced(Record):
    with_volumes: Sequence[str]  # As namespace/name.
    others: Sequence[str]
    shortages: Mapping[str, Shortage]  # By pod, with volumes or without.

    def document(self) -> Json:
        return {
            "unplaced": list(self.with_volumes),
            "otherUnplaced": list(self.others),
            "reasons": {key: self.shortages[key].text for key in self.with_volumes},
            "otherReasons": {key: self.shortages[key].text for key in self.others},
            "decidedBy": {key: list(shortage.decided_by) for key, shortage in self.shortages.items()},
        }


class NotJudged(Record):
    what: str
    pods: tuple[str, ...] = ()  # Empty where it is of no pod in particular.


def _not_read(fleet: Fleet) -> list[NotJudged]:
    return [NotJudged(str(gap)) for gap in fleet.snapshot.gaps_in(Missing.BUDGETS, *OF_SAVED_FILES)]


def unplaced_of(placement: Placement, packing: Packing) -> Unplaced:
    left = packing.left
    with placement.with_added(packing.places if left else {}):
        shortages = Shortages(placement)
        by_key = {replacement.pod.key: shortages.of_refused(replacement) for replacement in left}
    with_volumes = [replacement.pod.key for replacement in left if replacement.has_volumes]
    return Unplaced(with_volumes, [replacement.pod.key for replacement in left if not replacement.has_volumes], by_key)


def not_judged_of(placement: Placement, replacements: Iterable[PodInfo], unplaced: Unplaced) -> list[NotJudged]:
    pods: dict[str, list[str]] = defaultdict(list, {NAMESPACE_LABELS: []} if placement.lacks_namespace_labels else {})
    for replacement in replacements:
        for what in beyond_the_model(placement, replacement):
            pods[what].append(replacement.pod.key)
        if replacement.pod.key in unplaced.shortages and outranks_a_neighbour(placement, replacement):
            pods[PREEMPTION].append(replacement.pod.key)
    return [NotJudged(what, tuple(keys)) for what, keys in sorted(pods.items())]


class BudgetInTheWay(Record):
    budget: str  # namespace/name
    allowed: int
    pods: tuple[str, ...]  # The pods that it guards on the drained nodes.
    blocks: bool  # The drain may never end. Otherwise it only waits for replacements to be ready.
    reason: str


def budgets_in_the_way(snapshot: Snapshot, pods: Iterable[Pod], unplaced: Container[str]) -> list[BudgetInTheWay]:
    """Returns the budgets that would block the drain, and then those that would only slow it down."""
    names = defaultdict(list)
    for name, budget in snapshot.budgets.items():
        names[budget.pods].append(name)
    index, guarded, overlaps = SelectorIndex(names, snapshot.namespaces), defaultdict(list), Counter[str]()
    for pod in (pod for pod in pods if not (pod.is_pending or pod.is_terminating)):  # No budget guards the others.
        own = [name for selector in index.selecting(pod) for name in names[selector]]
        for name in own:
            overlaps[name] += len(own) - 1
            if len(own) > 1 or pod.is_ready or not snapshot.budgets[name].lets_unready_go:
                guarded[name].append(pod.key)

    found = []
    for name, keys in sorted(guarded.items()):
        allowed, waiting = snapshot.budgets[name].allowed, sum(key in unplaced for key in keys)
        if overlaps[name]:
            blocks, reason = True, "shares a pod with another budget, and the API server never evicts such a pod"
        elif len(keys) <= allowed:
            continue
        elif not allowed:
            blocks, reason = True, "allows no eviction now"
        elif waiting >= allowed:
            blocks, reason = True, f"allows {plural(allowed, 'eviction')}, which pods with no room may use up"
        else:
            blocks, reason = (
                False,
                f"allows {plural(allowed, 'eviction')} at a time, so the drain waits for replacements",
            )
        found.append(BudgetInTheWay(name, allowed, tuple(keys), blocks, reason))
    return sorted(found, key=lambda each: not each.blocks)


class NewNodes(Record):
    like: str
    zones: Sequence[ZoneNeed]
    limits: Mapping[str, int]  # A new node's limits, by CSI driver.

    @property
    def total(self) -> int:
        return sum(zone.nodes for zone in self.zones)

    def document(self) -> Json:
        return {"nodesNeeded": self.total, "like": self.like, "zones": to_builtins(self.zones), "limits": self.limits}


class Drain(Record):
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
            "disruptionBudgets": to_builtins(self.budgets),
            "notJudged": to_builtins(self.not_judged),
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
    with draining(placement, drained, closed) as replacements:
        packing = Packing(placement, replacements)
        is_best_case, unplaced = packing.may_order_matter(), unplaced_of(placement, packing)
        not_judged = not_judged_of(placement, replacements, unplaced)
    pods = [replacement.pod for replacement in replacements if replacement.has_volumes]
    moving = {replacement.pod.key for replacement in replacements}
    evicted = (pod for name in sorted(drained) for pod in fleet.pods_by_node[name] if pod.key in moving)
    return Drain(
        nodes=sorted(drained),
        pods=len(pods),
        other_pods=len(replacements) - len(pods),
        unplaced=unplaced,
        is_best_case=is_best_case,
        waiting=waiting_for(
            fleet, {driver for replacement in replacements for driver in replacement.needs.drivers}, drained
        ),
        budgets=budgets_in_the_way(fleet.snapshot, evicted, unplaced.shortages),
        not_judged=[*not_judged, *_not_read(fleet)],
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
    new_nodes = NewNodes(template.like.node.name, sorted(needs), template.limits)
    return replace(plan_drain(grown, drained, closed, by), new_nodes=new_nodes)


def _drain_by(fleet: Fleet, pods: Iterable[Pod], unplaced: Container[str], by: str) -> dict[str, tuple[int, int]]:
    """The pods and the unplaced ones, by namespace or by a label of the nodes that they leave."""
    groups, group_of = defaultdict(list), grouping(fleet, by)
    for pod in pods:
        group = pod.namespace if by == "namespace" else group_of(fleet.snapshot.nodes[pod.node or ""])
        groups[group].append(pod.key in unplaced)
    return {group: (len(groups[group]), sum(groups[group])) for group in sorted(groups)}


class Losses(Record):
    each: str  # "node" or "zone".
    tried: int
    unplaced: Mapping[str, Unplaced]  # By node or zone, where its loss leaves a pod waiting.
    not_judged: Sequence[NotJudged]

    @property
    def cannot_lose(self) -> list[str]:
        return [name for name, unplaced in self.unplaced.items() if unplaced.with_volumes]

    @property
    def is_best_case(self) -> bool:
        """To tell for each drain whether the scheduler's order matters would take too long."""
        return len(self.cannot_lose) < self.tried

    def document(self) -> Json:
        return {
            "cannotLose": self.cannot_lose,
            "each": self.each,
            "tried": self.tried,
            "bestCase": self.is_best_case,
            "losses": [{"name": name, **unplaced.document()} for name, unplaced in self.unplaced.items()],
            "notJudged": to_builtins(self.not_judged),
            "note": NO_AUTOSCALER,
        }


def try_each(fleet: Fleet, each: str, nodes: Collection[str]) -> Losses:
    """Drains each of the nodes alone, or all of them that are in one zone. The pods may go to any other node."""
    groups = defaultdict(list)
    for name in sorted(nodes):
        if group := name if each == "node" else fleet.snapshot.nodes[name].zone:
            groups[group].append(name)
    placement, losses = Placement(fleet), {}
    not_judged: defaultdict[str, list[str]] = defaultdict(list)
    for group in sorted(groups):
        with draining(placement, groups[group]) as replacements:
            unplaced = unplaced_of(placement, Packing(placement, replacements))
            for item in not_judged_of(placement, replacements, unplaced):
                not_judged[item.what] += item.pods
        if unplaced.shortages:
            losses[group] = unplaced
    items = [NotJudged(what, tuple(pods)) for what, pods in sorted(not_judged.items())] + _not_read(fleet)
    if zoneless := sorted(set(nodes).difference(*groups.values())):
        items.append(NotJudged(f"the loss of {some_of(zoneless)}, because the zone label is missing"))
    return Losses(each, len(groups), losses, items)


class Room(Record):
    driver: str
    volumes: int  # How many each new pod has.
    by_node: Mapping[str, float]  # Pods; infinite where the driver has no limit.
    out_of_reach: Mapping[str, float]  # The pods that other nodes would hold, by what keeps them off.
    waiting: int  # Pods that have no node, and may take the same slots.
    by: str | None
    groups: Mapping[str, float]

    @property
    def total(self) -> float:
        return sum(self.by_node.values())

    def document(self) -> Json:
        return {
            "room": _finite(self.total),
            "driver": self.driver,
            "volumes": self.volumes,
            "waiting": self.waiting,
            "outOfReach": {obstacle: _finite(pods) for obstacle, pods in self.out_of_reach.items()},
            "groups": [{"group": group, "room": _finite(pods)} for group, pods in self.groups.items()],
            "note": NO_REQUESTS,
        }


def _finite(pods: float) -> float | None:
    return None if pods == math.inf else pods


def room_for(
    fleet: Fleet,
    nodes: Iterable[str],
    driver: str,
    volumes: int,
    tolerations: tuple[Toleration, ...] = (),
    by: str | None = None,
) -> Room:
    """The room for new pods with that many new volumes and those tolerations."""
    running = [fleet.nodes[name] for name in nodes if driver in fleet.nodes[name].csinode.counts]
    needs = Needs(
        tolerations=tolerations,
        is_windows=all(usage.node.is_windows for usage in running),
    )
    by_node = {}
    out_of_reach: dict[str, float] = defaultdict(int)
    for usage in running:
        free = usage.usable(driver)
        pods = free if free == math.inf else free // volumes
        obstacle, most = needs.obstacle_on(usage.node), math.inf
        if obstacle:
            most = 0
        elif pods != math.inf:
            most = max(0, fleet.unrequested(usage.node.name).get(POD_COUNT, math.inf))
        by_node[usage.node.name] = min(pods, most)
        if pods > most:
            out_of_reach[obstacle or AT_POD_LIMIT] += pods - most
    groups = _room_by(fleet, by_node, by) if by else {}
    return Room(driver, volumes, by_node, dict(sorted(out_of_reach.items())), waiting_for(fleet, [driver]), by, groups)


def _room_by(fleet: Fleet, by_node: Mapping[str, float], by: str) -> dict[str, float]:
    groups: dict[str, float] = defaultdict(int)
    group_of = grouping(fleet, by)
    for name, pods in by_node.items():
        groups[group_of(fleet.snapshot.nodes[name])] += pods
    return dict(sorted(groups.items()))
