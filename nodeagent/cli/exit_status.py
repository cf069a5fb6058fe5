"""--check and --exit-code: how a command's exit status tells a finding from a failure to look."""

import sys
from collections.abc import Iterable

import click

from nodeagent.fleet.problems.kinds import Kind, Problem

FAILED = 1

check_option = click.option("--check", is_flag=True, help="Exit with 1 if there is a problem. Warnings do not count.")
exit_code_option = click.option(
    "--exit-code",
    type=click.IntRange(0, 255),
    metavar="N",
    help="Exit with N on a finding, so that 1 means only a failure to look.",
)


def exit_on_findings(*, found: bool, failed_to_look: bool, exit_code: int | None) -> None:
    """A finding holds whatever else was not seen, so its status comes first, unless that is 0."""
    if found and exit_code != 0:
        sys.exit(exit_code or FAILED)
    if failed_to_look:
        sys.exit(FAILED)


def exit_on_problems(problems: Iterable[Problem], check: bool, exit_code: int | None) -> None:
    if check or exit_code is not None:
        kinds = {each.kind for each in problems if not each.is_warning}
        found = bool(kinds - {Kind.NOT_CHECKED})
        exit_on_findings(found=found, failed_to_look=Kind.NOT_CHECKED in kinds, exit_code=exit_code)
