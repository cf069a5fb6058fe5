"""Turns a report into the text of its annotation, and back."""

import functools
import json
from collections.abc import Iterable

import pydantic

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, typed
from nodeagent.base.values import T, adapter, to_json
from nodeagent.findings import Device, Finding
from nodeagent.limits.ceiling import FIRST_WAIT, HOUR, Ceiling
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.inputs import Input
from nodeagent.limits.opinions import Opinion, Step
from nodeagent.limits.report import Report
from nodeagent.limits.report_schema import (
    VERSION,
    StoredCeiling,
    StoredDecision,
    StoredDevice,
    StoredFinding,
    StoredInput,
    StoredOpinion,
    StoredReport,
    StoredSetting,
    StoredStep,
    StoredVerdict,
)
from nodeagent.rules.rule import Setting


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
    shared = {name: content for name, content in vars(item).items() if name in cls.__annotations__}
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
