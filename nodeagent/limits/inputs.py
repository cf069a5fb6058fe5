"""Each source's last good input, so that a fault never raises or removes a limit.

A source is a driver (`ebs`) or one part of it (`csi:<socket>`, `override:<ConfigMap>/<key>`).
"""

from collections.abc import Iterable, Mapping, Sequence

from nodeagent.base import names
from nodeagent.base.text import brief
from nodeagent.base.values import value
from nodeagent.findings import Failure, Finding, Reading, RuleSet
from nodeagent.rules.rule import NodeIdentity, Setting, settings_for

GONE_AFTER_SECONDS = 300
KUBELET = "kubelet"  # The source of answers that were read from the CSINode.


@value
class Input:
    findings: tuple[Finding, ...] = ()  # Their devices are the foreign ones only.
    settings: tuple[Setting, ...] = ()


def source_name(driver: str, part: str) -> str:
    return f"{driver}:{brief(part)}" if part else driver


def driver_of(source: str) -> str:
    return source.partition(":")[0]


def findings_in(inputs: Mapping[str, Input]) -> list[Finding]:
    return [finding for source in sorted(inputs) for finding in inputs[source].findings]


def machine_type_of(findings: Iterable[Finding], labels: Mapping[str, str]) -> str:
    named = (finding.machine_type for finding in findings if finding.machine_type)
    return next(named, labels.get(names.INSTANCE_TYPE_LABEL, ""))


class Inputs:
    def __init__(self, remembered: Mapping[str, Input]) -> None:
        self.good = dict(remembered)
        self.problems: dict[str, str] = {}
        self.up: dict[str, bool] = {}
        self.machine_type = ""
        self._absent_since: dict[str, float] = {}

    def update(self, readings: Mapping[str, Sequence[Reading]], node: NodeIdentity, now: float) -> None:
        """Takes the latest readings of every installed driver. `node.instance_type` may be empty."""
        by_source: dict[str, list[Reading]] = {driver: [] for driver in readings}
        for driver, found in readings.items():
            for reading in found:
                by_source.setdefault(source_name(driver, reading.part), []).append(reading)

        failures = self._failures(by_source, now)
        kept = {source: old for source, old in self.good.items() if {source, driver_of(source)} & failures.keys()}
        fresh = {source: found for source, found in by_source.items() if source not in failures and source not in kept}
        findings = {
            source: tuple(item for item in found if isinstance(item, Finding)) for source, found in fresh.items()
        }
        measured = kept | {source: Input(found) for source, found in findings.items()}
        self.machine_type = node.instance_type or machine_type_of(findings_in(measured), node.labels)

        identity = NodeIdentity(node.name, node.labels, self.machine_type)
        current = {source: Input(findings[source], _settings(found, identity)) for source, found in fresh.items()}
        self.good = kept | {source: found for source, found in current.items() if found.findings or found.settings}
        self.problems = {source: brief(failures[source].message) for source in sorted(failures)}
        self.up = {source: source not in failures for source in {*by_source, *failures}}
        self.up |= {driver_of(source): False for source in failures}

    @property
    def unread(self) -> list[str]:
        """The failing sources that might lower a limit, and have no last good input to stand in."""
        return [source for source in self.problems if source not in self.good and _may_lower_a_limit(source)]

    @property
    def unanswered_drivers(self) -> set[str]:
        """The CSI drivers that the host or a rule knows, and for which no socket has answered."""
        findings = findings_in(self.good)
        known = {finding.driver for finding in findings}
        known |= {setting.driver for good in self.good.values() for setting in good.settings}
        return known - {finding.driver for finding in findings if finding.origin == "csi"}

    @property
    def next_expiry(self) -> float | None:
        waiting = [since for source, since in self._absent_since.items() if source in self.problems]
        return min(waiting) + GONE_AFTER_SECONDS if waiting else None

    def _failures(self, by_source: dict[str, list[Reading]], now: float) -> dict[str, Failure]:
        """The failing sources. Those absent for too long leave `by_source` instead."""
        failures = {source: item for source, found in by_source.items() for item in found if isinstance(item, Failure)}
        for source, old in self.good.items():
            # A CSI plugin that restarts takes its socket away for a while.
            vanished = source not in by_source and driver_of(source) not in failures
            if vanished and any(finding.origin == "csi" for finding in old.findings):
                failures[source] = Failure("the socket is absent", absent=True)

        self._absent_since = {
            source: self._absent_since.get(source, now) for source, failure in failures.items() if failure.absent
        }
        for source, since in self._absent_since.items():
            if now - since >= GONE_AFTER_SECONDS:
                del failures[source]
                by_source.pop(source, None)
        return failures


def _may_lower_a_limit(source: str) -> bool:
    """The CSINode has what a CSI socket would say, and a driver that names a failing part has reported the rest."""
    driver = driver_of(source)
    return driver == "override" or (source == driver and driver != "csi")


def _settings(readings: Iterable[Reading], node: NodeIdentity) -> tuple[Setting, ...]:
    return tuple(
        setting
        for found in readings
        if isinstance(found, RuleSet)
        for setting in settings_for(node, found.config_map, found.key, found.rules)
    )
