"""`volume-limits lookup`"""

import difflib
from collections.abc import Sequence

import click

from nodeagent.agent.loading import installed_catalogues
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.text import echo_line
from nodeagent.findings import Catalogue, MachineLimit


@click.command()
@click.argument("machine_type", metavar="TYPE")
@options.output_option("json")
def lookup(machine_type: str, output: str) -> None:
    """Shows the limit of a machine type, offline."""
    name = machine_type.strip().lower()
    try:
        machine = _look_up(installed_catalogues(), name)
    except (KeyError, IndexError):  # A driver's bug, and no hint.
        raise
    except LookupError as hint:
        raise click.ClickException(printable(f"unknown machine type {machine_type!r}. {hint}".strip())) from None
    if output == "json":
        figures = {"machineType": name, "driver": machine.driver, "limit": machine.limit}
        options.echo_json({**figures, **machine.details, "notes": machine.notes})
        return
    echo_line(f"{name}: {machine.limit} volumes of {machine.driver}")
    for note in machine.notes:
        echo_line(note, indent=2)


def _look_up(catalogues: Sequence[Catalogue], name: str) -> MachineLimit:
    for catalogue in catalogues:
        if machine := catalogue.lookup(name):
            return machine
    known = [known for catalogue in catalogues for known in catalogue.machine_types(name)]
    nearest = difflib.get_close_matches(name, known, n=3)
    raise LookupError(f"Did you mean {' or '.join(nearest)}?" if nearest else "")
