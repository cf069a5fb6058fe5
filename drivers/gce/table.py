"""GCE machine types and the disks that they take."""

import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from nodeagent.base.objects import Json

TEBIBYTE = 2**40
LARGE_FROM_VCPUS = 32
SHAPES = ("standard", "highmem", "highcpu")
USUAL_SIZES = ("2", "4", "8", "16", "32", "64")


@dataclass(frozen=True)
class MachineType:
    disks: int  # Beside the boot disk.
    capacity_bytes: int | None  # With the boot disk.
    shared_core: bool = False
    notes: tuple[str, ...] = ()
    hyperdisk_balanced: int | None = None  # Where that disk type stops lower.


@functools.cache
def _table() -> Json:
    table: Json = yaml.safe_load(Path(__file__).with_name("machine-types.yaml").read_text())
    return table


def find(name: str) -> MachineType | None:
    table = _table()
    if any(fnmatchcase(name, glob) for glob in (*table["sharedCore"]["types"], *table["sharedCore"]["custom"])):
        return MachineType(table["sharedCore"]["disks"], table["sharedCore"]["tebibytes"] * TEBIBYTE, shared_core=True)
    fields = name.split("-")
    family = table["families"].get(fields[0])
    if family is None or len(fields) < 3:
        return None

    size_match = re.fullmatch(r"([0-9]+)g?", fields[2])
    size = int(size_match[1]) if size_match else None
    is_metal = fields[-1] == "metal"
    disks = family.get("metal") if is_metal else _for_size(family["disks"], size)
    if disks is None:
        return None

    is_large = size is not None and size >= LARGE_FROM_VCPUS and "largeTebibytes" in family
    notes = []
    has_ceiling = not is_metal and fields[1] in family.get("hyperdiskShapes", [fields[1]])
    balanced = _for_size(family.get("hyperdiskBalanced"), size) if has_ceiling else None
    if balanced:
        notes.append(
            f"With Hyperdisk Balanced, {name} stops at {balanced} disks. "
            "The host cannot tell disk types apart: if you use them, set a rule."
        )
    tebibytes = family["largeTebibytes"] if is_large else table["tebibytes"]
    return MachineType(disks, tebibytes * TEBIBYTE, notes=tuple(notes), hyperdisk_balanced=balanced)


def _for_size(steps: int | dict[int, int] | None, size: int | None) -> int | None:
    if not isinstance(steps, dict):
        return steps
    if size is None:
        return None
    return steps[min((up_to for up_to in steps if size <= up_to), default=max(steps))]


def names_like(name: str) -> list[str]:
    """Known types that a mistyped name or a glob may mean. GCE names follow a pattern, and there is no list of them."""
    fields = name.split("-")
    typed_size = re.sub(r"\D", "", fields[-1] if len(fields) > 1 else name[-3:])
    sizes = [typed_size] if typed_size else USUAL_SIZES
    patterned = [f"{family}-{shape}-{size}" for family in _table()["families"] for shape in SHAPES for size in sizes]
    return [*_table()["sharedCore"]["types"], *patterned]


def unknown_family(name: str) -> str | None:
    """The family of a well-formed name, if the table lacks it.

    No other family's types are then offered for the name.
    """
    parts = re.fullmatch(r"([a-z]+\d[a-z]*)-(standard|\w+(cpu|mem|gpu))-\d.*", name)
    return parts[1] if parts and parts[1] not in _table()["families"] else None
