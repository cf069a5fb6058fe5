"""What `lookup` shows: the tables' limit for one machine type, or for all that match a glob."""

from collections.abc import Mapping

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.findings import MachineLimit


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
