"""`validate` as text."""

import click

from nodeagent.base.text import plural, printable
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.preview import Preview
from nodeagent.fleet.reports.validate import Validation


def show_validation(validation: Validation) -> None:
    for name, error in validation.errors:
        click.echo(printable(f"{name}:{error.line}: {error.message}"), err=True)
    for name, proposal in validation.files.items():
        if not proposal.errors:
            echo_line(f"{name}: valid, {proposal.other_content or plural(proposal.rule_count, 'rule')}")
    if validation.preview:
        _show_preview(validation.preview)
    for warning in validation.warnings:
        echo_paragraph(f"Warning: {warning}", colour="yellow")


def _show_preview(previewed: Preview) -> None:
    for note in previewed.notes:
        echo_paragraph(note)
    echo_line()
    if changes := previewed.changes:
        rows = ((change.node, change.driver, change.before, change.after, change.used) for change in changes)
        echo_table(["NODE", "DRIVER", "NOW", "THEN", "USED"], rows)
    changed = plural(len({change.node for change in changes}), "node")
    doubt = f", and perhaps those of {len(previewed.unchecked)} more" if previewed.unchecked else ""
    echo_line(f"The limits of {changed} would change{doubt}.")
