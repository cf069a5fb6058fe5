"""Reads and writes a CSINode's counts and pins, and finds out by dry runs what the cluster allows."""

import json
import re
from collections.abc import Mapping

from nodeagent import names
from nodeagent.enforcement import Abilities, Entry
from nodeagent.kube.api import CSI_NODES, Api, ApiError
from nodeagent.values import KUBELET_MAX_COUNT, MAX_COUNT, NO_LIMIT, Json, annotations_of, dig, name_of

PROBE_DRIVER = "probe.volumelimits.io"
INVALID_PIN = -1


def drivers_of(csinode: Json | None) -> list[Json]:
    return dig(csinode, "spec", "drivers") or []


def annotated(csinode: Json | None, prefix: str) -> dict[str, str]:
    """The annotations with that prefix, by driver."""
    return {key.removeprefix(prefix): text for key, text in annotations_of(csinode).items() if key.startswith(prefix)}


def parse_pin(text: str | None) -> int | None:
    """As the holder's policy reads it."""
    return int(text) if text is not None and re.fullmatch(r"[0-9]{1,9}", text) else None


def parse_count(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"[0-9]{1,10}", text):
        return None
    return KUBELET_MAX_COUNT if int(text) == MAX_COUNT else min(int(text), KUBELET_MAX_COUNT)


def count_text(count: int) -> str:
    """An older release reads nine digits, so its largest number stands for the kubelet's."""
    return str(MAX_COUNT if count == KUBELET_MAX_COUNT else count)


def _parse_answer(text: str | None) -> int | None:
    return NO_LIMIT if text == "0" else parse_count(text)


def answer_text(answer: int) -> str:
    """As in CSI, "0" is no limit. So a count of none is "00"."""
    return {NO_LIMIT: "0", 0: "00"}.get(answer, count_text(answer))


def _count_writers(csinode: Json | None) -> dict[str, str]:
    """By driver, from the API server's record of who changed which field."""
    return {
        json.loads(key.removeprefix("k:"))["name"]: record.get("manager", "")
        for record in dig(csinode, "metadata", "managedFields") or ()
        for key, fields in (dig(record, "fieldsV1", "f:spec", "f:drivers") or {}).items()
        if key.startswith("k:") and dig(fields, "f:allocatable", "f:count") is not None
    }


def entries_of(csinode: Json | None) -> dict[str, Entry]:
    """Every driver that has an entry, or an annotation of ours."""
    counts = {driver["name"]: dig(driver, "allocatable", "count") for driver in drivers_of(csinode)}
    pins = {driver: parse_pin(text) for driver, text in annotated(csinode, names.PIN_PREFIX).items()}
    answers = annotated(csinode, names.ANSWER_PREFIX)
    writers = _count_writers(csinode)
    return {
        driver: Entry(
            registered=driver in counts,
            count=counts.get(driver),
            pin=INVALID_PIN if pins.get(driver, 0) is None else pins.get(driver),
            saved_answer=_parse_answer(answers.get(driver)),
            writer=writers.get(driver, ""),
        )
        for driver in counts.keys() | pins.keys() | answers.keys()
    }


def pinned_drivers(csinode: Json | None) -> set[str]:
    return {driver for driver, text in annotated(csinode, names.PIN_PREFIX).items() if parse_pin(text) is not None}


def with_count(driver: Json, count: int | None) -> Json:
    rest = {field: content for field, content in driver.items() if field != "allocatable"}
    return rest if count is None else rest | {"allocatable": {"count": count}}


def annotations_for(entries: Mapping[str, Entry]) -> dict[str, str | None]:
    annotations: dict[str, str | None] = {}
    for driver, entry in entries.items():
        pin, answer = entry.pin, entry.saved_answer
        annotations[names.PIN_PREFIX + driver] = None if pin is None else str(pin)
        annotations[names.ANSWER_PREFIX + driver] = None if answer is None else answer_text(answer)
    return annotations


def write(
    api: Api, csinode: Json, drivers: list[Json], annotations: Mapping[str, str | None], *, dry_run: bool = False
) -> Json:
    """Fails with 409 if the CSINode has changed: the list of drivers is replaced whole."""
    metadata = {"resourceVersion": csinode["metadata"]["resourceVersion"], "annotations": dict(annotations)}
    body = {"metadata": metadata, "spec": {"drivers": drivers}}
    return api.patch(f"{CSI_NODES}/{name_of(csinode)}", body, dry_run=dry_run)


def write_entries(api: Api, csinode: Json, entries: Mapping[str, Entry]) -> Json:
    drivers = [
        with_count(driver, entries[driver["name"]].count) if driver["name"] in entries else driver
        for driver in drivers_of(csinode)
    ]
    return write(api, csinode, drivers, annotations_for(entries))


def probe(api: Api, csinode: Json) -> Abilities:
    """A count that changes proves it mutable; a dummy entry that comes back with its pin proves a holder."""
    # With the real pins left on, a holder would undo the change, or fail the request over a stale pin.
    annotations: dict[str, str | None] = {names.PIN_PREFIX + name: None for name in entries_of(csinode)}
    annotations[names.PIN_PREFIX + PROBE_DRIVER] = "2"
    dummy = {"name": PROBE_DRIVER, "nodeID": "probe", "allocatable": {"count": 1}}

    def is_held(drivers: list[Json]) -> bool:
        reply = write(api, csinode, [*drivers, dummy], annotations, dry_run=True)
        return entries_of(reply)[PROBE_DRIVER].count == 2

    drivers = drivers_of(csinode)
    if drivers:
        other_count = 2 if dig(drivers[0], "allocatable", "count") == 1 else 1
        try:
            return Abilities(mutable=True, holder=is_held([with_count(drivers[0], other_count), *drivers[1:]]))
        except ApiError as error:
            if error.status != 422:
                raise
    return Abilities(mutable=False, holder=is_held(drivers))
