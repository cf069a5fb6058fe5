"""The counts with which `status` and `audit` begin, in the text and on the page."""

from collections.abc import Sequence

from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem


class Verdict(Record):
    nodes: int
    waiting_pods: int  # These and the other problems add up to the JSON's `problems`.
    other_problems: int
    warnings: int
    ignored: int
    has_fault: bool  # A problem that is more than a failure to look.
    has_gaps: bool

    @property
    def grade(self) -> str:
        """`bad`, `unsure` or `good`. It is good only where everything was checked, and nothing is left to look at."""
        if self.has_fault:
            return "bad"
        return "unsure" if self.warnings or self.has_gaps else "good"

    def __str__(self) -> str:
        counts = []
        if self.waiting_pods:
            verb = "waits" if self.waiting_pods == 1 else "wait"
            counts.append(f"{plural(self.waiting_pods, 'pod')} {verb} for a volume")
        if self.other_problems:
            counts.append(plural(self.other_problems, "other problem" if self.waiting_pods else "problem"))
        if not counts:
            counts.append("no problems found")
        if self.warnings:
            counts.append(plural(self.warnings, "warning"))
        if self.ignored:
            counts.append(f"{self.ignored} ignored")
        return ", ".join(counts) + (". Not everything was checked" if self.has_gaps else "")


def verdict_of(nodes: int, found: Sequence[Problem], ignored: Sequence[Problem], has_gaps: bool = False) -> Verdict:
    """`has_gaps` is for what was not read, and is no finding. An ignored NotChecked is still a gap."""
    problems = [problem for problem in found if not problem.is_warning]
    waiting_pods = sum(problem.is_of_a_waiting_pod for problem in problems)
    return Verdict(
        nodes=nodes,
        waiting_pods=waiting_pods,
        other_problems=len(problems) - waiting_pods,
        warnings=len(found) - len(problems),
        ignored=len(ignored),
        has_fault=any(problem.kind is not Kind.NOT_CHECKED for problem in problems),
        has_gaps=has_gaps or any(problem.kind is Kind.NOT_CHECKED for problem in (*found, *ignored)),
    )
