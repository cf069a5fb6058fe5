"""`volume-limits lookup`"""

import difflib

import click

from drivers.ebs import table as ec2
from drivers.gce import table as gce
from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.cli import options
from nodeagent.cli.text import byte_size, echo_line


@click.command()
@click.argument("machine_type", metavar="TYPE")
@options.output_option("json")
def lookup(machine_type: str, output: str) -> None:
    """Shows the limit of an EC2 or GCE machine type, offline."""
    name = machine_type.strip().lower()
    found = _on_ec2(name) or _on_gce(name)
    if found is None:
        raise click.ClickException(f"unknown machine type {machine_type!r}. {_hint(name)}".strip())
    if output == "json":
        options.echo_json({"machineType": name} | found)
        return
    echo_line(f"{name}: {found['limit']} volumes of {found['driver']}")
    for note in found["notes"]:
        echo_line(note, indent=2)


def _on_ec2(name: str) -> Json | None:
    if (machine := ec2.find(name)) is None:
        return None
    limit = machine.slots - 1
    notes = [f"{machine.slots} {machine.basis}, less the root volume."]
    if machine.kind == "shared":
        least = max(0, limit - (machine.max_interfaces - 1))
        notes.append(f"Each interface beyond the first takes one: {least} with all {machine.max_interfaces}.")
    details = {"slots": machine.slots, "kind": machine.kind, "maxInterfaces": machine.max_interfaces}
    return {"driver": names.EBS, "limit": limit, **details, "notes": notes}


def _on_gce(name: str) -> Json | None:
    if (machine := gce.find(name)) is None:
        return None
    notes = [f"Beside the boot disk, and {byte_size(machine.capacity_bytes or 0)} in all.", *machine.notes]
    notes.append("The figure goes by family and size; that this very type exists is not checked.")
    return {"driver": names.GCE, "limit": machine.disks, "capacityBytes": machine.capacity_bytes, "notes": notes}


def _hint(name: str) -> str:
    if name.startswith("standard_"):
        return "On Azure the CSI driver knows the sizes: use `explain NODE`."
    known = [machine.name for machine in ec2.all_types()] + gce.names_like(name)
    nearest = difflib.get_close_matches(name, known, n=3)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else ""
