"""Problems and warnings as text."""

from collections.abc import Sequence

from nodeagent.cli.output import echo_line, echo_paragraph
from nodeagent.fleet.problems.groups import (
    MOST_OF_A_KIND,
    Part,
    ProblemGroup,
    by_kind,
    commands_of,
    groups_of,
    subjects_in_brief,
)
from nodeagent.fleet.problems.kinds import glossary
from nodeagent.fleet.problems.problem import OfferedRule, Problem, Remedy

MOST_PARTS, MOST_SUBJECTS = 3, 3  # Of one entry, and of one part.
LABEL_WIDTH = 7


def show_problems(problems: Sequence[Problem], wide: bool = False) -> None:
    """Shows an entry for each cause, and one line for each kind of warning. `wide` leaves nothing out."""
    in_full = [problem for problem in problems if wide or not problem.is_warning]
    groups, left_out = groups_of(in_full, None if wide else MOST_OF_A_KIND)
    for group in groups:
        _show_group(group, wide)
        echo_line()
    for kind, count in left_out.items():
        echo_line(f"{kind}: {count} more (details: -o wide)")
        echo_line()
    if warnings := [problem for problem in problems if problem.is_warning and not wide]:
        _show_warnings(warnings)
        echo_line()


def show_ignored(ignored: Sequence[Problem]) -> None:
    if ignored:
        echo_line("Ignored")
        for kind, own in by_kind(ignored).items():
            echo_paragraph(f"{kind}: {Part(own).subjects(None)}", indent=2, label="- ")
        echo_line()


def _show_group(group: ProblemGroup, wide: bool) -> None:
    first, parts = group.first, group.parts()
    if first.is_warning:
        echo_paragraph(f"{first.kind} (warning): {first.cause}", colour="yellow")
    else:
        echo_paragraph(f"{first.kind}: {first.cause}", colour="red")
    shown = parts if wide else parts[:MOST_PARTS]
    for part in shown:
        subjects = part.subjects(None if wide else MOST_SUBJECTS)
        echo_paragraph(f"{subjects}: {part.detail}" if part.detail else subjects, indent=2, label="- ")
    if others := sum(len(part.problems) for part in parts[len(shown) :]):
        echo_line(f"- and {others} more (details: -o wide)", indent=2)
    show_remedy(first.remedy, commands_of(shown), first.rule)


def show_remedy(remedy: Remedy, commands: Sequence[str], rule: OfferedRule | None = None) -> None:
    """Each command has a line of its own, so that it can be copied."""
    echo_labelled("Risk", remedy.risk)
    echo_labelled("Fix", f"{remedy.advice}:" if commands else remedy.advice)
    for command in commands:
        echo_line(command, indent=2 + LABEL_WIDTH)
    echo_labelled("Then", remedy.afterwards)
    if rule:
        echo_labelled("Rule", f"{rule.warning}. For overrides.rules:" if rule.warning else "For overrides.rules:")
        for line in rule.as_list_item():
            echo_line(line, indent=2 + LABEL_WIDTH)


def echo_labelled(label: str, text: str) -> None:
    """Prints nothing where the text is empty."""
    echo_paragraph(text, indent=2, label=f"{label}:".ljust(LABEL_WIDTH))


def _show_warnings(warnings: Sequence[Problem]) -> None:
    echo_paragraph("Warnings (details: -o wide)", colour="yellow")
    width = max(len(warning.kind) for warning in warnings)
    for kind, own in by_kind(warnings).items():
        echo_line(f"{kind:<{width}}  {subjects_in_brief(own)}: {glossary()[kind].summary}", indent=2)
