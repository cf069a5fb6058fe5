"""What a decision rests on: each source's last good input, the admins' ConfigMaps, and the CSI drivers that run.

A source is a driver (`ebs`) or one part of it (`csi:<socket>`, `override:<ConfigMap>/<key>`).
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from nodeagent.base import names
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.findings import Failure, Finding, Reading, RuleSet
from nodeagent.rules.attach_errors import Refusals, parse_refusals
from nodeagent.rules.datafile import FileError
from nodeagent.rules.owners import Owners
from nodeagent.rules.rule import NodeIdentity, Setting, files_in, parse_rules, settings_for

GONE_AFTER_SECONDS = 300
KUBELET = "kubelet"  # The source of the CSI drivers' limits that were read from the CSINode.
MAX_DRIVERS_IN_ALL = 300  # Each takes room in the status and the report of every node that it matches.


class Input(Record):
    """What one source contributes to the decisions."""

    findings: tuple[Finding, ...] = ()  # Their devices are the foreign ones only.
    settings: tuple[Setting, ...] = ()

    @property
    def is_from_socket(self) -> bool:
        return any(finding.origin == "csi" for finding in self.findings)


def source_name(driver: str, part: str) -> str:
    return f"{driver}:{brief(part)}" if part else driver


def driver_of(source: str) -> str:
    return source.partition(":")[0]


def part_of(source: str) -> str:
    return source.partition(":")[2]


def findings_in(inputs: Mapping[str, Input]) -> list[Finding]:
    return [finding for source in sorted(inputs) for finding in inputs[source].findings]


def machine_type_of(findings: Iterable[Finding], labels: Mapping[str, str]) -> str:
    named = (finding.machine_type for finding in findings if finding.machine_type)
    return next(named, labels.get(names.INSTANCE_TYPE_LABEL, ""))


class Inputs:
    """Each source's last good input, and which sources are failing."""

    def __init__(self, remembered: Mapping[str, Input]) -> None:
        self.good = dict(remembered)
        self.problems: dict[str, str] = {}
        self.unread: list[str] = []  # Failing sources that might lower a limit, with no last good input to stand in.
        self.up: dict[str, bool] = {}
        self.machine_type = ""
        self._absent_since: dict[str, float] = {}

    def update(self, readings: Mapping[str, Sequence[Reading]], node: NodeIdentity, now: float) -> None:
        """Takes the latest readings of every installed driver. `node.instance_type` may be empty."""
        by_source = _by_source(readings)
        failures = self._failures(by_source, now)
        kept = {source: old for source, old in self.good.items() if source in failures or driver_of(source) in failures}
        fresh = {source: own for source, own in by_source.items() if source not in failures and source not in kept}

        # Rules can select on the machine type, which the findings name. So the findings come first.
        measured = kept | {source: Input(_findings(own)) for source, own in fresh.items()}
        self.machine_type = node.instance_type or machine_type_of(findings_in(measured), node.labels)
        identity = NodeIdentity(node.name, node.labels, self.machine_type)

        self.good = kept
        for source, own in fresh.items():
            current = Input(_findings(own), _settings(own, identity))
            if current != Input():
                self.good[source] = current
        self._note_failures(by_source, failures)

    def _note_failures(self, sources: Iterable[str], failures: Mapping[str, Failure]) -> None:
        self.problems = {source: brief(failures[source].message) for source in sorted(failures)}
        self.unread = [
            source for source in self.problems if source not in self.good and _may_lower_a_limit(failures[source])
        ]
        self.up = dict.fromkeys(sources, True)
        for source in failures:
            self.up[source] = self.up[driver_of(source)] = False

    def take_answers(self) -> tuple[Finding, ...]:
        """Removes the sources that are CSI sockets, and returns what they said."""
        sockets = [name for name, good in self.good.items() if good.is_from_socket]
        return tuple(finding for name in sockets for finding in self.good.pop(name).findings)

    def unanswered_drivers(self, others: Iterable[str]) -> set[str]:
        """The CSI drivers with no socket's answer, among `others` and the drivers that the host or a rule knows."""
        findings = findings_in(self.good)
        known = {finding.driver for finding in findings}.union(others)
        known |= {setting.driver for good in self.good.values() for setting in good.settings}
        return known - {finding.driver for finding in findings if finding.origin == "csi"}

    @property
    def drivers_with_a_total(self) -> frozenset[str]:
        """The CSI drivers for which a rule gives `slots`."""
        settings = (setting for good in self.good.values() for setting in good.settings)
        return frozenset(setting.driver for setting in settings if setting.field == "slots")

    @property
    def next_expiry(self) -> float | None:
        """When the next absent source counts as gone."""
        waiting = [since for source, since in self._absent_since.items() if source in self.problems]
        return min(waiting) + GONE_AFTER_SECONDS if waiting else None

    def _failures(self, by_source: dict[str, list[Reading]], now: float) -> dict[str, Failure]:
        """Returns the failing sources. A source that has been absent for too long leaves `by_source` instead."""
        failures = {source: item for source, own in by_source.items() for item in own if isinstance(item, Failure)}
        for source, old in self.good.items():
            # A CSI plugin that restarts takes its socket away for a while.
            vanished = source not in by_source and driver_of(source) not in failures
            if vanished and old.is_from_socket:
                failures[source] = Failure("the socket is absent", absent=True, may_lower_a_limit=False)

        self._absent_since = {
            source: self._absent_since.get(source, now) for source, failure in failures.items() if failure.absent
        }
        for source, since in self._absent_since.items():
            if now - since >= GONE_AFTER_SECONDS:
                del failures[source]
                by_source.pop(source, None)
        return failures


def _by_source(readings: Mapping[str, Sequence[Reading]]) -> dict[str, list[Reading]]:
    by_source: dict[str, list[Reading]] = {driver: [] for driver in readings}
    for driver, own in readings.items():
        for reading in own:
            by_source.setdefault(source_name(driver, reading.part), []).append(reading)
    return by_source


def _may_lower_a_limit(failure: Failure) -> bool:
    """Whether the source that has failed might have lowered a limit.

    Unless the failure says otherwise, only a whole driver might: a driver that names a failing part has reported the
    rest.
    """
    return not failure.part if failure.may_lower_a_limit is None else failure.may_lower_a_limit


def _findings(readings: Iterable[Reading]) -> tuple[Finding, ...]:
    return tuple(reading for reading in readings if isinstance(reading, Finding))


def _settings(readings: Iterable[Reading], node: NodeIdentity) -> tuple[Setting, ...]:
    return tuple(
        setting
        for reading in readings
        if isinstance(reading, RuleSet)
        for setting in settings_for(node, reading.config_map, reading.key, reading.rules)
    )


def present_drivers(
    registered: Iterable[str], findings: Iterable[Finding], earlier: Iterable[str] = (), installed: Collection[str] = ()
) -> frozenset[str]:
    """The CSI drivers that have an entry or a socket on the node.

    A plugin that restarts has neither for a while. So an `earlier` driver that is still `installed` stays.
    """
    answering = (finding.driver for finding in findings if finding.origin == "csi")
    return frozenset((*registered, *answering, *(driver for driver in earlier if driver in installed)))


def within_bounds(readings: Iterable[Reading]) -> Iterator[Reading]:
    """Yields the readings, with a failure in place of each key that brings too many CSI drivers."""
    drivers: set[str] = set()
    for reading in readings:
        named = {rule.driver for rule in reading.rules} if isinstance(reading, RuleSet) else set()
        if len(drivers | named) > MAX_DRIVERS_IN_ALL:
            message = f"with this key, the rules name more than {MAX_DRIVERS_IN_ALL} different drivers"
            yield Failure(message, reading.part, may_lower_a_limit=True)
        else:
            drivers |= named
            yield reading


def read_key(config_map: str, key: str, text: bytes) -> RuleSet | Failure:
    try:
        return RuleSet(config_map, key, parse_rules(text))
    except FileError as error:
        return Failure(f"ConfigMap {config_map}, key {key}, {error}", f"{config_map}/{key}", may_lower_a_limit=True)


def read_keys(config_maps: Iterable[Json]) -> Iterator[tuple[str, RuleSet | Failure]]:
    """Reads each key of the ConfigMaps that have the overrides label, and gives it with its ConfigMap's name."""
    for config_map in config_maps:
        if names.OVERRIDES_LABEL in labels_of(config_map):
            for key, text in files_in(config_map).items():
                yield name_of(config_map), read_key(name_of(config_map), key, text)


def owners_in(config_maps: Iterable[Json]) -> Owners:
    """The owner kinds that admins have added, as the chart stores `rescue.owners`: a kind on each line."""
    labelled = (config_map for config_map in config_maps if names.OWNERS_LABEL in labels_of(config_map))
    texts = (text for config_map in labelled for text in (config_map.get("data") or {}).values())
    return Owners(frozenset(kind.lower() for text in texts for kind in text.split()))


def refusals_in(config_maps: Iterable[Json]) -> Refusals:
    """The refusals that admins have added, as the chart stores them.

    An agent does not start with a broken table, so a broken table is not in force.
    """
    files = []
    for config_map in config_maps:
        if names.REFUSALS_LABEL in labels_of(config_map):
            with contextlib.suppress(FileError):
                files += [parse_refusals(text) for text in files_in(config_map).values()]
    return Refusals(tuple(files))
