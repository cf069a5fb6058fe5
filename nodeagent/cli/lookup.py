"""`volume-limits lookup`"""

import difflib
import fnmatch
from collections.abc import Sequence

import click

from nodeagent.agent.loading import installed_catalogues, machine_limits
from nodeagent.base.objects import Json
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.findings import Catalogue, MachineLimit


@click.command()
@click.argument("machine_type", metavar="TYPE")
@options.output_option("json")
def lookup(machine_type: str, output: str) -> None:
    """Shows the limit of a machine type, offline. A glob such as 'r7i.*' lists types by slots."""
    name = machine_type.strip().lower()
    if set(name) & set("*?["):
        _list_types(name, output)
        return
    try:
        machine = _look_up(installed_catalogues(), name)
    except (KeyError, IndexError):  # A driver's bug, and no hint.
        raise
    except LookupError as hint:
        raise click.ClickException(printable(f"unknown machine type {machine_type!r}. {hint}".strip())) from None
    if output == "json":
        options.echo_json(_as_json(name, machine))
        return
    echo_line(f"{name}: {machine.limit} volumes of {machine.driver}")
    for note in machine.notes:
        echo_paragraph(note, indent=2)


def _as_json(name: str, machine: MachineLimit) -> Json:
    figures = {"machineType": name, "driver": machine.driver, "limit": machine.limit}
    return {**figures, **machine.details, "notes": machine.notes}


def _list_types(glob: str, output: str) -> None:
    known = (name for catalogue in installed_catalogues() for name in catalogue.machine_types(glob))
    machines = machine_limits(fnmatch.filter(known, glob))
    if not machines:
        raise click.ClickException(printable(f"no known machine type matches {glob!r}"))
    ordered = sorted(machines.items(), key=lambda item: (-item[1].limit, len(item[0]), item[0]))
    if output == "json":
        options.echo_json({"machineTypes": [_as_json(name, machine) for name, machine in ordered]})
        return
    rows = ((name, machine.driver, machine.limit, machine.least) for name, machine in ordered)
    echo_table(["TYPE", "DRIVER", "VOLUMES", "WITH ALL INTERFACES"], rows)
    first, *others = (machine.notes for machine in machines.values())
    for note in first:
        if all(note in notes for notes in others):
            echo_paragraph(note)


def _look_up(catalogues: Sequence[Catalogue], name: str) -> MachineLimit:
    for catalogue in catalogues:
        if machine := catalogue.lookup(name):
            return machine
    known = [known for catalogue in catalogues for known in catalogue.machine_types(name)]
    nearest = difflib.get_close_matches(name, known, n=3)
    raise LookupError(f"Did you mean {' or '.join(nearest)}?" if nearest else "")
