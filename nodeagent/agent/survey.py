"""Asks the drivers whenever their answer may have changed, and turns the answers into a report."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

from nodeagent.agent.cluster import Cluster
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.settings import Settings
from nodeagent.agent.sources import installed_sources
from nodeagent.decision import decide
from nodeagent.enforcement import Case
from nodeagent.inputs import KUBELET, Input, Inputs, driver_of, findings_in, recorded_answer
from nodeagent.keys import CSI_PREFIX, volume_keys
from nodeagent.kube.csinode import drivers_of, entries_of
from nodeagent.kube.node import owned_keys, readable_report
from nodeagent.ownership import listed_volumes
from nodeagent.report import EMPTY_REPORT, VERSION, Report, key_values
from nodeagent.rules import NodeIdentity
from nodeagent.values import MAX_COUNT, Json, dig, labels_of, name_of, quantity

WAIT_FOR_FRESH_ANSWERS = 1.0


class Survey:
    def __init__(self, cluster: Cluster, settings: Settings, wakeup: Wakeup) -> None:
        self.sources = installed_sources(settings.disk_grace, cluster.has_attachment, wakeup.now)
        self.inputs = Inputs({})
        self.known_entries: list[Json] = []  # The CSINode's entries as last seen or written.
        self._cluster = cluster
        self._settings = settings
        self._wakeup = wakeup
        self._held: Mapping[str, int] = {}
        self._asked_with: object = None
        self._rescan_wanted = False
        self._next_rescan = 0.0

    def rescan_soon(self) -> None:
        self._rescan_wanted = True
        self._wakeup.now()

    def take(self, node: Json, csinode: Json | None) -> Report:
        if self._asked_with is None:
            self._recall(node, csinode)
        self._ask_if_due(node, csinode)

        now = time.monotonic()
        identity = NodeIdentity(name_of(node), labels_of(node), self._settings.instance_type)
        self.inputs.update({source.name: source.readings() for source in self.sources}, identity, now)
        self._wakeup.at(self.inputs.next_expiry)
        for source in self.sources:
            if (deadline := source.deadline) is not None and deadline > now:
                self._wakeup.at(deadline)
        if not self.inputs.problems:
            self._held = {}

        decisions = decide(self.inputs.good | self._recorded_answers(csinode), self._held)
        return Report(
            version=VERSION,
            keys=tuple(sorted(key_values(decisions))),
            drivers=decisions,
            machine_type=self.inputs.machine_type,
            inputs=self.inputs.good,
            problems=self.inputs.problems,
            held=self._held,
        )

    def _recall(self, node: Json, csinode: Json | None) -> None:
        report = readable_report(node)
        self.inputs = Inputs((report or EMPTY_REPORT).inputs)
        self._held = (
            {**report.held, **_unreported_falls(report, csinode)} if report else _published_limits(node, csinode)
        )

    def _ask_if_due(self, node: Json, csinode: Json | None) -> None:
        config_maps = self._cluster.config_maps
        view = replace(
            self._settings.view(),
            labels=labels_of(node),
            boot_id=dig(node, "status", "nodeInfo", "bootID") or "",
            config_maps=config_maps.items() if config_maps.synced else None,
        )
        volumes = listed_volumes(node)
        is_first = self._asked_with is None
        entries_changed = drivers_of(csinode) != self.known_entries
        grace_ends = min((s.next_change for s in self.sources if s.next_change and not s.deadline), default=math.inf)
        timer_due = self._wakeup.reached(min(self._next_rescan, grace_ends))
        if not (timer_due or entries_changed or self._rescan_wanted or (view, volumes) != self._asked_with):
            return

        self._rescan_wanted = False
        self._asked_with = (view, volumes)
        self.known_entries = drivers_of(csinode)
        self._next_rescan = time.monotonic() + self._settings.rescan_interval
        self._wakeup.at(self._next_rescan)
        for source in self.sources:
            own = {name: found for name, found in self.inputs.good.items() if driver_of(name) == source.name}
            source.ask(replace(view, previous=findings_in(own)), volumes)
        # Otherwise each answer wakes the loop as it comes. But a first limit from half the sources would be too
        # high, and a count that the kubelet has just lowered must not be raised again from an older answer.
        if is_first or entries_changed:
            until = math.inf if is_first else time.monotonic() + WAIT_FOR_FRESH_ANSWERS
            for source in self.sources:
                source.wait(until)

    def _recorded_answers(self, csinode: Json | None) -> dict[str, Input]:
        """Where no CSI socket has answered, the count that the kubelet got from it stands in."""
        findings = findings_in(self.inputs.good)
        settings = [setting for found in self.inputs.good.values() for setting in found.settings]
        unanswered = {item.driver for item in findings} | {item.driver for item in settings}
        unanswered -= {finding.driver for finding in findings if finding.origin == "csi"}
        recorded = tuple(
            recorded_answer(driver, min(count, MAX_COUNT))
            for driver, entry in sorted(entries_of(csinode).items())
            if driver in unanswered and (count := Case(entry).own_count)
        )
        return {KUBELET: Input(recorded)}


def _unreported_falls(report: Report, csinode: Json | None) -> dict[str, int]:
    """The count is written first, so an agent that was killed may have left it below the report."""
    limits = {decision.driver: decision.limit for decision in report.drivers}
    return {
        driver: entry.count
        for driver, entry in entries_of(csinode).items()
        if entry.touched and entry.count is not None and entry.count != entry.saved_answer
        if (limit := limits.get(driver)) is None or entry.count < limit
    }


def _published_limits(node: Json, csinode: Json | None) -> dict[str, int]:
    """The limits in our keys, by driver: all that is left when the report is lost."""
    registered = {volume_keys(driver)[0]: driver for driver in entries_of(csinode)}
    capacity = dig(node, "status", "capacity") or {}
    return {
        # The shortened name in a hashed key gives that same key again.
        registered.get(key, key.removeprefix(CSI_PREFIX)): int(quantity(capacity[key]))
        for key in owned_keys(node, None) & capacity.keys()
        if key.startswith(CSI_PREFIX)
    }
