"""Version 1 of the report annotation, and how a report is written to it and read from it.

A report's records are stored as they are, with camelCase keys and without their defaults. So a field's name and its
default are part of the format. Only findings have stored forms of their own, since they are the driver interface.

During a rolling upgrade, release 0.2 reads the annotation too. That release skips keys that it does not know.
"""

import functools
import json
from collections.abc import Mapping
from typing import Literal, cast

import msgspec
from msgspec.structs import asdict, replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.quantities import Bytes, Count
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, typed
from nodeagent.base.text import brief
from nodeagent.findings import Device, Finding
from nodeagent.limits.decision import LEARNED, RESERVED_INTERFACES, Decision
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import FIRST_WAIT, HOUR
from nodeagent.limits.report import BaseReport, Report
from nodeagent.rules.rule import Setting

VERSION = 1
MAX_BYTES = 128 * 1024
MOST_PROBLEMS = 20


class UnreadableReportError(ValueError):
    pass


class StoredDevice(Record, omit_defaults=True):
    kind: Literal["disk", "interface"]
    name: str
    id: str = ""
    handle: str = ""
    takes_slot: bool = True
    generation: int = 0
    likely_handles: tuple[str, ...] = ()


class StoredFinding(Record, omit_defaults=True):
    driver: str
    slots: Count | None = None
    basis: str = "slots"
    origin: Literal["host", "csi", "deduction"] = "host"
    devices: tuple[StoredDevice, ...] = ()
    included_disks: Count = 0
    max_interfaces: Count | None = None
    capacity_bytes: Bytes | None = None
    machine_type: str = ""
    unknown_type: bool = False
    notes: tuple[str, ...] = ()
    memo: Mapping[str, str | int | bool] | None = None
    part: str = ""
    is_in_answer: bool = False
    root_takes_slot: bool | None = None

    includes_root = Finding.includes_root

    def load(self) -> Finding:
        fields = asdict(self)
        fields["devices"] = tuple(Device(**asdict(device)) for device in self.devices)
        return Finding(**fields)


class StoredInput(Record, omit_defaults=True):
    findings: tuple[StoredFinding, ...] = ()
    settings: tuple[Setting, ...] = ()

    def load(self) -> Input:
        return Input(tuple(finding.load() for finding in self.findings), self.settings)


class StoredReport(BaseReport, kw_only=True):
    version: int
    keys: tuple[str, ...]  # With no default, `keys` and `drivers` are required, and are written even if empty.
    drivers: tuple[Decision, ...]
    inputs: Mapping[str, StoredInput] = {}
    recorded: tuple[StoredFinding, ...] = ()

    def __post_init__(self) -> None:
        """Checks what the types do not. Anyone who may edit the Node may have edited the report."""
        named = {*self.held, *self.unheld_pins, *self.learned_limits, *self.uncounted, *self.present_drivers}
        named.update(decision.driver for decision in self.drivers)
        named.update(finding.driver for finding in self.findings)
        for driver in named:
            names.check_driver_name(driver)
        if any(learned.replaced and learned.replaced.replaced for learned in self.learned_limits.values()):
            raise ValueError("a learned limit has replaced more than one other")

    @property
    def findings(self) -> list[Finding]:
        """The stored findings, which stand in for Findings: they have every field that a Finding compares."""
        stored = [finding for good in self.inputs.values() for finding in good.findings]
        return cast("list[Finding]", [*stored, *self.recorded])

    def load(self) -> Report:
        shared = {name: getattr(self, name) for name in BaseReport.__struct_fields__}
        inputs = {source: good.load() for source, good in self.inputs.items()}
        return Report(**shared, inputs=inputs, recorded=tuple(finding.load() for finding in self.recorded))


def read_report(node: Json) -> Report | None:
    """Returns the Node's report, or None if it has none. Raises UnreadableReportError."""
    text = typed(node, ApiObject).metadata.annotations.get(names.REPORT_ANNOTATION)
    return None if text is None else decode_report(text)


def readable_report(node: Json) -> Report | None:
    """Returns the Node's report, or None if it has none that can be read."""
    try:
        return read_report(node)
    except UnreadableReportError:
        return None


@functools.lru_cache(maxsize=1)  # An agent reads its own at every pass.
def decode_report(text: str) -> Report:
    return decode_stored_report(text).load()


def decode_stored_report(text: str) -> StoredReport:
    """Returns the checked report without making its Findings, which are too slow to make for a whole fleet."""
    try:
        document = msgspec.json.decode(text, type=dict)
        version = document.get("version")
        if version == VERSION:
            return msgspec.convert(upgrade(document), StoredReport)
    except (ValueError, RecursionError) as error:
        raise UnreadableReportError(f"the report is corrupt: {brief(str(error))}") from None
    raise UnreadableReportError(f"the report has version {version!r:.20}, and this release reads {VERSION}")


def upgrade(report: Json) -> Json:
    """Rewrites a report of any earlier release, in place, into the form that this release stores."""
    try:
        # 0.1 and 0.2 kept a rule's `slots` under separate keys, and listed the limit that it gave as held.
        for good in report.get("inputs", {}).values():
            _merge_settings(good, "laterSettings", into="settings")
        for driver in report.pop("heldForRollback", ()):
            report.get("held", {}).pop(driver, None)
        for decision in report.get("drivers", ()):
            _merge_settings(decision, "laterRules", into="rules")
            _upgrade_steps(decision)
        for learned in report.get("ceilings", {}).values():
            _upgrade_learned_limit(learned)
    except (AttributeError, KeyError, TypeError):
        raise ValueError("a field is missing or has the wrong type") from None
    return report


def _merge_settings(parent: Json, old_key: str, into: str) -> None:
    if old_key in parent:
        settings = [*parent.get(into, ()), *parent.pop(old_key)]
        parent[into] = sorted(settings, key=lambda setting: (setting["driver"], setting["field"]))


def _upgrade_steps(decision: Json) -> None:
    # 0.1 and 0.2 showed a step's kind only by its text.
    for step in decision.get("steps", ()):
        if step["text"].startswith("learned: "):
            step["kind"] = LEARNED
    for opinion in decision.get("opinions", ()):
        for step in opinion.get("steps", ())[1:]:  # The first step's text is a driver's, and may be anything.
            if step["text"].startswith("kept by a rule"):
                step["kind"] = RESERVED_INTERFACES


def _upgrade_learned_limit(learned: Json) -> None:
    learned.setdefault("wait", HOUR)  # 0.1 and 0.2 left out a wait of an hour.
    # 0.1 kept no machine type, gave every new limit a wait of an hour, and let in one volume at a trial.
    if learned.get("machineType") is None:
        learned["machineType"] = ""
        if learned["wait"] == HOUR:
            learned["wait"] = FIRST_WAIT
    if learned.get("isOnTrial") is True and not learned.get("trial"):
        learned["trial"] = 1
    if learned.get("replaced"):
        _upgrade_learned_limit(learned["replaced"])


def encode_report(report: Report) -> str:
    fields = asdict(report)
    fields["inputs"] = msgspec.convert(report.inputs, dict[str, StoredInput], from_attributes=True)
    fields["recorded"] = msgspec.convert(report.recorded, tuple[StoredFinding, ...], from_attributes=True)
    document = msgspec.to_builtins(StoredReport(version=VERSION, **fields))
    for learned in document.get("ceilings", {}).values():
        _spell_out(learned)
    return json.dumps(document, separators=(",", ":"), sort_keys=True)


def _spell_out(learned: Json) -> None:
    """Adds the keys of a learned limit whose absence means something else to `upgrade` and to release 0.2."""
    learned.setdefault("wait", FIRST_WAIT)
    learned.setdefault("machineType", "")
    if "trial" in learned:
        learned["isOnTrial"] = True
    if "replaced" in learned:
        _spell_out(learned["replaced"])


def storable(report: Report) -> Report:
    """Returns the report cut down to MAX_BYTES, least needed parts first. Its keys, limits and verdicts always stay."""
    for shrink in (_with_few_problems, _without_overridden_rules, _without_rules, _without_details):
        if len(encode_report(report)) <= MAX_BYTES:
            break
        report = shrink(report)
    return report


def _with_few_problems(report: Report) -> Report:
    problems = list(report.problems.items())
    if len(problems) <= MOST_PROBLEMS:
        return report
    rest = {"more": f"{len(problems) - MOST_PROBLEMS} more sources are failing; `status` names every broken key"}
    return replace(report, problems=dict(problems[:MOST_PROBLEMS]) | rest)


def _without_overridden_rules(report: Report) -> Report:
    applied = {rule for decision in report.drivers for rule in decision.rules}
    inputs = {
        name: good for name, good in report.inputs.items() if good.findings or applied.intersection(good.settings)
    }
    # An agent that restarts lacks what was dropped, so it must not pass these limits while a source fails.
    limits = {decision.driver: decision.limit for decision in report.drivers if decision.limit is not None}
    return replace(report, inputs=inputs, held=limits)


def _without_rules(report: Report) -> Report:
    return replace(report, inputs={name: good for name, good in report.inputs.items() if good.findings})


def _without_details(report: Report) -> Report:
    """The report with each decision cut down to its limit, capacity and verdict.

    What drivers found stays, unless it alone is too much: it holds the foreign disks and the CSI answers.
    """
    decisions = tuple(
        Decision(whole.driver, whole.limit, whole.capacity_bytes, enforcement=whole.enforcement)
        for whole in report.drivers
    )
    report = replace(report, drivers=decisions)
    return report if len(encode_report(report)) <= MAX_BYTES else replace(report, inputs={}, recorded=())
