"""Problems and warnings, as `status` and `audit` show them."""

from collections.abc import Iterable

from nodeagent.cli.text.terminal import echo_line, echo_paragraph
from nodeagent.fleet.problems.entries import Entry, entries_of
from nodeagent.fleet.problems.kinds import Problem

SUBJECTS_SHOWN = 3


def echo_headline(problem: Problem, text: str) -> None:
    if problem.is_warning:
        echo_paragraph(f"{problem.kind} (warning): {text}", colour="yellow")
    else:
        echo_paragraph(f"{problem.kind}: {text}", colour="red")


def show_problems(problems: Iterable[Problem]) -> None:
    """Shows the problems, and then the warnings."""
    entries, left_out = entries_of(problems)
    for entry in entries:
        _show_entry(entry)
    for kind, count in left_out.items():
        echo_paragraph(f"{kind}: {count} more. -o json lists them all.")
    if entries:
        echo_line()


def _show_entry(entry: Entry) -> None:
    echo_headline(entry.first, entry.subjects(SUBJECTS_SHOWN))
    echo_paragraph(entry.message, indent=2)
    if lines := entry.rule_lines:
        for line in ("For overrides.rules:", *lines):
            echo_line(line, indent=2)
