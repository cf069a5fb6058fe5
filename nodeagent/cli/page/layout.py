"""How the page arranges a report: the problems by cause, and each picture as pools, zones and columns."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nodeagent.base.records import Record
from nodeagent.fleet.problems.groups import Part, ProblemGroup, by_kind, commands_of, groups_of
from nodeagent.fleet.problems.kinds import GlossaryEntry, Kind, glossary
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.reports.picture import DrawnNode, Picture

MOST_DETAILS = 10  # The lines of subjects in one entry.
MOST_NAMED = 60  # A picture of more nodes has a thin column for each, and their names are in a table.
# The blocks of all pictures, and likewise the rows of their tables. That keeps the page under 5 MB, and is enough for
# 5,000 nodes that all differ, with one CSI driver.
MOST_PARTS = 6000
MOST_ALIGNED_ZONES = 4  # More do not fit side by side.


class Entry(Record):
    """The problems that share a cause, as the text has them too."""

    group: ProblemGroup
    is_first_of_kind: bool  # The kind is explained there.

    @property
    def explanation(self) -> GlossaryEntry:
        return glossary()[self.group.first.kind]

    @property
    def parts(self) -> list[Part]:
        return self.group.parts()[:MOST_DETAILS]

    @property
    def commands(self) -> list[str]:
        return commands_of(self.parts)

    @property
    def left_out(self) -> int:
        return len(self.group.problems) - sum(len(part.problems) for part in self.parts)


class Section(Record):
    """The problems, or the warnings."""

    grade: str
    entries: Sequence[Entry]  # The worst first.
    counts: Mapping[Kind, int]  # In the order of the entries.
    left_out: Mapping[Kind, int]


def section_of(problems: Sequence[Problem], grade: str) -> Section:
    groups, left_out = groups_of(problems)
    of_kind = Counter(problem.kind for problem in problems)
    entries, counts = [], {}
    for group in groups:
        kind = group.first.kind
        entries.append(Entry(group, is_first_of_kind=kind not in counts))
        counts[kind] = of_kind[kind]
    return Section(grade, entries, counts, left_out)


def ignored_by_kind(ignored: Iterable[Problem]) -> dict[Kind, Part]:
    return {kind: Part(own) for kind, own in by_kind(ignored).items()}


class Cell(Record):
    """One pool's nodes in one zone."""

    zone: str
    nodes: Sequence[DrawnNode]

    @property
    def runs(self) -> Iterator[list[DrawnNode]]:
        """Neighbours that look alike are drawn as one block, which keeps a large fleet's page small."""
        return (list(run) for _, run in itertools.groupby(self.nodes, lambda node: (node.slots, node.has_problem)))

    @property
    def states(self) -> dict[str, int]:
        """How many nodes are full, have a problem, or take no new pod."""
        states = Counter(node.obstacle for node in self.nodes if node.obstacle)
        states.update("full" for node in self.nodes if not node.slots.free)
        states.update("with a problem" for node in self.nodes if node.has_problem)
        return dict(sorted(states.items()))


class PoolRow(Record):
    name: str
    nodes: Sequence[DrawnNode]
    cells: Sequence[Cell]

    @property
    def limits(self) -> str:
        least, most = min(node.limit for node in self.nodes), max(node.limit for node in self.nodes)
        return f"a limit of {most}" if least == most else f"limits of {least} to {most}"

    @property
    def scale(self) -> int:
        """The slots of its largest node."""
        return max(1, *(node.slots.total for node in self.nodes))


def pools_of(picture: Picture, most_parts: int) -> tuple[list[PoolRow], int]:
    """The pools to draw, by name, and the number of the others. The troubled and the fullest are sure to be drawn."""
    pools = sorted(_every_pool(picture), key=lambda pool: min(map(_urgency, pool.nodes)))
    parts = itertools.accumulate(sum(1 + len(list(cell.runs)) for cell in pool.cells) for pool in pools)
    drawn = pools[: max(1, sum(so_far <= most_parts for so_far in parts))]
    return sorted(drawn, key=lambda pool: pool.name), len(pools) - len(drawn)


def listed_nodes(picture: Picture, most_parts: int) -> list[DrawnNode]:
    """The nodes for the table, the troubled and the fullest first."""
    return sorted(picture.nodes, key=_urgency)[:most_parts]


def _urgency(node: DrawnNode) -> tuple[bool, int]:
    return not node.has_problem, node.slots.free


def _every_pool(picture: Picture) -> Iterator[PoolRow]:
    every_zone = sorted({node.zone for node in picture.nodes})
    for name, grouped in itertools.groupby(picture.nodes, lambda node: node.pool):
        nodes, by_zone = list(grouped), defaultdict(list)
        for node in nodes:
            by_zone[node.zone].append(node)
        zones = every_zone if len(every_zone) <= MOST_ALIGNED_ZONES else list(by_zone)
        yield PoolRow(name, nodes, [Cell(zone, by_zone[zone]) for zone in zones])
