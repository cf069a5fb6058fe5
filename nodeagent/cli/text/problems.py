"""Problems and warnings, as `status` and `audit` show them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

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
    """Shows the problems, and then the warnings. Those that share a cause are one entry."""
    entries = _entries_of(problems)
    shown: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for entry in entries:
        kind = entry[0].kind
        shown[kind] += 1
        if shown[kind] > MOST_OF_A_KIND:
            left_out[kind] += len(entry)
        else:
            _show_entry(entry)
    for kind, count in left_out.items():
        echo_paragraph(f"{kind}: {count} more. -o json lists them all.")
    if entries:
        echo_line()


def _entries_of(problems: Iterable[Problem]) -> list[list[Problem]]:
    """The problems by kind and cause. Each entry begins with its gravest, and the gravest entries come first."""
    entries = defaultdict(list)
    for each in sorted(problems, key=_mildness):
        if not each.is_repeated:
            entries[each.kind, each.shared_cause or (each.message, each.rule, each.is_warning)].append(each)
    return list(entries.values())


def _mildness(problem: Problem) -> tuple[bool, bool]:
    return problem.is_warning, problem.blockage is not None and problem.blockage.ends_by_itself


def _show_entry(entry: Sequence[Problem]) -> None:
    first = entry[0]
    subjects = some_of([each.subject for each in entry], SUBJECTS_SHOWN)
    if len(entry) > SUBJECTS_SHOWN and all(each.subject.startswith("pod/") for each in entry):
        subjects = f"{len(entry)} pods: {subjects}"
    echo_headline(first, subjects)
    is_an_example = any(each.message != first.message for each in entry)
    echo_paragraph(f"The first of them: {first.message}" if is_an_example else first.message, indent=2)
    if first.rule:
        echo_line("For overrides.rules:", indent=2)
        for line in yaml.safe_dump([yaml.safe_load(first.rule)], sort_keys=False, default_flow_style=None).splitlines():
            echo_line(line, indent=2)
