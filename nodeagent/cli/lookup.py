"""`volume-limits lookup`"""

import difflib
import fnmatch
from collections.abc import Mapping, Sequence

import click

from nodeagent.agent.sources import installed_catalogues, machine_limits
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.output import echo_line, echo_paragraph, echo_table, output_option, show
from nodeagent.findings import Catalogue, MachineLimit

ONLY_SOME_HAVE_TABLES = "Only EC2 and GCE have built-in tables. For other platforms, see docs/reference/platforms.md."


class TableEntry(Record):
    name: str
    machine: MachineLimit

    def document(self) -> Json:
        figures = {"machineType": self.name, "driver": self.machine.driver, "limit": self.machine.limit}
        return {**figures, **self.machine.details, "notes": self.machine.notes}


class MachineTypeList(Record):
    machines: Mapping[str, MachineLimit]

    @property
    def by_slots(self) -> list[TableEntry]:
        """The machine types, with the most slots first."""
        types = (TableEntry(name, machine) for name, machine in self.machines.items())
        return sorted(types, key=lambda each: (-each.machine.limit, len(each.name), each.name))

    @property
    def common_notes(self) -> list[str]:
        first, *others = (machine.notes for machine in self.machines.values())
        return [note for note in first if all(note in notes for notes in others)]

    def document(self) -> Json:
        return {"machineTypes": [entry.document() for entry in self.by_slots]}


def show_type(found: TableEntry) -> None:
    echo_line(f"{found.name}: {found.machine.limit} volumes of {found.machine.driver}")
    for note in found.machine.notes:
        echo_paragraph(note, indent=2)


def show_types(found: MachineTypeList) -> None:
    rows = ((entry.name, entry.machine.driver, entry.machine.limit, entry.machine.least) for entry in found.by_slots)
    echo_table(["TYPE", "DRIVER", "VOLUMES", "WITH ALL INTERFACES"], rows)
    for note in found.common_notes:
        echo_paragraph(note)


@click.command(epilog=options.examples("lookup m5.large", "lookup 'r7i.*'"))
@click.argument("machine_type", metavar="TYPE")
@output_option()
def lookup(machine_type: str, output: str) -> None:
    """Shows the limit of a machine type, offline. A glob such as 'r7i.*' lists types by slots."""
    name = machine_type.strip().lower()
    if set(name) & set("*?["):
        show(_types_matching(name), output, text=show_types)
        return
    try:
        machine = _look_up(installed_catalogues(), name)
    except (KeyError, IndexError):  # A driver's bug, and no hint.
        raise
    except LookupError as hint:
        words = (f"unknown machine type {machine_type!r}.", ONLY_SOME_HAVE_TABLES, str(hint))
        raise click.ClickException(printable(" ".join(filter(None, words)))) from None
    show(TableEntry(name, machine), output, text=show_type)


def _types_matching(glob: str) -> MachineTypeList:
    known = (name for catalogue in installed_catalogues() for name in catalogue.machine_types(glob))
    machines = machine_limits(fnmatch.filter(known, glob))
    if not machines:
        raise click.ClickException(printable(f"no known machine type matches {glob!r}. {ONLY_SOME_HAVE_TABLES}"))
    return MachineTypeList(machines)


def _look_up(catalogues: Sequence[Catalogue], name: str) -> MachineLimit:
    for catalogue in catalogues:
        if machine := catalogue.lookup(name):
            return machine
    known = [known for catalogue in catalogues for known in catalogue.machine_types(name)]
    nearest = difflib.get_close_matches(name, known, n=3, cutoff=0.8)
    raise LookupError(f"Did you mean {' or '.join(nearest)}?" if nearest else "")
