"""`lookup` as text."""

from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.lookup import MachineType, MachineTypes


def show_type(found: MachineType) -> None:
    echo_line(f"{found.name}: {found.machine.limit} volumes of {found.machine.driver}")
    for note in found.machine.notes:
        echo_paragraph(note, indent=2)


def show_types(found: MachineTypes) -> None:
    rows = ((each.name, each.machine.driver, each.machine.limit, each.machine.least) for each in found.by_slots)
    echo_table(["TYPE", "DRIVER", "VOLUMES", "WITH ALL INTERFACES"], rows)
    for note in found.common_notes:
        echo_paragraph(note)
