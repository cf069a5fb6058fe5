"""What `audit` shows: the problems, what the scheduler believes beside what the tables allow, and what to install."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import to_builtins
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.counts import has_room_for_interfaces
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.autoscalers import Autoscaler, autoscalers_of, cluster_autoscaler_problems
from nodeagent.fleet.reports.parts import Selection, document_of_findings
from nodeagent.fleet.reports.setup import ControlPlane, Setup, setup_for, why_not_to_install
from nodeagent.fleet.reports.verdict import Verdict, verdict_of

BLIND_SPOTS = (
    "disks that were attached outside Kubernetes",
    "how many network interfaces a node has now",
    "the limit of a machine type that volume-limits does not know",
)


class Comparison(Record):
    driver: str
    machine_type: str
    zone: str
    count: int | None  # What the scheduler believes. None is no limit.
    nodes: int
    most_used: int
    table_least: int | None  # With every network interface.
    table_most: int | None
    is_count_known: bool = True

    @property
    def believed(self) -> str:
        if not self.is_count_known:
            return "unknown"
        return "no limit" if self.count is None else str(self.count)

    @property
    def table(self) -> str | None:
        if self.table_least != self.table_most:
            return f"{self.table_least} to {self.table_most}"
        return None if self.table_most is None else str(self.table_most)


class Audit(Record):
    namespace: str | None  # Where the report is narrowed to one.
    problems: Sequence[Problem]
    ignored: Sequence[Problem]
    nodes: int
    comparisons: Sequence[Comparison]
    setup: Setup
    autoscalers: Sequence[Autoscaler]
    gaps: Sequence[Gap]
    nodes_with_room_for_interfaces: int = 0  # They would be CountAtRisk if they used more slots.

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.nodes, self.problems, self.ignored, bool(self.autoscaler_gaps))

    @property
    def interfaces_note(self) -> str:
        """Tells of the nodes that have no CountAtRisk only because they are far from full. Empty for none."""
        if not self.nodes_with_room_for_interfaces:
            return ""
        nodes = plural(self.nodes_with_room_for_interfaces, "node")
        return f"New network interfaces could take slots on {nodes} with room to spare, which is no risk yet."

    @property
    def autoscaler_gaps(self) -> list[Gap]:
        """What the reader was forbidden. An autoscaler that saved files do not show hides no problem."""
        return [gap for gap in self.gaps if gap.missing is Missing.AUTOSCALERS and not gap.lack]

    @property
    def has_advice(self) -> bool:
        """Whether to say what to install. That is for the whole cluster, and needs its counts to have been read."""
        return not self.namespace and not any(gap.missing in (Missing.NODES, Missing.CSI_NODES) for gap in self.gaps)

    def document(self) -> Json:
        return document_of_findings(self.problems, self.ignored, self.namespace) | {
            "groups": to_builtins(self.comparisons),
            "nodesWithRoomForInterfaces": self.nodes_with_room_for_interfaces,
            "notSeen": BLIND_SPOTS,
            "notRead": {gap.subject: gap.cause for gap in self.gaps},
            "enforcement": self.setup.document(),
            "autoscalers": [autoscaler.document() for autoscaler in self.autoscalers],
        }


def audit_of(fleet: Fleet, selection: Selection, plane: ControlPlane, rules_namespace: str | None) -> Audit:
    """`rules_namespace` is the namespace whose ConfigMaps the snapshot has, or None where they were not read."""
    autoscalers = autoscalers_of(fleet, plane.version, plane.autoscaler_status)
    allows_agents = why_not_to_install(fleet, plane) is None
    found = [
        *find_problems(fleet, expect_agents=False, allows_agents=allows_agents),
        *(problem for autoscaler in autoscalers for problem in autoscaler.problems),
        *cluster_autoscaler_problems(fleet, autoscalers),
    ]
    problems, ignored = selection.findings(fleet.snapshot, found)
    # One chart serves them all.
    of_every_namespace, _ = replace(selection, namespace=None).findings(fleet.snapshot, found)
    nodes = [usage for name, usage in fleet.nodes.items() if selection.has(name)]
    comparisons = [comparison for comparison in compare(fleet, nodes) if selection.has(None, comparison.driver)]
    startup_taints = (found.startup_taint for found in autoscalers if found.startup_taint != names.STARTUP_TAINT)
    setup = setup_for(fleet, plane, of_every_namespace, next(startup_taints, names.STARTUP_TAINT), rules_namespace)
    if not allows_agents:
        autoscalers = [autoscaler.without_the_chart() for autoscaler in autoscalers]
    gaps = list(fleet.snapshot.gaps)
    for gap in fleet.snapshot.gaps_in(Missing.DEPLOYMENTS):
        gaps.append(replace(gap, missing=Missing.AUTOSCALERS, own_subject="the Deployments, to find autoscalers"))
    gaps += plane.gaps
    with_room = sum(_has_room_for_interfaces(fleet, usage, selection) for usage in nodes)
    return Audit(selection.namespace, problems, ignored, len(nodes), comparisons, setup, autoscalers, gaps, with_room)


def _has_room_for_interfaces(fleet: Fleet, usage: NodeUsage, selection: Selection) -> bool:
    drivers = (driver for driver in usage.csinode.counts if selection.has(None, driver))
    return any(has_room_for_interfaces(fleet, usage, driver) for driver in drivers)


def compare(fleet: Fleet, nodes: Iterable[NodeUsage]) -> list[Comparison]:
    """Compares the counts with the tables, once for each CSI driver, machine type, zone and count.

    A driver with neither a count nor an attach gets no comparison.
    """
    alike = defaultdict(list)
    for usage in nodes:
        is_known = usage.csinode.is_known
        for driver in usage.csinode.counts if is_known else usage.drivers:
            count = usage.limit(driver).believed
            if count is not None or fleet.needs_attach(driver):
                alike[driver, usage.node.machine_type, usage.node.zone or "", count, is_known].append(usage)
    comparisons = []
    for (driver, machine_type, zone, count, is_known), group in alike.items():
        machine = group[0].machine_for(driver)
        least, most = (machine.with_every_interface, machine.limit) if machine else (None, None)
        most_used = max(usage.used(driver) for usage in group)
        comparisons.append(Comparison(driver, machine_type, zone, count, len(group), most_used, least, most, is_known))
    return sorted(comparisons, key=lambda each: (each.driver, each.machine_type, each.zone, each.count or 0))
