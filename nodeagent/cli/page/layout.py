"""How the page arranges a report: the verdict, the problems by kind, and each picture as pools, zones and columns."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.fleet.problems.groups import ProblemGroup, groups_of
from nodeagent.fleet.problems.kinds import GlossaryEntry, Kind, glossary
from nodeagent.fleet.problems.problem import Problem
from nodeagent.fleet.reports.picture import DrawnNode, Picture

MOST_NAMED = 60  # A picture of more nodes has a thin column for each, and their names are in a table.
# The blocks of all pictures, and likewise the rows of their tables. That keeps the page under 5 MB, and is enough for
# 5,000 nodes that all differ, with one CSI driver.
MOST_PARTS = 6000
MOST_ALIGNED_ZONES = 4  # More do not fit side by side.


class Headline(Record):
    grade: str  # bad, unsure or good
    words: str


def verdict_of(problems: Sequence[Problem], nodes: int, further_warnings: int = 0) -> Headline:
    """It is good only where all was looked at, and nothing was found."""
    found = sum(not problem.is_warning and problem.kind is not Kind.NOT_CHECKED for problem in problems)
    warnings = further_warnings + sum(problem.is_warning for problem in problems)
    has_gaps = any(problem.kind is Kind.NOT_CHECKED for problem in problems)
    if has_gaps and not (nodes or found):
        return Headline("unsure", "No node could be checked")
    words = plural(found, "problem") if found else "No problem found"
    if warnings:
        words += f"{' and' if found else ', but'} {plural(warnings, 'warning')}"
    if has_gaps:
        words += ". Not everything was checked"
    return Headline("bad" if found else "unsure" if warnings or has_gaps else "good", words)


class Section(Record):
    """The problems of one kind and severity."""

    kind: Kind
    explanation: GlossaryEntry
    groups: Sequence[ProblemGroup]
    left_out: int

    @property
    def grade(self) -> str:
        return "unsure" if self.groups[0].first.is_warning else "bad"

    @property
    def count(self) -> int:
        return self.left_out + sum(len(group.problems) for group in self.groups)


def sections_of(problems: Iterable[Problem]) -> list[Section]:
    """The sections, in the order of the table of kinds, which begins with pods."""
    groups, left_out = groups_of(problems)
    by_kind = {kind: [group for group in groups if group.first.kind is kind] for kind in Kind}
    return [Section(kind, glossary()[kind], own, left_out[kind]) for kind, own in by_kind.items() if own]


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
