"""The `signature` driver: the disks of any platform that a data file describes."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nodeagent.findings import Device, Failure, Finding, NodeView, Reading
from nodeagent.host import sysfs
from nodeagent.host.sysfs import Disk, whole_disks
from nodeagent.rules.datafile import FileError
from nodeagent.rules.signature import DiskKind, Signature, SlotsByMemory, parse_signature

BUILT_IN = Path(__file__).with_name("platforms")
SUFFIXES = (".yaml", ".yml", ".json")
EVERY_DISK_NOTE = (
    "No signature knows this machine, so for the rule's `slots` every disk counts, other CSI drivers' volumes too."
)
NO_MEMORY_NOTE = (
    "sysfs does not show the machine's memory, so foreign disks may come off a limit that already allows for them."
)


class SignatureDriver:
    def __init__(self) -> None:
        self._built_in = {Path(name).stem: parse_signature(text) for name, text in _files_in(BUILT_IN)}
        self._parsed: dict[tuple[str, bytes], Signature | Failure] = {}

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        added = self._read_added(node.signatures)
        readings: list[Reading] = [parsed for parsed in added.values() if isinstance(parsed, Failure)]
        # A broken file's last good finding stays in force, and nothing else may speak in its place.
        spoken_for = {finding.driver for finding in node.previous if isinstance(added.get(finding.part), Failure)}
        dmi = functools.partial(sysfs.dmi, node.host_root)
        for name, signature in (added | self._built_in).items():
            if isinstance(signature, Failure) or signature.driver not in node.present_drivers - spoken_for:
                continue
            if signature.recognises(dmi):
                spoken_for.add(signature.driver)
                readings.append(_finding(name, signature, node.host_root))
        uncounted = (node.uncounted_drivers & node.present_drivers) - spoken_for
        return [*readings, *(_every_disk(driver, node.host_root) for driver in sorted(uncounted))]

    def _read_added(self, folder: Path | None) -> dict[str, Signature | Failure]:
        """Reads the signatures that an admin has added. It runs at each scan, so that an edit needs no restart."""
        files = _files_in(folder) if folder else ()
        self._parsed = {file: self._parsed.get(file) or _parse(*file) for file in files}
        return {name: parsed for (name, _), parsed in self._parsed.items()}


def _files_in(folder: Path) -> list[tuple[str, bytes]]:
    paths = sorted(path for path in folder.iterdir() if path.suffix in SUFFIXES and not path.name.startswith("."))
    return [(path.name, path.read_bytes()) for path in paths]


def _parse(name: str, text: bytes) -> Signature | Failure:
    try:
        return parse_signature(text)
    except FileError as error:
        return Failure(f"{name}, {error}", part=name, may_lower_a_limit=True)


def _finding(name: str, signature: Signature, root: Path) -> Finding:
    is_deduction = signature.slots is None
    is_root_allowed_for = is_deduction and signature.root_takes_slot and signature.answer_allows_for != "nothing"
    finding = Finding(
        signature.driver,
        slots=signature.slots,
        basis=f"slots on {signature.platform}",
        origin="deduction" if is_deduction else "host",
        devices=tuple(_devices(root, signature.disks)),
        included_disks=1 if is_root_allowed_for else 0,
        notes=(signature.note,) if signature.note else (),
        part=name,
        is_in_answer=signature.answer_allows_for == "all",
        root_takes_slot=signature.root_takes_slot,
        diskless_handles=tuple(signature.diskless_handles),
    )
    return _with_slots_by_memory(finding, signature.slots_by_memory, root) if signature.slots_by_memory else finding


def _with_slots_by_memory(deduction: Finding, rule: SlotsByMemory, root: Path) -> Finding:
    """The deduction with the machine's slots, which show how many disks the CSI driver has already taken off."""
    memory_bytes = _memory_bytes(root)
    own_disks = len(list(_devices(root, rule.shared_with)))
    notes = deduction.notes if memory_bytes else (*deduction.notes, NO_MEMORY_NOTE)
    return replace(deduction, slots=max(0, rule.slots_with(memory_bytes) - own_disks), notes=notes)


def _memory_bytes(root: Path) -> int:
    """The installed memory, or 0 where the kernel does not list it. MemTotal lacks what the kernel reserves."""
    folder = root / "sys/devices/system/memory"
    block_bytes = int(sysfs.read(folder, "block_size_bytes") or "0", 16)
    return block_bytes * sum(name.removeprefix("memory").isdigit() for name in sysfs.entries(folder, "memory"))


def _every_disk(driver: str, root: Path) -> Finding:
    return Finding(
        driver,
        origin="deduction",
        devices=tuple(_devices(root, [DiskKind(name=["*"])])),
        included_disks=1,
        notes=(EVERY_DISK_NOTE,),
        part=driver,
        is_in_answer=True,
    )


def _devices(root: Path, kinds: Sequence[DiskKind]) -> Iterator[Device]:
    seen = set()
    for disk in whole_disks(root):
        kind = next((kind for kind in kinds if kind.matches(functools.partial(getattr, disk))), None)
        if kind is None or disk.world_wide_name in seen:  # A repeated name is a second path to one disk.
            continue
        if disk.world_wide_name:
            seen.add(disk.world_wide_name)
        yield _device(disk, kind)


def _device(disk: Disk, kind: DiskKind) -> Device:
    disk_id = getattr(disk, kind.id_from) if kind.id_from else ""
    # No volume has such a handle, so a local disk never stands in for one that has no id.
    handle = f"local:{disk.name}" if kind.local else kind.handle_for(disk_id)
    return Device("disk", disk.name, id=disk_id, handle=handle, generation=sysfs.generation(disk.path))
