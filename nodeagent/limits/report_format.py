"""Version 1 of the report annotation, and how a report is written to it and read from it.

During a rolling upgrade, release 0.2 reads it too. That release skips keys that it does not know.
"""

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from typing import Annotated

import msgspec
import pydantic

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.quantities import MAX_COUNT, Bytes, Count, DriverName
from nodeagent.base.records import T
from nodeagent.base.schema import ApiObject, typed
from nodeagent.base.values import adapter, to_json, value
from nodeagent.findings import Device, Finding
from nodeagent.limits.decision import Decision, Opinion, Step
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import FIRST_WAIT, HOUR, Ceiling
from nodeagent.limits.report import Report
from nodeagent.rules.rule import Setting

VERSION = 1

MAX_BYTES = 128 * 1024
MOST_PROBLEMS = 20


@value
class StoredDevice:
    kind: str
    name: str
    id: str = ""
    handle: str = ""
    takes_slot: bool = True
    generation: int = 0
    likely_handles: tuple[str, ...] = ()


@value
class StoredFinding:
    driver: DriverName
    slots: Count | None = None
    basis: str = "slots"
    origin: str = "host"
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


@value
class StoredSetting:
    driver: DriverName
    field: str
    value: Bytes | str
    config_map: str
    key: str
    position: int


@value
class StoredInput:
    findings: tuple[StoredFinding, ...] = ()
    settings: tuple[StoredSetting, ...] = ()


@value
class StoredStep:
    amount: int
    text: str


@value
class StoredOpinion:
    source: str
    origin: str
    limit: Count | None
    steps: tuple[StoredStep, ...] = ()


@value
class StoredVerdict:
    enforced: bool
    reason: str
    message: str = ""


@value
class StoredDecision:
    driver: DriverName
    limit: Count | None
    capacity_bytes: Bytes | None = None
    opinions: tuple[StoredOpinion, ...] = ()
    chosen: str | None = None
    steps: tuple[StoredStep, ...] = ()
    rules: tuple[StoredSetting, ...] = ()
    foreign_slots: Mapping[str, int] | None = None
    stranded: int = 0
    unknown_type: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    learned: Count | None = None
    enforcement: StoredVerdict | None = None


_UnixTime = Annotated[int, pydantic.Field(ge=0, lt=2**53)]


@value
class StoredCeiling:
    volumes: Annotated[int, pydantic.Field(ge=1, lt=MAX_COUNT)]
    machine_type: str  # Written even if empty, or the ceiling would be read as one of release 0.1.
    foreign_slots: Count = 0
    wait: Count = 3600
    quiet_since: _UnixTime | None = None
    is_on_trial: bool = False  # Release 0.2 ignores `trial` without it.
    trial: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0  # The trial's width.
    widened_at: _UnixTime | None = None
    failed_trials: Count = 0
    suspect: str = ""
    has_suspect: bool = False
    suspect_refused_at: _UnixTime | None = None
    is_suspect_roaming: bool = False
    interrupted_trial: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0
    maximum: Count | None = None
    disk_type: str = ""
    most_of_type: Count | None = None
    answer: Count | None = None
    replaced: "StoredCeiling | None" = None


@value
class StoredReport:
    version: int
    keys: tuple[str, ...]
    drivers: tuple[StoredDecision, ...]
    machine_type: str = ""
    inputs: Mapping[str, StoredInput] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[DriverName, Count] = field(default_factory=dict)
    recorded: tuple[StoredFinding, ...] = ()
    unheld_pins: tuple[DriverName, ...] = ()
    ceilings: Mapping[DriverName, StoredCeiling] = field(default_factory=dict)
    forgotten: str = ""
    uncounted: Mapping[DriverName, Count] = field(default_factory=dict)
    present_drivers: tuple[DriverName, ...] = ()
    landmarks: tuple[str, ...] = ()
    is_observe_only: bool = False


class UnreadableReportError(ValueError):
    pass


def encode_report(report: Report) -> str:
    stored = _copy(
        StoredReport,
        report,
        version=VERSION,
        drivers=tuple(map(_store_decision, report.drivers)),
        inputs={source: _store_input(good) for source, good in report.inputs.items()},
        recorded=tuple(map(_store_finding, report.recorded)),
        ceilings={driver: _store_ceiling(ceiling) for driver, ceiling in report.ceilings.items()},
    )
    return json.dumps(to_json(stored, compact=True), separators=(",", ":"), sort_keys=True)


def read_report(node: Json) -> Report | None:
    text = typed(node, ApiObject).metadata.annotations.get(names.REPORT_ANNOTATION)
    return None if text is None else decode_report(text)


def readable_report(node: Json) -> Report | None:
    try:
        return read_report(node)
    except UnreadableReportError:
        return None


@functools.lru_cache(maxsize=1)  # An agent reads its own at every pass.
def decode_report(text: str) -> Report:
    try:
        document = adapter(Json).validate_json(text)
        if (version := document.get("version")) != VERSION:
            raise UnreadableReportError(f"the report has version {version!r:.20}, and this release reads {VERSION}")
        return _load_report(adapter(StoredReport).validate_python(upgrade(document)))
    except pydantic.ValidationError as error:
        raise UnreadableReportError(f"the report is corrupt: {error.errors()[0]['msg']}") from None
    except UnreadableReportError:
        raise
    except ValueError as error:
        raise UnreadableReportError(f"the report is corrupt: {error}") from None


def upgrade(report: Json) -> Json:
    """Rewrites a report of any earlier release, in place, into the form that this release stores."""
    try:
        # 0.1 and 0.2 kept a rule's `slots` under separate keys, and listed the limit that it gave as held.
        for good in report.get("inputs", {}).values():
            _merge_settings(good, "laterSettings", into="settings")
        for decision in report.get("drivers", ()):
            _merge_settings(decision, "laterRules", into="rules")
        for driver in report.pop("heldForRollback", ()):
            report.get("held", {}).pop(driver, None)
        for ceiling in report.get("ceilings", {}).values():
            _upgrade_ceiling(ceiling)
    except (AttributeError, KeyError, TypeError):
        raise UnreadableReportError("the report is corrupt: a field is missing or has the wrong type") from None
    return report


def _merge_settings(parent: Json, old_key: str, into: str) -> None:
    if old_key in parent:
        settings = [*parent.get(into, ()), *parent.pop(old_key)]
        parent[into] = sorted(settings, key=lambda setting: (setting["driver"], setting["field"]))


def _upgrade_ceiling(ceiling: Json) -> None:
    # 0.1 kept no machine type, gave every new ceiling a wait of an hour, and let in one volume at a trial.
    if ceiling.get("machineType") is None:
        ceiling["machineType"] = ""
        if ceiling.get("wait", HOUR) == HOUR:
            ceiling["wait"] = FIRST_WAIT
    if ceiling.get("isOnTrial") and not ceiling.get("trial"):
        ceiling["trial"] = 1
    if ceiling.get("replaced"):
        _upgrade_ceiling(ceiling["replaced"])


def _copy(cls: type[T], item: object, **given: object) -> T:
    """A `cls` with the given fields. It takes the rest from those of `item` that have the same name."""
    fields = msgspec.structs.asdict(item) if isinstance(item, msgspec.Struct) else vars(item)
    shared = {name: content for name, content in fields.items() if name in cls.__annotations__}
    return cls(**(shared | given))


def _copy_all(cls: type[T], items: Iterable[object]) -> tuple[T, ...]:
    return tuple(_copy(cls, item) for item in items)


def _store_ceiling(ceiling: Ceiling) -> StoredCeiling:
    replaced = ceiling.replaced and _store_ceiling(ceiling.replaced)
    return _copy(StoredCeiling, ceiling, is_on_trial=ceiling.is_on_trial, replaced=replaced)


def _load_ceiling(stored: StoredCeiling) -> Ceiling:
    return _copy(Ceiling, stored, replaced=stored.replaced and _load_ceiling(stored.replaced))


def _store_finding(finding: Finding) -> StoredFinding:
    return _copy(StoredFinding, finding, devices=_copy_all(StoredDevice, finding.devices))


def _store_input(good: Input) -> StoredInput:
    return StoredInput(tuple(map(_store_finding, good.findings)), _copy_all(StoredSetting, good.settings))


def _store_decision(decision: Decision) -> StoredDecision:
    return _copy(
        StoredDecision,
        decision,
        opinions=tuple(
            _copy(StoredOpinion, opinion, steps=_copy_all(StoredStep, opinion.steps)) for opinion in decision.opinions
        ),
        steps=_copy_all(StoredStep, decision.steps),
        rules=_copy_all(StoredSetting, decision.rules),
        enforcement=decision.enforcement and _copy(StoredVerdict, decision.enforcement),
    )


def _load_report(stored: StoredReport) -> Report:
    inputs = {
        source: Input(_load_findings(good.findings), _copy_all(Setting, good.settings))
        for source, good in stored.inputs.items()
    }
    return _copy(
        Report,
        stored,
        drivers=tuple(map(_load_decision, stored.drivers)),
        inputs=inputs,
        recorded=_load_findings(stored.recorded),
        ceilings={driver: _load_ceiling(ceiling) for driver, ceiling in stored.ceilings.items()},
    )


def _load_findings(findings: Iterable[StoredFinding]) -> tuple[Finding, ...]:
    return tuple(_copy(Finding, finding, devices=_copy_all(Device, finding.devices)) for finding in findings)


def _load_decision(stored: StoredDecision) -> Decision:
    return _copy(
        Decision,
        stored,
        opinions=tuple(_copy(Opinion, opinion, steps=_copy_all(Step, opinion.steps)) for opinion in stored.opinions),
        steps=_copy_all(Step, stored.steps),
        rules=_copy_all(Setting, stored.rules),
        enforcement=stored.enforcement and _copy(Verdict, stored.enforcement),
    )


def storable(report: Report) -> Report:
    """Drops what matters least until it fits. The keys, the limits and the verdicts always stay."""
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
    decisions = tuple(Decision(d.driver, d.limit, d.capacity_bytes, enforcement=d.enforcement) for d in report.drivers)
    report = replace(report, drivers=decisions)
    return report if len(encode_report(report)) <= MAX_BYTES else replace(report, inputs={}, recorded=())
