"""What `fit --drain` and `fit --each` show: whether nodes can be drained or lost."""

import gc
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import grouping, waiting_for
from nodeagent.fleet.scheduling.growth import Growth, Template, ZoneNeed
from nodeagent.fleet.scheduling.needs import PodInfo, SelectorIndex
from nodeagent.fleet.scheduling.outcome import FitVerdict, Judge, NotJudged, Outcome, joined, worst_of
from nodeagent.fleet.scheduling.placement import Move, Placement, draining, moving

NO_AUTOSCALER = "Nodes that an autoscaler would add are not counted."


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


def with_new_nodes(template: Template, move: Move) -> tuple[Fleet, NewNodes]:
    """The fleet with as many nodes more as the move needs."""
    needs = Growth(template, move).needs()
    grown = template.fleet_with({need.zone: need.nodes for need in needs})
    return grown, NewNodes(template.like.node.name, sorted(needs), template.limits)


class Plan(Record):
    """What would become of a move."""

    nodes: Sequence[str]  # That are drained.
    pods: int  # With volumes, that need a node.
    other_pods: int
    outcome: Outcome
    waiting: int  # Other pods, which have no node and may take the same slots.
    budgets: Sequence[BudgetInTheWay]
    by: str | None
    groups: Mapping[str, tuple[int, int]]  # The pods of each, and the unplaced ones.
    new_nodes: NewNodes | None = None  # All the rest is as with these added.

    @property
    def verdict(self) -> FitVerdict:
        return self.outcome.verdict

    def document(self) -> Json:
        return {
            "verdict": self.verdict.value,
            **(self.new_nodes.document() if self.new_nodes else {}),
            **self.outcome.unplaced.document(),
            "nodes": list(self.nodes),
            "pods": self.pods,
            "otherPods": self.other_pods,
            "waiting": self.waiting,
            "bestCase": self.outcome.is_best_case,
            "disruptionBudgets": to_builtins(self.budgets),
            "notJudged": to_builtins(self.outcome.not_judged),
            "groups": [{"group": group, "pods": pods, "unplaced": left} for group, (pods, left) in self.groups.items()],
            "note": NO_AUTOSCALER,
        }


def plan_drain(fleet: Fleet, move: Move, by: str | None = None, template: Template | None = None) -> Plan:
    """Moves the drained nodes' pods on paper. With a template, as many nodes are added first as they need."""
    fleet, new_nodes = with_new_nodes(template, move) if template else (fleet, None)
    placement = Placement(fleet, shares_claims=True)
    judge = Judge(placement)
    with moving(placement, move) as pods:
        return replace(plan_of(fleet, move, pods, judge.outcome(pods), by), new_nodes=new_nodes)


def plan_of(fleet: Fleet, move: Move, needy: Sequence[PodInfo], outcome: Outcome, by: str | None = None) -> Plan:
    pods = [pod_info.pod for pod_info in needy if pod_info.has_volumes]
    keys, unplaced = {pod_info.pod.key for pod_info in needy}, outcome.unplaced.shortages
    evicted = (pod for name in sorted(move.drained) for pod in fleet.pods_by_node[name] if pod.key in keys)
    return Plan(
        nodes=sorted(move.drained),
        pods=len(pods),
        other_pods=len(needy) - len(pods),
        outcome=outcome,
        waiting=waiting_for(fleet, {driver for pod_info in needy for driver in pod_info.needs.drivers}, move.drained),
        budgets=budgets_in_the_way(fleet.snapshot, evicted, unplaced),
        by=by,
        groups=_drain_by(fleet, pods, unplaced, by) if by else {},
    )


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
    outcomes: Mapping[str, Outcome]  # By node or zone, where its loss is not known to fit.
    not_judged: Sequence[NotJudged]

    @property
    def verdict(self) -> FitVerdict:
        verdicts = [outcome.verdict for outcome in self.outcomes.values()]
        return worst_of([Outcome(not_judged=self.not_judged).verdict, *verdicts])

    @property
    def cannot_lose(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.unplaced.with_volumes]

    @property
    def uncertain(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.verdict is FitVerdict.MAY_FIT]

    def document(self) -> Json:
        short = {name: outcome for name, outcome in self.outcomes.items() if outcome.unplaced.shortages}
        return {
            "verdict": self.verdict.value,
            "cannotLose": self.cannot_lose,
            "uncertain": self.uncertain,
            "each": self.each,
            "tried": self.tried,
            "bestCase": any(outcome.is_best_case for outcome in self.outcomes.values()),
            "losses": [{"name": name, **outcome.unplaced.document()} for name, outcome in short.items()],
            "notJudged": to_builtins(self.not_judged),
            "note": NO_AUTOSCALER,
        }


def try_each(fleet: Fleet, each: str, nodes: Collection[str]) -> Losses:
    """Drains each of the nodes alone, or all of them that are in one zone. The pods may go to any other node."""
    groups = defaultdict(list)
    for name in sorted(nodes):
        if group := name if each == "node" else fleet.snapshot.nodes[name].zone:
            groups[group].append(name)
    placement, outcomes = Placement(fleet, shares_claims=True), {}
    judge, not_judged = Judge(placement), list[NotJudged]()
    for group in sorted(groups):
        with draining(placement, groups[group]) as replacements:
            outcome = judge.outcome(replacements)
        gc.collect(generation=0)  # The commands switch the collector off, and each drain leaves its proof behind.
        not_judged += outcome.not_judged
        if outcome.verdict is not FitVerdict.FITS:
            outcomes[group] = outcome
    if zoneless := sorted(set(nodes).difference(*groups.values())):
        not_judged.append(NotJudged(f"the loss of {some_of(zoneless)}, because the zone label is missing"))
    return Losses(each, len(groups), outcomes, joined(not_judged))
