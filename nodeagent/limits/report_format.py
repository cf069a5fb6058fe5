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
from nodeagent.limits.ceiling import Ceiling
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.inputs import Input
from nodeagent.limits.opinions import Opinion, Step
from nodeagent.limits.report import Report
from nodeagent.limits.report_schema import (
    FIRST_RELEASE_FIELDS,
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
from nodeagent.rules.rule import Setting, is_known_setting

_KNOWN_ORIGINS = ("host", "csi", "deduction")
_KNOWN_KINDS = ("disk", "interface")


class UnreadableReportError(ValueError):
    pass


def encode_report(report: Report) -> str:
    # The first release takes a later field for a broken rule. It then keeps to what is held.
    held_for_rollback = {
        decision.driver: decision.limit
        for decision in report.drivers
        if decision.limit is not None and decision.driver not in report.held and _of_later_fields(decision.rules)
    }
    stored = _copy(
        StoredReport,
        report,
        version=VERSION,
        held={**report.held, **held_for_rollback},
        held_for_rollback=tuple(held_for_rollback),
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
        return _load_report(adapter(StoredReport).validate_python(document))
    except pydantic.ValidationError as error:
        raise UnreadableReportError(f"the report is corrupt: {error.errors()[0]['msg']}") from None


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
    trial = max(stored.trial, 1) if stored.is_on_trial else 0
    return _copy(Ceiling, stored, trial=trial, replaced=stored.replaced and _load_ceiling(stored.replaced))


def _store_finding(finding: Finding) -> StoredFinding:
    return _copy(StoredFinding, finding, devices=_copy_all(StoredDevice, finding.devices))


def _store_input(good: Input) -> StoredInput:
    findings = tuple(map(_store_finding, good.findings))
    return StoredInput(findings, _of_first_fields(good.settings), _of_later_fields(good.settings))


def _of_first_fields(settings: Iterable[Setting]) -> tuple[StoredSetting, ...]:
    return _copy_all(StoredSetting, (setting for setting in settings if setting.field in FIRST_RELEASE_FIELDS))


def _of_later_fields(settings: Iterable[Setting]) -> tuple[StoredSetting, ...]:
    return _copy_all(StoredSetting, (setting for setting in settings if setting.field not in FIRST_RELEASE_FIELDS))


def _store_decision(decision: Decision) -> StoredDecision:
    return _copy(
        StoredDecision,
        decision,
        opinions=tuple(
            _copy(StoredOpinion, opinion, steps=_copy_all(StoredStep, opinion.steps)) for opinion in decision.opinions
        ),
        steps=_copy_all(StoredStep, decision.steps),
        rules=_of_first_fields(decision.rules),
        later_rules=_of_later_fields(decision.rules),
        enforcement=decision.enforcement and _copy(StoredVerdict, decision.enforcement),
    )


def _load_report(stored: StoredReport) -> Report:
    inputs = {
        source: Input(_load_findings(good.findings), _load_settings(good.settings + good.later_settings))
        for source, good in stored.inputs.items()
    }
    held = {driver: limit for driver, limit in stored.held.items() if driver not in stored.held_for_rollback}
    return _copy(
        Report,
        stored,
        drivers=tuple(map(_load_decision, stored.drivers)),
        inputs=inputs,
        recorded=_load_findings(stored.recorded),
        ceilings={driver: _load_ceiling(ceiling) for driver, ceiling in stored.ceilings.items()},
        held=held | _limits_that_rest_on_unknown_words(stored),
    )


def _limits_that_rest_on_unknown_words(stored: StoredReport) -> dict[str, int]:
    """The limits, by CSI driver, whose stored inputs hold words that this release does not know.

    What is passed over may have lowered a limit, so that limit is held while its source fails.
    """
    drivers = set()
    for good in stored.inputs.values():
        drivers |= {finding.driver for finding in good.findings if not _is_known_whole(finding)}
        settings = good.settings + good.later_settings
        drivers |= {setting.driver for setting in settings if not is_known_setting(setting.field, setting.value)}
    return {
        decision.driver: decision.limit
        for decision in stored.drivers
        if decision.driver in drivers and decision.limit is not None
    }


def _is_known_whole(finding: StoredFinding) -> bool:
    return finding.origin in _KNOWN_ORIGINS and all(device.kind in _KNOWN_KINDS for device in finding.devices)


def _load_findings(findings: Iterable[StoredFinding]) -> tuple[Finding, ...]:
    return tuple(
        _copy(Finding, finding, devices=_load_devices(finding.devices))
        for finding in findings
        if finding.origin in _KNOWN_ORIGINS
    )


def _load_devices(devices: Iterable[StoredDevice]) -> tuple[Device, ...]:
    return _copy_all(Device, (device for device in devices if device.kind in _KNOWN_KINDS))


def _load_settings(settings: Iterable[StoredSetting]) -> tuple[Setting, ...]:
    known = (setting for setting in settings if is_known_setting(setting.field, setting.value))
    return _copy_all(Setting, sorted(known, key=lambda setting: (setting.driver, setting.field)))


def _load_decision(stored: StoredDecision) -> Decision:
    return _copy(
        Decision,
        stored,
        opinions=tuple(_copy(Opinion, opinion, steps=_copy_all(Step, opinion.steps)) for opinion in stored.opinions),
        steps=_copy_all(Step, stored.steps),
        rules=_load_settings(stored.rules + stored.later_rules),
        enforcement=stored.enforcement and _copy(Verdict, stored.enforcement),
    )
