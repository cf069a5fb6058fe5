"""Asks the drivers whenever their answer may have changed, and turns the answers into a report."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from nodeagent.agent.cluster import Cluster
from nodeagent.agent.disks import ForeignDisks
from nodeagent.agent.learner import Learner
from nodeagent.agent.options import AgentOptions
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.recall import held_limits, landmarks_in
from nodeagent.agent.sources import WAIT_FOR_FRESH_ANSWER, Source, installed_sources
from nodeagent.base.keys import slot_resource
from nodeagent.base.names import FORGET_ANNOTATION
from nodeagent.base.objects import Json, annotations_of, dig, labels_of, name_of
from nodeagent.base.schema import ApiObject, typed, unix_time
from nodeagent.findings import CsiRecord, Finding, NodeView, Reading
from nodeagent.host.landmarks import Landmarks
from nodeagent.limits.answers import Answer, answers_in, followed, recorded_answer
from nodeagent.limits.csinode import DriverEntry
from nodeagent.limits.decision import Decision, decide, foreign_slots_by_driver
from nodeagent.limits.inputs import KUBELET, Input, Inputs, driver_of, findings_in
from nodeagent.limits.learning import Machine
from nodeagent.limits.presence import present_drivers
from nodeagent.limits.report import EMPTY_REPORT, Report, key_values
from nodeagent.limits.report_format import readable_report
from nodeagent.limits.volumes import ListedHandles, listed_volumes, uncounted_volumes
from nodeagent.rules.rule import NodeIdentity

WAIT_FOR_QUICK_ANSWERS = 0.05  # Most come within milliseconds, and one pass then does for them all.
NEW_NODE_SECONDS = 120


class Reporter:
    def __init__(self, cluster: Cluster, options: AgentOptions, wakeup: Wakeup, learner: Learner) -> None:
        self.sources = installed_sources(wakeup.now)
        self.inputs = Inputs({})
        self.volumes: Mapping[str, ListedHandles] = {}
        self._cluster = cluster
        self._options = options
        self._wakeup = wakeup
        self._learner = learner
        self._disks = {source.name: ForeignDisks(cluster, options.disk_grace, wakeup) for source in self.sources}
        self._landmarks = Landmarks(options.host_root)
        self._held: Mapping[str, int] = {}
        self._recorded: tuple[Finding, ...] = ()
        self._present: frozenset[str] = frozenset()
        self._asked_with: tuple[NodeView, Mapping[str, ListedHandles]] | None = None
        self._rescan_wanted = False
        self._next_rescan = 0.0

    def rescan_soon(self) -> None:
        self._rescan_wanted = True
        self._wakeup.now()

    def take(self, node: Json, csinode: Json | None, changes_by_swap: bool) -> Report:
        if self._asked_with is None:
            self._recall(node, csinode)
        volumes = self.volumes = listed_volumes(node)
        heard_before = [finding for finding in findings_in(self.inputs.good) if finding.origin == "csi"]
        view = self._view(node, csinode)
        self._gather(node, view, volumes)
        # A socket or a rule that has just been read may give the other drivers something to say.
        if (later := self._with_drivers(view)) != view:
            self._gather(node, later, volumes)
        self._wakeup.at(self.inputs.next_expiry)
        if view.csi_records is not None:
            self._follow_answers(view.csi_records, heard_before)
        self._learn(node, changes_by_swap)
        if not self.inputs.problems:
            self._held = {}

        inputs, uncounted = self.inputs.good | {KUBELET: Input(self._recorded)}, uncounted_volumes(volumes)
        decisions = decide(inputs, self._held, self._learner.ceilings, uncounted)
        keys = [] if self._options.observe_only else [*key_values(decisions), *self._slot_resources(decisions)]
        return Report(
            keys=tuple(sorted(keys)),
            drivers=decisions,
            machine_type=self.inputs.machine_type,
            inputs=self.inputs.good,
            problems=self.inputs.problems,
            held=self._held,
            recorded=self._recorded,
            ceilings=self._learner.ceilings,
            forgotten=self._learner.forgotten,
            uncounted=uncounted,
            present_drivers=tuple(decision.driver for decision in decisions if decision.driver in self._present),
            is_observe_only=self._options.observe_only,
            landmarks=tuple(sorted(self._landmarks.seen)),
        )

    def _slot_resources(self, decisions: Iterable[Decision]) -> set[str]:
        """A CSI driver with no limit here gets one too: it may have a limit elsewhere, and then its pods request it."""
        if not self._options.slot_resource:
            return set()
        limited = {decision.driver for decision in decisions if decision.limit is not None}
        return set(map(slot_resource, limited | self._present))

    def _learn(self, node: Json, changes_by_swap: bool) -> None:
        findings = findings_in(self.inputs.good)
        foreign_slots, answers = foreign_slots_by_driver(findings), answers_in([*findings, *self._recorded])

        def machine_for(driver: str) -> Machine:
            return Machine(
                type=self.inputs.machine_type,
                answer=answers.get(driver, Answer()).slots,
                foreign_slots=foreign_slots.get(driver),
                changes_by_swap=changes_by_swap,
            )

        self._learner.forget(annotations_of(node).get(FORGET_ANNOTATION, ""))
        self._learner.update(self.volumes, machine_for)

    def _gather(self, node: Json, view: NodeView, volumes: Mapping[str, ListedHandles]) -> None:
        self._ask_if_due(view, volumes)
        readings = {source.name: self._readings(source, view, volumes) for source in self.sources}
        identity = NodeIdentity(name_of(node), labels_of(node), self._options.instance_type)
        self.inputs.update(readings, identity, time.monotonic())

    def _recall(self, node: Json, csinode: Json | None) -> None:
        readable = readable_report(node)
        report = readable or EMPTY_REPORT
        self.inputs = Inputs(report.inputs)
        self._recorded = report.recorded
        if not self._options.csi_sockets:  # What a socket once said is not a source that has vanished.
            self._recorded += self.inputs.take_answers()
        self._present = frozenset(report.present_drivers)
        self._learner.recall(report, is_new_node=readable is None and _age_of(node) < NEW_NODE_SECONDS)
        self._cluster.authorship.recall({decision.driver: decision.limit for decision in report.drivers})
        self._landmarks = Landmarks(self._options.host_root, landmarks_in(report))
        self._held = held_limits(node, csinode, readable)

    def _view(self, node: Json, csinode: Json | None) -> NodeView:
        config_maps = self._cluster.config_maps
        view = replace(
            self._options.view(),
            labels=labels_of(node),
            boot_id=dig(node, "status", "nodeInfo", "bootID") or "",
            config_maps=config_maps.items() if config_maps.synced else None,
            provider_id=dig(node, "spec", "providerID") or "",
            csi_records=self._csi_records(csinode) if self._cluster.csinodes.synced else None,
        )
        return self._with_drivers(view)

    def _with_drivers(self, view: NodeView) -> NodeView:
        records, csidrivers = view.csi_records, self._cluster.csidrivers
        is_known = records is not None and csidrivers.synced
        self._present = present_drivers(
            registered=(driver for driver, record in (records or {}).items() if record.is_registered),
            findings=findings_in(self.inputs.good),
            earlier=self._present,
            installed=set(map(name_of, csidrivers.items())) if is_known else self._present,
        )
        return replace(view, present_drivers=self._present, uncounted_drivers=self.inputs.drivers_with_a_total)

    def _csi_records(self, csinode: Json | None) -> dict[str, CsiRecord]:
        entries, records = self._cluster.authorship.entries(csinode), {}
        for driver in entries.keys() | set(map(name_of, self._cluster.csidrivers.items())):
            entry, period = entries.get(driver, DriverEntry()), self._cluster.update_period(driver)
            earlier = next((Answer.stored_in(finding) for finding in self._recorded if finding.driver == driver), None)
            is_still_lowered = earlier and earlier.lowered_to is not None and earlier.seen == entry.others_count
            records[driver] = CsiRecord(
                count=entry.others_count,
                is_registered=entry.registered,
                is_shown=entry.registered and not entry.is_ours,
                # Some distributions run the kubelet under another name.
                is_from_kubelet=self._cluster.authorship.is_from_kubelet(driver, entry) or period is not None,
                lowered_from=earlier.slots if earlier and is_still_lowered else None,
                ask_every=period and max(period, self._options.rescan_interval),
            )
        return records

    def _ask_if_due(self, view: NodeView, volumes: Mapping[str, ListedHandles]) -> None:
        earlier = self._asked_with[0] if self._asked_with else None
        if not (self._wakeup.reached(self._next_rescan) or self._rescan_wanted or (view, volumes) != self._asked_with):
            return
        self._rescan_wanted = False
        self._asked_with = (view, volumes)
        self._next_rescan = time.monotonic() + self._options.rescan_interval
        self._wakeup.at(self._next_rescan)
        idle = [source for source in self.sources if source.deadline is None]
        for source in self.sources:
            self._ask(source, view)
        # A first limit from half the sources would be too high. Later a slow answer wakes the loop when it comes.
        until = time.monotonic() + WAIT_FOR_QUICK_ANSWERS
        for source in self.sources:
            if earlier is None or (_names_more_drivers(view, earlier) and source.may_lower_a_limit):
                source.wait(math.inf)
            elif source in idle:
                source.wait(until)

    def _ask(self, source: Source, view: NodeView) -> None:
        others = findings_in({name: good for name, good in self.inputs.good.items() if driver_of(name) != source.name})
        uncounted = view.uncounted_drivers - {finding.driver for finding in others if finding.origin != "csi"}
        source.ask(replace(view, previous=self._last_good(source), uncounted_drivers=uncounted), self._landmarks)

    def _last_good(self, source: Source) -> list[Finding]:
        return findings_in({name: good for name, good in self.inputs.good.items() if driver_of(name) == source.name})

    def _readings(self, source: Source, view: NodeView, volumes: Mapping[str, ListedHandles]) -> list[Reading]:
        disks = self._disks[source.name]
        readings = disks.sift(source.latest_scan(), volumes, self._last_good(source))
        if disks.next_scan is not None and self._wakeup.reached(disks.next_scan):
            if source.deadline is None:
                self._ask(source, view)
            source.wait(time.monotonic() + WAIT_FOR_FRESH_ANSWER)
            readings = disks.sift(source.latest_scan(), volumes, self._last_good(source))
            self._wakeup.at(disks.next_scan)
        if (deadline := source.deadline) is not None and deadline > time.monotonic():
            self._wakeup.at(deadline)
        return readings

    def _follow_answers(self, records: Mapping[str, CsiRecord], heard_before: list[Finding]) -> None:
        """Brings each CSI driver's answer up to date with the CSINode.

        This is done here, and not only in the `csi` driver: a count that has just moved must not wait for a socket.
        """

        def follow(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
            return tuple(followed(finding, records.get(finding.driver, CsiRecord())) for finding in findings)

        for source, good in self.inputs.good.items():
            if (findings := follow(good.findings)) != good.findings:
                self.inputs.good[source] = replace(good, findings=findings)

        # Where no socket has answered, the count that the kubelet got from it stands in.
        earlier = {finding.driver: finding for finding in (*heard_before, *self._recorded)}
        has_sockets = self._options.csi_sockets
        unanswered = self.inputs.unanswered_drivers(self._learner.ceilings if has_sockets else records)
        standing_in = []
        for driver in sorted(unanswered & records.keys()):
            if records[driver].count is None and not has_sockets and driver in self._present & earlier.keys():
                standing_in.append(followed(earlier[driver], records[driver]))  # Its plugin is restarting.
            elif finding := recorded_answer(driver, records[driver], earlier.get(driver), has_sockets):
                standing_in.append(finding)
        self._recorded = tuple(standing_in)


def _age_of(node: Json) -> float:
    return time.time() - unix_time(typed(node, ApiObject).metadata.creation_timestamp)


def _names_more_drivers(view: NodeView, earlier: NodeView) -> bool:
    return bool(view.present_drivers - earlier.present_drivers or view.uncounted_drivers - earlier.uncounted_drivers)
