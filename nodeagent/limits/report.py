"""The report annotation: what the agent published, why, and the inputs it needs after a restart."""

import dataclasses
import json
from collections.abc import Iterable, Mapping

import pydantic

from nodeagent.base import names
from nodeagent.base.dns import DriverName
from nodeagent.base.keys import capacity_keys, volume_keys
from nodeagent.base.objects import Json, annotations_of
from nodeagent.base.quantities import Count
from nodeagent.base.values import adapter, to_json, value
from nodeagent.findings import Finding
from nodeagent.limits.decision import Decision
from nodeagent.limits.inputs import Input

VERSION = 1


class UnreadableReportError(ValueError):
    pass


@value
class Report:
    version: int
    keys: tuple[str, ...]
    drivers: tuple[Decision, ...]
    machine_type: str = ""
    inputs: Mapping[str, Input] = dataclasses.field(default_factory=dict)
    problems: Mapping[str, str] = dataclasses.field(default_factory=dict)
    held: Mapping[DriverName, Count] = dataclasses.field(default_factory=dict)
    # An older release passes over keys that it does not know, but takes an unknown value for a corrupt report.
    recorded: tuple[Finding, ...] = ()  # The answers that were read from the CSINode, since no socket gave them.
    unheld_pins: tuple[DriverName, ...] = ()  # The drivers whose pin has no holder.
    # The paths in sysfs that have had content. Not compared: a pod's volume may be the first in one.
    landmarks: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def encode(self) -> str:
        return json.dumps(to_json(self, compact=True), separators=(",", ":"), sort_keys=True)

    def decision_for(self, driver: str) -> Decision | None:
        return next((decision for decision in self.drivers if decision.driver == driver), None)


EMPTY_REPORT = Report(VERSION, (), ())


def key_values(decisions: Iterable[Decision]) -> dict[str, int]:
    """The Node status keys that these decisions publish."""
    values: dict[str, int] = {}
    for decision in decisions:
        if decision.limit is not None:
            values |= dict.fromkeys(volume_keys(decision.driver), decision.limit)
        if decision.capacity_bytes is not None:
            values |= dict.fromkeys(capacity_keys(decision.driver), decision.capacity_bytes)
    return values


def read_report(node: Json) -> Report | None:
    text = annotations_of(node).get(names.REPORT_ANNOTATION)
    if text is None:
        return None
    try:
        document = adapter(Json).validate_json(text)
        if (version := document.get("version")) != VERSION:
            raise UnreadableReportError(f"the report has version {version!r:.20}, and this release reads {VERSION}")
        report: Report = adapter(Report).validate_python(document)
    except pydantic.ValidationError as error:
        raise UnreadableReportError(f"the report is corrupt: {error.errors()[0]['msg']}") from None
    return report


def readable_report(node: Json) -> Report | None:
    try:
        return read_report(node)
    except UnreadableReportError:
        return None
