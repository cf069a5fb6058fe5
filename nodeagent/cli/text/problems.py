"""Problems and warnings, as `status` and `audit` show them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import yaml

from nodeagent.base.text import some_of
from nodeagent.cli.text.terminal import echo_line, echo_paragraph
from nodeagent.fleet.problems.kinds import Kind, Problem

SUBJECTS_SHOWN = 3
MOST_OF_A_KIND = 20


def echo_headline(problem: Problem, text: str) -> None:
    if problem.is_warning:
        echo_paragraph(f"{problem.kind} (warning): {text}", colour="yellow")
    else:
        echo_paragraph(f"{problem.kind}: {text}", colour="red")


def show_problems(problems: Iterable[Problem]) -> None:
    """Shows the problems, and then the warnings. Those that differ only in their subject are shown once."""
    alike = defaultdict(list)
    for each in sorted(problems, key=lambda each: each.is_warning):
        alike[each.kind, each.message, each.rule, each.is_warning].append(each)
    shown: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for (kind, message, rule, _), group in alike.items():
        shown[kind] += 1
        if shown[kind] > MOST_OF_A_KIND:
            left_out[kind] += len(group)
            continue
        echo_headline(group[0], some_of([each.subject for each in group], SUBJECTS_SHOWN))
        echo_paragraph(message, indent=2)
        if rule:
            echo_line("For overrides.rules:", indent=2)
            for line in yaml.safe_dump([yaml.safe_load(rule)], sort_keys=False, default_flow_style=None).splitlines():
                echo_line(line, indent=2)
    for kind, count in left_out.items():
        echo_paragraph(f"{kind}: {count} more. -o json lists them all.")
    if alike:
        echo_line()
