"""What `audit` shows: the problems, what the scheduler believes beside what the tables allow, and what to install."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import to_builtins

from nodeagent.base import names
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, by_severity
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.autoscalers import Autoscaler, autoscalers_of, cluster_autoscaler_problems
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.setup import ControlPlane, Setup, setup_for, why_not_to_install

BLIND_SPOTS = (
    "disks that were attached outside Kubernetes",
    "how many network interfaces a node has now",
    "the limit of a machine type that is in no table",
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

    @property
    def believed(self) -> str:
        return "no limit" if self.count is None else str(self.count)

    @property
    def table(self) -> str | None:
        if self.table_least != self.table_most:
            return f"{self.table_least} to {self.table_most}"
        return None if self.table_most is None else str(self.table_most)


class Audit(Record):
    problems: Sequence[Problem]
    nodes: int
    comparisons: Sequence[Comparison]
    setup: Setup
    autoscalers: Sequence[Autoscaler]
    gaps: Sequence[Gap]

    @property
    def autoscaler_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.missing is Missing.AUTOSCALERS]

    @property
    def lacks_the_fleet(self) -> bool:
        """Whether no node could be read, so that the advice on what to install rests on nothing."""
        return not self.nodes and any(
            problem.kind is Kind.NOT_CHECKED and not problem.is_warning for problem in self.problems
        )

    def document(self) -> Json:
        return by_severity(self.problems) | {
            "groups": to_builtins(self.comparisons),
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
        *cluster_autoscaler_problems(fleet, autoscalers),
    ]
    problems = [problem for problem in found if selection.has(problem.node, problem.driver)]
    nodes = [usage for name, usage in fleet.nodes.items() if selection.has(name)]
    comparisons = [comparison for comparison in compare(fleet, nodes) if selection.has(None, comparison.driver)]
    startup_taints = (found.startup_taint for found in autoscalers if found.startup_taint != names.STARTUP_TAINT)
    setup = setup_for(fleet, plane, problems, next(startup_taints, names.STARTUP_TAINT), rules_namespace)
    if not allows_agents:
        autoscalers = [autoscaler.without_the_chart() for autoscaler in autoscalers]
    gaps = list(fleet.snapshot.gaps)
    for gap in fleet.snapshot.gaps_in(Missing.DEPLOYMENTS):
        gaps.append(Gap(Missing.AUTOSCALERS, gap.cause, "deployments, to find autoscalers"))
    return Audit(problems, len(nodes), comparisons, setup, autoscalers, [*gaps, *plane.gaps])


def compare(fleet: Fleet, nodes: Iterable[NodeUsage]) -> list[Comparison]:
    """Compares the counts with the tables, once for each CSI driver, machine type, zone and count.

    A driver with neither a count nor an attach gets no comparison.
    """
    alike = defaultdict(list)
    for usage in nodes:
        for driver in usage.csinode.counts:
            count = usage.limit(driver).believed
            if count is not None or fleet.needs_attach(driver):
                alike[driver, usage.node.machine_type, usage.node.zone or "", count].append(usage)
    comparisons = []
    for (driver, machine_type, zone, count), group in alike.items():
        machine = group[0].machine_for(driver)
        least, most = (machine.with_every_interface, machine.limit) if machine else (None, None)
        most_used = max(usage.used(driver) for usage in group)
        comparisons.append(Comparison(driver, machine_type, zone, count, len(group), most_used, least, most))
    return sorted(comparisons, key=lambda each: (each.driver, each.machine_type, each.zone, each.count or 0))
