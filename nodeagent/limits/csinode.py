"""What a CSINode holds for each driver: its count, our pin and the saved answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeagent.base import names
from nodeagent.base.objects import Json, annotations_of, dig
from nodeagent.base.quantities import KUBELET_MAX_COUNT, MAX_COUNT, NO_LIMIT

INVALID_PIN = -1


def as_answer(count: int | None) -> int:
    return NO_LIMIT if count is None else count


@dataclass(frozen=True)
class DriverEntry:
    """What a CSINode holds for one driver."""

    registered: bool = False
    count: int | None = None
    pin: int | None = None
    saved_answer: int | None = None  # The count that ours replaced. NO_LIMIT if that was unset.
    writer: str = field(default="", compare=False)  # Whom the API server credits with the count.
    was_ours: bool = field(default=False, compare=False)  # The count has not moved since it was known as ours.

    @property
    def has_saved_answer(self) -> bool:
        return self.saved_answer is not None

    @property
    def is_ours(self) -> bool:
        """Whether the count hides what others wrote. A write that a holder undid is still credited to its writer."""
        is_written_by_us = self.has_saved_answer and (self.was_ours or self.writer == names.PRODUCT)
        return self.count is not None and (self.count == self.pin or is_written_by_us)

    @property
    def others_count(self) -> int | None:
        """The last count that anyone but the agent wrote, or None where there is no record."""
        return as_answer(self.count) if self.registered and not self.is_ours else self.saved_answer


def drivers_of(csinode: Json | None) -> list[Json]:
    return dig(csinode, "spec", "drivers") or []


def annotated(csinode: Json | None, prefix: str) -> dict[str, str]:
    """The annotations with that prefix, by driver."""
    return {key.removeprefix(prefix): text for key, text in annotations_of(csinode).items() if key.startswith(prefix)}


def parse_pin(text: str | None) -> int | None:
    """Reads a pin as the holder's policy does. None where the text is no valid pin."""
    return int(text) if text is not None and re.fullmatch(r"[0-9]{1,9}", text) else None


def parse_count(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"[0-9]{1,10}", text):
        return None
    return upgrade(min(int(text), KUBELET_MAX_COUNT))


def upgrade(count: int) -> int:
    """The count that a stored number stands for. Up to 0.2, nine nines stood for the kubelet's largest count."""
    return KUBELET_MAX_COUNT if count == MAX_COUNT else count


def _parse_answer(text: str | None) -> int | None:
    return NO_LIMIT if text == "0" else parse_count(text)


def answer_text(answer: int) -> str:
    """An answer as the text of its annotation. As in CSI, "0" is no limit. So a count of zero is "00"."""
    return {NO_LIMIT: "0", 0: "00"}.get(answer, str(answer))


def _count_writers(csinode: Json | None) -> dict[str, str]:
    """Who wrote each count, by CSI driver, from the API server's record of who changed which field."""
    return {
        json.loads(key.removeprefix("k:"))["name"]: record.get("manager", "")
        for record in dig(csinode, "metadata", "managedFields") or ()
        for key, fields in (dig(record, "fieldsV1", "f:spec", "f:drivers") or {}).items()
        if key.startswith("k:") and dig(fields, "f:allocatable", "f:count") is not None
    }


def entries_of(csinode: Json | None) -> dict[str, DriverEntry]:
    """Every driver that has an entry, or an annotation of ours."""
    counts = {driver["name"]: dig(driver, "allocatable", "count") for driver in drivers_of(csinode)}
    pins = {driver: parse_pin(text) for driver, text in annotated(csinode, names.PIN_PREFIX).items()}
    answers = annotated(csinode, names.ANSWER_PREFIX)
    writers = _count_writers(csinode)
    return {
        driver: DriverEntry(
            registered=driver in counts,
            count=counts.get(driver),
            pin=INVALID_PIN if pins.get(driver, 0) is None else pins.get(driver),
            saved_answer=_parse_answer(answers.get(driver)),
            writer=writers.get(driver, ""),
        )
        for driver in counts.keys() | pins.keys() | answers.keys()
    }


def counts_of(csinode: Json | None) -> dict[str, int | None]:
    return {driver["name"]: dig(driver, "allocatable", "count") for driver in drivers_of(csinode)}


def pinned_drivers(annotations: Mapping[str, str]) -> frozenset[str]:
    """The drivers that have a valid pin among a CSINode's annotations."""
    pins = (
        key for key, text in annotations.items() if key.startswith(names.PIN_PREFIX) and parse_pin(text) is not None
    )
    return frozenset(key.removeprefix(names.PIN_PREFIX) for key in pins)


def with_count(driver: Json, count: int | None) -> Json:
    rest = {field: content for field, content in driver.items() if field != "allocatable"}
    return rest if count is None else rest | {"allocatable": {"count": count}}


def annotations_for(entries: Mapping[str, DriverEntry]) -> dict[str, str | None]:
    annotations: dict[str, str | None] = {}
    for driver, entry in entries.items():
        pin, answer = entry.pin, entry.saved_answer
        annotations[names.PIN_PREFIX + driver] = None if pin is None else str(pin)
        annotations[names.ANSWER_PREFIX + driver] = None if answer is None else answer_text(answer)
    return annotations
