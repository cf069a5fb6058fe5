"""Problems as people read them: those that share a cause as one entry, and the worst entry first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem

MOST_OF_A_KIND = 20  # Entries.

_NOUNS = {
    "pod": "pod",
    "node": "node",
    "pool": "pool",
    "deployment": "Deployment",
    "volumeattachment": "VolumeAttachment",
    "configmap": "ConfigMap",
    "nodepool": "NodePool",
    "resourcequota": "ResourceQuota",
    "csidriver": "CSI driver",
}


class Part(Record):
    """The problems of a group that have the same detail and the same commands."""

    problems: Sequence[Problem]

    @property
    def detail(self) -> str:
        return self.problems[0].detail

    def subjects(self, most: int | None) -> str:
        subjects = list(dict.fromkeys(problem.subject for problem in self.problems))
        return some_of(subjects, most or len(subjects))


class ProblemGroup(Record):
    """Problems that share a kind, a cause and advice."""

    problems: Sequence[Problem]

    @property
    def first(self) -> Problem:
        return self.problems[0]

    def parts(self) -> list[Part]:
        """The largest part first."""
        by_detail = defaultdict(list)
        for problem in self.problems:
            by_detail[problem.detail, problem.remedy.commands].append(problem)
        return [Part(alike) for alike in sorted(by_detail.values(), key=len, reverse=True)]


def commands_of(parts: Iterable[Part]) -> list[str]:
    """The commands that fix those parts, each once."""
    return list(dict.fromkeys(command for part in parts for command in part.problems[0].remedy.commands))


def groups_of(
    problems: Iterable[Problem], most: int | None = MOST_OF_A_KIND
) -> tuple[list[ProblemGroup], Counter[Kind]]:
    """Returns the groups to show, the worst first, and by kind how many problems are in the groups beyond those."""
    by_cause = defaultdict(list)
    for problem in problems:
        remedy = problem.remedy
        advice = remedy.advice, remedy.risk, remedy.afterwards, problem.rule
        by_cause[problem.kind, problem.cause, advice, problem.is_warning].append(problem)
    groups: list[ProblemGroup] = []
    seen: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for group in sorted(map(ProblemGroup, by_cause.values()), key=_mildness):
        kind = group.first.kind
        seen[kind] += 1
        if most and seen[kind] > most:
            left_out[kind] += len(group.problems)
        else:
            groups.append(group)
    return groups, left_out


def _mildness(group: ProblemGroup) -> tuple[int, ...]:
    """Pods that wait come first: those that need a person, and of those the largest number."""
    first, ends_by_itself = group.first, all(problem.ends_by_itself for problem in group.problems)
    waiting = len(group.problems) if first.is_of_a_waiting_pod else 0
    return first.is_warning, not waiting, ends_by_itself, -waiting, list(Kind).index(first.kind)


def by_kind(problems: Iterable[Problem]) -> dict[Kind, list[Problem]]:
    """The problems of each kind, in the order of the table of kinds."""
    found = defaultdict(list)
    for problem in problems:
        found[problem.kind].append(problem)
    return {kind: found[kind] for kind in Kind if kind in found}


def subjects_in_brief(problems: Sequence[Problem]) -> str:
    """The one subject by its name, or else how many there are, as in "3 Deployments in tools"."""
    subjects = {problem.subject for problem in problems}
    if len(subjects) == 1 or problems[0].kind is Kind.NOT_CHECKED:  # A gap's subject is no object to count.
        return some_of(sorted(subjects), 2)
    places = [subject.split("/") for subject in subjects]
    kinds, namespaces = {place[0] for place in places}, {place[1] for place in places if len(place) == 3}
    if len(kinds) > 1 or (noun := _NOUNS.get(kinds.pop())) is None:
        return plural(len(problems), "finding")
    counted = plural(len(subjects), noun)
    return f"{counted} in {namespaces.pop()}" if len(namespaces) == 1 else counted
