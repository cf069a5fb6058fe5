"""Signatures: short data files that say how to recognise a platform and its disks."""

import glob
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from nodeagent.base.quantities import MAX_COUNT, DriverName
from nodeagent.rules.datafile import FieldError, Strict, as_list, parse_file

DmiField = Literal["sys_vendor", "product_name", "chassis_asset_tag", "bios_version"]
DMI_FIELDS = get_args(DmiField)
DISK_FIELDS = ("name", "vendor", "model", "serial", "page83")
ID = "{id}"

_Glob = Annotated[str, StringConstraints(strip_whitespace=True)]  # sysfs pads what people copy from it.
_Globs = Annotated[list[_Glob], BeforeValidator(as_list), Field(min_length=1)]
_DmiValues = Annotated[dict[DmiField, _Globs], Field(min_length=1)]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]


def _one_or_more(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


def _matches(text: str, globs: list[str]) -> bool:
    return any(fnmatchcase(text, each) for each in globs)


class _Filled(Strict):
    @field_validator("*", mode="before")
    @classmethod
    def _reject_empty(cls, given: Any) -> Any:
        # Read as "not given", it would match everything.
        if given in (None, [], {}):
            raise ValueError("is empty; give it a value or remove it")
        return given


class DiskKind(_Filled):
    """Disks that take a slot."""

    name: _Globs | None = None
    vendor: _Globs | None = None
    model: _Globs | None = None
    serial: _Globs | None = None
    page83: _Globs | None = None

    local: bool = False  # It is never a volume of Kubernetes's.
    id_from: Literal["serial", "page83"] | None = None
    id_prefix: str = ""  # Is taken off the id.
    handle: _Words | None = None
    cut_at: Annotated[int, Field(ge=1)] | None = None  # An id of this length may be only the start.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if all(getattr(self, field) is None for field in DISK_FIELDS):
            raise ValueError(f"matches on nothing; give one of {', '.join(DISK_FIELDS)}")
        if self.handle is None and self.cut_at:
            raise FieldError("cutAt", "needs a handle")
        if self.handle is None:
            return self
        if self.local:
            raise FieldError("handle", "a local disk has none")
        if ID not in self.handle:
            raise FieldError("handle", f"must hold {ID}")
        if self.id_from is None:
            raise FieldError("handle", "needs idFrom: serial or page83")
        return self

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


_DiskKinds = Annotated[list[DiskKind], BeforeValidator(_one_or_more)]
_Slots = Annotated[int, Field(ge=1, lt=MAX_COUNT)]


class SlotsByMemory(_Filled):
    """A machine has one slot for each GiB of its memory, within bounds."""

    least: _Slots
    most: _Slots
    shared_with: _DiskKinds = Field(default_factory=list)  # The machine's own disks, where those take slots too.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.most < self.least:
            raise FieldError("most", "is below least")
        return self

    def slots_with(self, memory_bytes: int) -> int:
        return min(max(memory_bytes // 2**30, self.least), self.most)


class Signature(_Filled):
    version: Literal["1"]
    platform: _Words
    driver: DriverName
    dmi: Annotated[list[_DmiValues], BeforeValidator(_one_or_more)] = Field(default_factory=list)
    disks: _DiskKinds
    slots: _Slots | None = None
    slots_by_memory: SlotsByMemory | None = None
    root_takes_slot: bool = False
    answer_allows_for: Literal["nothing", "root", "all"] = "nothing"
    diskless_handles: _Globs = Field(default_factory=list)
    note: _Words | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.answer_allows_for == "root" and not self.root_takes_slot:
            raise FieldError("answerAllowsFor", "root needs rootTakesSlot: true, and the root disk among the disks")
        if self.slots_by_memory and (self.slots or self.root_takes_slot):
            raise FieldError("slotsByMemory", "cannot go with slots or rootTakesSlot; name a root disk in sharedWith")
        return self

    def recognises(self, dmi: Callable[[str], str]) -> bool:
        """Whether the machine's DMI fields match the platform's.

        For a signature with no `dmi`, the CSI driver's presence is enough.
        """
        return not self.dmi or any(
            all(_matches(dmi(field), globs) for field, globs in alternative.items()) for alternative in self.dmi
        )


def parse_signature(text: bytes) -> Signature:
    return parse_file(text, Signature)
