"""`audit` as text, and as a values file."""

import itertools
import re
import textwrap
from collections.abc import Sequence

import click

from nodeagent.base.text import plural
from nodeagent.cli.output import yaml_text
from nodeagent.cli.text.problems import show_problems
from nodeagent.cli.text.terminal import WIDTH, echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.audit import BLIND_SPOTS, Audit, Comparison
from nodeagent.fleet.reports.autoscalers import CSI_AWARE_FLAG, Autoscaler
from nodeagent.fleet.reports.setup import Setup


def show_audit(audit: Audit) -> None:
    show_problems(audit.problems)
    _show_comparisons(audit.comparisons)
    _show_summary(audit)
    if not audit.lacks_the_fleet:
        _show_next_steps(audit.setup, audit.surroundings.autoscalers)


def _show_comparisons(comparisons: Sequence[Comparison]) -> None:
    for driver, own in itertools.groupby(comparisons, key=lambda each: each.driver):
        echo_line(driver)
        echo_table(["TYPE", "ZONE", "NODES", "BELIEVED", "TABLE", "MOST USED"], map(_cells, own))
        echo_line()


def _cells(each: Comparison) -> list[object]:
    return [each.machine_type or None, each.zone or None, each.nodes, each.believed, each.table, each.most_used]


def _show_summary(audit: Audit) -> None:
    problems = sum(not each.is_warning for each in audit.problems)
    warnings = sum(each.is_warning and not each.is_repeated for each in audit.problems)
    warnings += sum(len(each.warnings) for each in audit.surroundings.autoscalers)
    counts = f"{plural(problems, 'problem')} and {plural(warnings, 'warning')}"
    echo_paragraph(f"{counts} on {plural(audit.nodes, 'node')}. Only an agent can see {'; '.join(BLIND_SPOTS)}.")
    for what in audit.surroundings.unread:
        echo_paragraph(f"Not read: {what}.")


def _show_next_steps(setup: Setup, autoscalers: Sequence[Autoscaler]) -> None:
    echo_line()
    echo_paragraph(
        f"{setup.advice} `volume-limits audit -o values` prints a values file." if setup.offers_chart else setup.advice
    )
    for autoscaler in autoscalers:
        echo_line()
        echo_line(f"{autoscaler.name} ({autoscaler.found_in})")
        echo_paragraph(autoscaler.believes, indent=2)
        for line in autoscaler.settings:
            echo_line(line, indent=4)
        for warning in autoscaler.warnings:
            echo_paragraph(f"Warning: {warning}", indent=2, colour="yellow")
    if any(line != CSI_AWARE_FLAG for autoscaler in autoscalers for line in autoscaler.settings):
        echo_paragraph("Only a running agent lifts that taint. Read docs/enforcement.md before nodes start with it.")


def show_values(audit: Audit) -> None:
    for what, cause in audit.unread.items():
        _comment(f"Not checked: {what}, since {cause}.")
    _comment(audit.setup.advice)
    if not audit.setup.offers_chart:  # The values go to a file, which nobody may read.
        click.echo(f"Note: {audit.setup.advice}", err=True)
    for note in audit.setup.rules.notes:
        _comment(note)
    click.echo(yaml_text(audit.setup.values), nl=False)
    if audit.setup.rules.optional:
        echo_line("# Rules that are not set above, and are yours to choose:")
    for kind, rule, warning in audit.setup.rules.optional:
        echo_line(f"# - {rule}  # {kind}")
        _comment(warning, indent=2)


def _comment(text: str, indent: int = 0) -> None:
    # A command in backticks stays on one line, so that it can be copied.
    joined = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
    for line in textwrap.wrap(joined, WIDTH - 2 - indent, break_long_words=False, break_on_hyphens=False):
        echo_line("# " + " " * indent + line.replace("\0", " "))
