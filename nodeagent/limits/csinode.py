"""Reads a CSINode, which holds each CSI driver's count, our pin and the saved answer, and reads a CSIDriver."""

import json
import re
from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import KUBELET_MAX_COUNT, MAX_COUNT, NO_LIMIT
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, ManagedFieldsEntry, Metadata, typed

INVALID_PIN = -1


class DriverEntry(Record):
    """What a CSINode holds for one CSI driver."""

    registered: bool = False
    count: int | None = None
    pin: int | None = None
    saved_answer: int | None = None  # The count that ours replaced. NO_LIMIT if that was unset.
    is_ours: bool = False  # The agent set the count. The kubelet's count is then in the `answer` annotation.

    @property
    def has_saved_answer(self) -> bool:
        return self.saved_answer is not None

    @property
    def has_our_annotations(self) -> bool:
        return self.has_saved_answer or self.pin is not None

    @property
    def shows_others_count(self) -> bool:
        return self.registered and not self.is_ours

    @property
    def others_count(self) -> int | None:
        """The last count that anyone but the agent wrote, or None where there is no record."""
        return as_answer(self.count) if self.shows_others_count else self.saved_answer


class _Allocatable(Fields):
    count: int | None = None


class _Driver(Fields):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Fields):
    drivers: tuple[_Driver, ...] | None = None


class CsiNodeObject(ApiObject):
    spec: _CsiNodeSpec = _CsiNodeSpec()

    @property
    def counts(self) -> dict[str, int | None]:
        """The count of each registered CSI driver, in the CSINode's order."""
        return {driver.name: driver.allocatable.count for driver in self.spec.drivers or ()}

    @property
    def pinned_drivers(self) -> frozenset[str]:
        return frozenset(driver for driver, pin in self.pins.items() if pin != INVALID_PIN)

    @property
    def pins(self) -> dict[str, int]:
        return {driver: _parse_pin(text) for driver, text in self.annotated(names.PIN_PREFIX).items()}

    def annotated(self, prefix: str) -> dict[str, str]:
        """The annotations with that prefix, by CSI driver."""
        annotations = self.metadata.annotations
        return {key.removeprefix(prefix): text for key, text in annotations.items() if key.startswith(prefix)}


class _ManagedMetadata(Metadata):
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()


class ManagedCsiNode(CsiNodeObject):
    """A CSINode with the API server's record of who wrote each count. Reports and dumps do without that record."""

    metadata: _ManagedMetadata = _ManagedMetadata()

    def counts_written_by(self, manager: str) -> set[str]:
        """The CSI drivers whose count that field manager wrote last, even if a holder undid the write."""
        writers = {
            json.loads(key.removeprefix("k:"))["name"]: record.manager
            for record in self.metadata.managed_fields
            for key, fields in (dig(record.fields_v1, "f:spec", "f:drivers") or {}).items()
            if key.startswith("k:") and dig(fields, "f:allocatable", "f:count") is not None
        }
        return {driver for driver, writer in writers.items() if writer == manager}

    def entries(self, our_counts: Mapping[str, int | None] = {}) -> dict[str, DriverEntry]:
        """Every CSI driver that has an entry, or an annotation of ours. `our_counts` were last known to be ours."""
        counts, pins, answers = self.counts, self.pins, self.annotated(names.ANSWER_PREFIX)
        written_by_us = self.counts_written_by(names.PRODUCT)
        entries = {}
        for driver in counts.keys() | pins.keys() | answers.keys():
            count, pin, saved_answer = counts.get(driver), pins.get(driver), _parse_answer(answers.get(driver))
            we_wrote_it = saved_answer is not None and (driver in written_by_us or count == our_counts.get(driver))
            is_ours = count is not None and (count == pin or we_wrote_it)
            entries[driver] = DriverEntry(driver in counts, count, pin, saved_answer, is_ours)
        return entries


def typed_csinode(csinode: Json | None) -> ManagedCsiNode:
    """Reads a CSINode that is kept whole, since its list of drivers is written back. None reads as an empty one."""
    return typed(csinode or {}, ManagedCsiNode)


def entries_of(csinode: Json | None) -> dict[str, DriverEntry]:
    return typed_csinode(csinode).entries()


class _CsiDriverSpec(Fields):
    attach_required: bool = True
    storage_capacity: bool = False
    node_allocatable_update_period_seconds: int = 0


class CsiDriverObject(ApiObject):
    spec: _CsiDriverSpec = _CsiDriverSpec()

    @property
    def update_period(self) -> int | None:
        """The seconds between the kubelet's refreshes of the count, where the CSIDriver asks for them."""
        return self.spec.node_allocatable_update_period_seconds or None


def annotations_for(entries: Mapping[str, DriverEntry]) -> dict[str, str | None]:
    annotations: dict[str, str | None] = {}
    for driver, entry in entries.items():
        pin, answer = entry.pin, entry.saved_answer
        annotations[names.PIN_PREFIX + driver] = None if pin is None else str(pin)
        annotations[names.ANSWER_PREFIX + driver] = None if answer is None else answer_text(answer)
    return annotations


def as_answer(count: int | None) -> int:
    return NO_LIMIT if count is None else count


def answer_text(answer: int) -> str:
    """An answer as the text of its annotation. As in CSI, "0" is no limit. So a count of zero is "00"."""
    return {NO_LIMIT: "0", 0: "00"}.get(answer, str(answer))


def _parse_answer(text: str | None) -> int | None:
    return NO_LIMIT if text == "0" else parse_count(text)


def _parse_pin(text: str) -> int:
    """Reads a pin as the holder's policy does."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else INVALID_PIN


def parse_count(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"[0-9]{1,10}", text):
        return None
    return upgrade(min(int(text), KUBELET_MAX_COUNT))


def upgrade(count: int) -> int:
    """The count that a stored number stands for. Up to 0.2, nine nines stood for the kubelet's largest count."""
    return KUBELET_MAX_COUNT if count == MAX_COUNT else count
