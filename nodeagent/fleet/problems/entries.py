"""Problems as people read them: those that share a cause are one entry."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import yaml

from nodeagent.base.text import some_of
from nodeagent.fleet.problems.kinds import Kind, Problem

MOST_OF_A_KIND = 20


@dataclass(frozen=True)
class Entry:
    problems: Sequence[Problem]  # The gravest first.

    @property
    def first(self) -> Problem:
        return self.problems[0]

    def subjects(self, most: int) -> str:
        named = some_of([each.subject for each in self.problems], most)
        is_many_pods = len(self.problems) > most and all(each.subject.startswith("pod/") for each in self.problems)
        return f"{len(self.problems)} pods: {named}" if is_many_pods else named

    @property
    def message(self) -> str:
        is_an_example = any(each.message != self.first.message for each in self.problems)
        return f"The first of them: {self.first.message}" if is_an_example else self.first.message

    @property
    def rule_lines(self) -> list[str]:
        """The rule that is its remedy, as an item of the chart's `overrides.rules`."""
        if not self.first.rule:
            return []
        return yaml.safe_dump([yaml.safe_load(self.first.rule)], sort_keys=False, default_flow_style=None).splitlines()


def entries_of(problems: Iterable[Problem]) -> tuple[list[Entry], Counter[Kind]]:
    """The entries to show, the gravest first. And by kind, how many problems are in the entries beyond those."""
    by_cause = defaultdict(list)
    for each in sorted(problems, key=_mildness):
        if not each.is_repeated:
            by_cause[each.kind, each.shared_cause or (each.message, each.rule, each.is_warning)].append(each)
    entries: list[Entry] = []
    seen: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for (kind, _), alike in by_cause.items():
        seen[kind] += 1
        if seen[kind] > MOST_OF_A_KIND:
            left_out[kind] += len(alike)
        else:
            entries.append(Entry(alike))
    return entries, left_out


def _mildness(problem: Problem) -> tuple[bool, bool]:
    return problem.is_warning, problem.blockage is not None and problem.blockage.ends_by_itself
