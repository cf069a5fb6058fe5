"""What `status` and the controller's metrics show: the problems, and the fleet's slots by node and summed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.fleet.model.constraints import CPU, MEMORY
from nodeagent.fleet.model.node_limit import NodeLimit
from nodeagent.fleet.model.selectors import Toleration, tolerates
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.model.waste import idle_on
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.parts import Selection, document_of_findings, grouping
from nodeagent.fleet.reports.verdict import Verdict, verdict_of
from nodeagent.fleet.scheduling.needs import Needs
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import driver_of

# Why free slots are not usable, beside what keeps a pod off a node.
NO_DRIVER, LOWER_COUNT = "no driver", "lower count"


class Row(Record):
    node: str
    driver: str
    limit: int
    used: int
    free: int
    enforced: bool | None  # None where the agent has no limit to enforce.
    reason: str | None
    count: int | None
    machine_type: str
    source: str
    foreign_slots: int | None  # None where no agent has looked.
    stranded_slots: int | None
    usable: int  # The free slots that a new Linux pod can get, with only the tolerations that were given.
    obstacle: str | None  # What keeps such a pod off the node.
    taints: tuple[str, ...]  # The keys of those that it does not tolerate.
    overpromised_slots: int = 0  # What the CSI driver reports beyond the limit.


class Total(Record):
    driver: str
    nodes: int
    limit: int
    used: int
    free: int
    full_nodes: int
    usable: int
    out_of_reach: dict[str, int]  # The free slots that are not usable, by obstacle.
    corrected_nodes: int = 0  # Nodes on which the scheduler obeys a limit below the CSI driver's.
    corrected_slots: int = 0
    corrected_full_nodes: int = 0
    group: str | None = None  # The value of the label that they are summed by. Empty for nodes without it.
    idle_cpu: float | None = None  # Only for a pool: the CPUs, and the bytes of memory, that no pod requests.
    idle_memory: int | None = None

    @property
    def corrections(self) -> str | None:
        """What the agents have corrected, in words. None where that is nothing."""
        if not self.corrected_nodes:
            return None
        nodes, slots = plural(self.corrected_nodes, "node"), plural(self.corrected_slots, "slot")
        text = f"Corrected the CSINode count on {nodes}, by {slots} in all."
        if self.corrected_full_nodes:
            text += f" On {plural(self.corrected_full_nodes, 'full node')}, the next pod would have hung."
        return text


class NamespaceUse(Record):
    group: str
    driver: str
    pods: int
    used: int
    waiting: int  # Pods for which the scheduler has chosen no node.


class Status(Record):
    namespace: str | None  # Where the report is narrowed to one.
    verdict: Verdict
    problems: Sequence[Problem]
    ignored: Sequence[Problem]
    limits: Sequence[Row]  # The nodes with a problem first, and then the fullest.
    totals: Sequence[Total]
    by: str | None = None
    groups: Sequence[Total] | Sequence[NamespaceUse] = ()
    lacks_counts: bool = False

    def document(self) -> Json:
        document = document_of_findings(self.problems, self.ignored, self.namespace)
        document |= {"limits": to_builtins(self.limits), "totals": to_builtins(self.totals)}
        if self.by:
            document["groups"] = to_builtins(self.groups)
        return document


def status_of(
    fleet: Fleet, selection: Selection, by: str | None = None, tolerations: tuple[Toleration, ...] = ()
) -> Status:
    """The problems, rows and totals that `status` shows. `by` is `namespace`, `zone`, `pool`, or any label."""
    problems, ignored = selection.findings(fleet.snapshot, find_problems(fleet, is_shown=selection.has))
    troubled = {problem.node for problem in problems if not problem.is_warning}
    nodes = [usage for name, usage in fleet.nodes.items() if selection.has(name)]
    rows = [row for usage in nodes for row in rows_of(fleet, usage, tolerations) if selection.has(None, row.driver)]
    rows.sort(key=lambda row: (row.node not in troubled, row.limit - row.used, row.node, row.driver))
    verdict = verdict_of(len(nodes), problems, ignored)
    status = Status(selection.namespace, verdict, problems, ignored, rows, totals_of(rows), by)
    status = replace(status, lacks_counts=fleet.snapshot.lacks(Missing.NODES, Missing.CSI_NODES))
    if by == "namespace":
        uses = use_by_namespace(fleet, rows)
        return replace(status, groups=[use for use in uses if selection.namespace in (None, use.group)])
    return replace(status, groups=totals_by(fleet, rows, by)) if by else status


def rows_of(fleet: Fleet, usage: NodeUsage, tolerations: tuple[Toleration, ...] = ()) -> Iterator[Row]:
    needs = Needs(tolerations=tolerations)
    taints = tuple(taint.key for taint in usage.node.taints if not tolerates(tolerations, taint))
    for driver in usage.drivers:
        limit, free = usage.limit(driver), usage.free(driver)
        if limit.volumes is None or free is None:
            continue
        decision, verdict = usage.node.decisions.get(driver, Decision(driver, None)), fleet.verdict(usage, driver)
        obstacle = (
            needs.obstacle_on(usage.node) if driver in usage.csinode.counts or not usage.csinode.is_known else NO_DRIVER
        )
        yield Row(
            node=usage.node.name,
            driver=driver,
            limit=limit.volumes,
            used=usage.used(driver),
            free=free,
            enforced=verdict.enforced if verdict else None,
            reason=verdict.reason if verdict else None,
            count=usage.csinode.counts.get(driver),
            machine_type=usage.node.machine_type,
            source=_source_of(limit, decision),
            foreign_slots=sum((decision.foreign_slots or {}).values()) if usage.node.has_report else None,
            stranded_slots=decision.stranded if usage.node.has_report else None,
            usable=0 if obstacle else int(usage.usable(driver)),
            obstacle=obstacle,
            taints=taints,
            overpromised_slots=decision.overpromised_by(usage.node.answers.get(driver)),
        )


def _source_of(limit: NodeLimit, decision: Decision) -> str:
    if limit.is_capped_by_table:
        return "table"
    return "rule" if decision.is_set_by_rule else driver_of(decision.chosen or "csinode")


def totals_of(rows: Sequence[Row], group: str | None = None) -> list[Total]:
    by_driver = defaultdict(list)
    for row in rows:
        by_driver[row.driver].append(row)
    return [_total_of(driver, own, group) for driver, own in sorted(by_driver.items())]


def _total_of(driver: str, rows: Sequence[Row], group: str | None) -> Total:
    corrected = [row for row in rows if row.enforced and row.overpromised_slots]
    return Total(
        driver=driver,
        nodes=len(rows),
        limit=sum(row.limit for row in rows),
        used=sum(row.used for row in rows),
        free=sum(row.free for row in rows),
        full_nodes=sum(row.free == 0 for row in rows),
        usable=sum(row.usable for row in rows),
        out_of_reach=_out_of_reach(rows),
        corrected_nodes=len(corrected),
        corrected_slots=sum(row.overpromised_slots for row in corrected),
        corrected_full_nodes=sum(row.free == 0 for row in corrected),
        group=group,
    )


def _out_of_reach(rows: Sequence[Row]) -> dict[str, int]:
    slots: Counter[str] = Counter()
    for row in rows:
        slots[row.obstacle or LOWER_COUNT] += row.free - row.usable
    return {obstacle: count for obstacle, count in sorted(slots.items()) if count}


def totals_by(fleet: Fleet, rows: Sequence[Row], by: str) -> list[Total]:
    groups, group_of = defaultdict(list), grouping(fleet, by)
    for row in rows:
        groups[group_of(fleet.snapshot.nodes[row.node])].append(row)
    totals = [total for group in sorted(groups) for total in totals_of(groups[group], group)]
    if by != "pool" or fleet.snapshot.pods is None:
        return totals
    return [_with_idle(fleet, total, groups[total.group or ""]) for total in totals]


def _with_idle(fleet: Fleet, total: Total, rows: Sequence[Row]) -> Total:
    idle = idle_on(fleet, [row.node for row in rows if row.driver == total.driver])
    return replace(total, idle_cpu=idle[CPU].amount / 1000, idle_memory=idle[MEMORY].amount)


def use_by_namespace(fleet: Fleet, rows: Sequence[Row]) -> list[NamespaceUse]:
    """The slots that each namespace's pods take. A volume takes one on each node that has it."""
    used: Counter[tuple[str, str]] = Counter()
    pods = defaultdict(set)
    for row in rows:
        for handle, users in fleet.nodes[row.node].users.get(row.driver, {}).items():
            for namespace in {pod.namespace for pod in users} or [""]:
                used[namespace, row.driver] += 1 if Volume(row.driver, handle).is_counted else 0
            for pod in users:
                pods[pod.namespace, row.driver].add(pod.key)
    drivers = {row.driver for row in rows}
    waiting = Counter(
        (pod.namespace, driver)
        for pod in fleet.waiting_pods
        for driver in drivers & {volume.driver for volume in fleet.volumes_of(pod)}
    )
    return [NamespaceUse(*key, len(pods[key]), used[key], waiting[key]) for key in sorted({*used, *waiting})]


class PoolSlots(Record):
    limit: float
    free: float  # Taints are a pool's own, so slots behind them count. Those of cordoned and unready nodes do not.
    spare: float  # The free slots that the other nodes would keep after taking one node's volumes, at worst.


class _NodeSlots(Record):
    limit: float
    used: int
    free: float


def slots_by_pool(fleet: Fleet) -> dict[tuple[str, str, str], PoolSlots]:
    """By pool, zone and CSI driver. There is no entry where one of the nodes has no limit."""
    pools = defaultdict(list)
    for usage in fleet.nodes.values():
        node, pool = usage.node, fleet.pool_of(usage.node)
        for driver in usage.csinode.counts:
            limit, used = usage.limit(driver).usable, usage.used(driver)
            free = usage.usable(driver) if node.is_open else 0
            if node.is_open or used:  # A node that has been emptied is on its way out.
                pools[pool, node.zone or "", driver].append(_NodeSlots(limit, used, free))
    return {key: _summed(nodes) for key, nodes in pools.items() if all(node.limit != math.inf for node in nodes)}


def _summed(nodes: list[_NodeSlots]) -> PoolSlots:
    free = sum(node.free for node in nodes)
    return PoolSlots(sum(node.limit for node in nodes), free, min(free - node.free - node.used for node in nodes))
