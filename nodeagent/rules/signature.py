"""Signatures: short data files that say how to recognise a platform and its disks."""

import glob
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, get_args

from nodeagent.base.quantities import MAX_COUNT
from nodeagent.rules.datafile import (
    DriverName,
    FieldError,
    Strict,
    as_list,
    as_text,
    must,
    not_empty,
    parse_file,
    whole_number,
)

DmiField = Literal["sys_vendor", "product_name", "chassis_asset_tag", "bios_version"]
DMI_FIELDS = get_args(DmiField)
DISK_FIELDS = ("name", "vendor", "model", "serial", "page83")
ID = "{id}"
LONGEST_PHRASE = 300


def _phrase(given: object) -> str:
    phrase = as_text(given).strip()
    if not 1 <= len(phrase) <= LONGEST_PHRASE:
        raise must(f"have 1 to {LONGEST_PHRASE} characters", given)
    return phrase


def _one_or_more(given: object) -> object:
    """Lets a single mapping stand for a list of one."""
    return [given] if isinstance(given, dict) else given


_Glob = Annotated[str, as_text, str.strip]  # sysfs pads what people copy from it.
_Globs = Annotated[list[_Glob], as_list, not_empty]
_DmiValues = Annotated[dict[DmiField, _Globs], not_empty]
_Phrase = Annotated[str, _phrase]


class _Filled(Strict):
    empty_values: ClassVar[tuple[object, ...]] = (None, [], {})


class DiskKind(_Filled):
    """Disks that take a slot."""

    name: _Globs | None = None
    vendor: _Globs | None = None
    model: _Globs | None = None
    serial: _Globs | None = None
    page83: _Globs | None = None

    local: bool = False  # It is never a volume of Kubernetes's.
    id_from: Literal["serial", "page83"] | None = None
    id_prefix: str = ""  # Taken off the id.
    handle: _Phrase | None = None  # A leading `[0-9]*` stands for digits only.
    cut_at: Annotated[int, whole_number(1, most=None)] | None = None  # An id of this length may be only the start.

    def __post_init__(self) -> None:
        if all(getattr(self, field) is None for field in DISK_FIELDS):
            raise ValueError(f"matches on nothing; give one of {', '.join(DISK_FIELDS)}")
        if self.handle is None and self.cut_at:
            raise FieldError("cutAt", "needs a handle")
        if self.handle is None:
            return
        if self.local:
            raise FieldError("handle", "a local disk has none")
        if ID not in self.handle:
            raise FieldError("handle", f"must hold {ID}")
        if self.id_from is None:
            raise FieldError("handle", "needs idFrom: serial or page83")

    def matches(self, value_of: Callable[[str], str]) -> bool:
        return all(_matches(value_of(field), globs) for field in DISK_FIELDS if (globs := getattr(self, field)))

    def handle_for(self, disk_id: str) -> str:
        """The volume handle for a disk's id, with `*` for what the host cannot know.

        Empty where the id tells nothing.
        """
        known = disk_id.removeprefix(self.id_prefix)
        if self.handle is None or not known:
            return ""
        unknown = "*" if len(disk_id) == self.cut_at else ""
        is_pattern = "*" in self.handle + known + unknown
        return self.handle.replace(ID, glob.escape(known) + unknown if is_pattern else known)


_DiskKinds = Annotated[list[DiskKind], _one_or_more]
_Slots = Annotated[int, whole_number(1, MAX_COUNT - 1)]


class SlotsByMemory(_Filled):
    """A machine has one slot for each GiB of its memory, within bounds."""

    least: _Slots
    most: _Slots
    shared_with: _DiskKinds = []  # The machine's own disks, where those take slots too.

    def __post_init__(self) -> None:
        if self.most < self.least:
            raise FieldError("most", "is below least")

    def slots_with(self, memory_bytes: int) -> int:
        return min(max(memory_bytes // 2**30, self.least), self.most)


class Signature(_Filled, kw_only=True):
    """One platform. docs/reference/formats.md explains the fields."""

    version: Literal["1"]
    platform: _Phrase
    driver: DriverName
    dmi: Annotated[list[_DmiValues], _one_or_more] = []
    disks: _DiskKinds
    slots: _Slots | None = None
    slots_by_memory: SlotsByMemory | None = None
    root_takes_slot: bool = False
    answer_allows_for: Literal["nothing", "root", "all"] = "nothing"
    diskless_handles: _Globs = []
    note: _Phrase | None = None

    def __post_init__(self) -> None:
        if self.answer_allows_for == "root" and not self.root_takes_slot:
            raise FieldError("answerAllowsFor", "root needs rootTakesSlot: true, and the root disk among the disks")
        if self.slots_by_memory and (self.slots or self.root_takes_slot):
            raise FieldError("slotsByMemory", "cannot go with slots or rootTakesSlot; name a root disk in sharedWith")

    def recognises(self, dmi: Callable[[str], str]) -> bool:
        """Whether the machine's DMI fields match the platform's.

        For a signature with no `dmi`, the CSI driver's presence is enough.
        """
        return not self.dmi or any(
            all(_matches(dmi(field), globs) for field, globs in alternative.items()) for alternative in self.dmi
        )


def parse_signature(text: bytes) -> Signature:
    return parse_file(text, Signature)


def _matches(text: str, globs: list[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in globs)
