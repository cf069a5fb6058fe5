"""The fleet as the HTML page draws it: for each CSI driver, the pools by zone, and each node's slots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from nodeagent.base.records import Record
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.reports.parts import Selection, grouping
from nodeagent.fleet.reports.status import Row, rows_of


class SlotStates(Record, order=True):
    """A machine's slots by what takes them, in the order in which they are drawn."""

    foreign: int
    used: int
    free: int
    stranded: int

    @property
    def by_state(self) -> dict[str, int]:
        return msgspec.structs.asdict(self)

    @property
    def total(self) -> int:
        return self.foreign + self.used + self.free + self.stranded


class DrawnNode(Record):
    name: str
    pool: str
    zone: str
    limit: int
    slots: SlotStates
    is_measured: bool  # By an agent. Without one, nothing tells of foreign slots.
    obstacle: str | None  # What keeps a new pod off it.
    has_problem: bool


class Picture(Record):
    """The nodes of one CSI driver."""

    driver: str
    nodes: Sequence[DrawnNode]  # By pool and zone, and in each the fullest first.
    unlimited: int  # The other nodes that attach its volumes, and have no limit to draw.


class FleetPictures(Record):
    taken_at: float
    pictures: Sequence[Picture]


def total_of(nodes: Iterable[DrawnNode]) -> SlotStates:
    totals: Counter[str] = Counter(SlotStates(0, 0, 0, 0).by_state)
    for node in nodes:
        totals.update(node.slots.by_state)
    return SlotStates(**totals)


def pictures_of(fleet: Fleet, selection: Selection, problems: Iterable[Problem]) -> FleetPictures:
    troubled, pool_of = {problem.node for problem in problems if not problem.is_warning}, grouping(fleet, "pool")
    selected = [usage for name, usage in fleet.nodes.items() if selection.has(name)]
    drawn: defaultdict[str, list[DrawnNode]] = defaultdict(list)
    unlimited: defaultdict[str, int] = defaultdict(int)
    for usage in selected:
        node, rows = usage.node, {row.driver: row for row in rows_of(fleet, usage)}
        for driver in (driver for driver in usage.drivers if selection.has(None, driver)):
            if row := rows.get(driver):
                drawn_node = DrawnNode(
                    name=node.name,
                    pool=pool_of(node),
                    zone=node.zone or "",
                    limit=row.limit,
                    slots=_slots_of(usage, row),
                    is_measured=node.has_report,
                    obstacle=row.obstacle,
                    has_problem=node.name in troubled,
                )
                drawn[driver].append(drawn_node)
            elif fleet.needs_attach(driver) and usage.csinode.is_known:
                unlimited[driver] += 1
    pictures = [
        Picture(name, sorted(drawn[name], key=_order), unlimited[name]) for name in sorted({*drawn, *unlimited})
    ]
    return FleetPictures(fleet.snapshot.taken_at, pictures)


def _slots_of(usage: NodeUsage, row: Row) -> SlotStates:
    stranded = row.stranded_slots
    if stranded is None:
        machine = usage.machine_for(row.driver)
        stranded = machine.with_every_interface - row.limit if machine else 0
    above_the_limit = max(0, row.used - row.limit)  # They fill slots that would otherwise be stranded.
    return SlotStates(row.foreign_slots or 0, row.used, row.free, max(0, stranded - above_the_limit))


def _order(node: DrawnNode) -> tuple[str, str, int, bool, SlotStates, str]:
    return node.pool, node.zone, node.slots.free, not node.has_problem, node.slots, node.name
