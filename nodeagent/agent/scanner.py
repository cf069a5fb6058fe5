"""Asks the drivers whenever their answer may have changed, and keeps the foreign devices of each last good input.

The agent scans at every pass. `explain --local` scans once, with no cluster.
"""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from nodeagent.agent.cluster import AgentOptions, AgentWatches
from nodeagent.agent.disks import ForeignDisks
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.sources import WAIT_FOR_FRESH_ANSWER, Source, installed_drivers
from nodeagent.base import names
from nodeagent.findings import CsiRecord, Finding, NodeView, Reading
from nodeagent.host import sysfs
from nodeagent.host.sysfs import Landmarks
from nodeagent.limits.answers import followed, recorded_answers
from nodeagent.limits.inputs import KUBELET, Input, Inputs, driver_of, findings_in, present_drivers
from nodeagent.limits.report import Report
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.rule import NodeIdentity

_DEVICE_NAMES = {
    sysfs.NVME: r"nvme\d+",
    sysfs.BLOCK: r"((sd|vd|xvd)[a-z]+|nvme\d+n\d+)?",  # A disk with no id is stored with no name.
    sysfs.PCI: r"[0-9a-f:]+\.\d",
}

WAIT_FOR_QUICK_ANSWERS = 0.05  # Most come within milliseconds, and one pass then does for them all.


class Scanner:
    def __init__(self, cluster: AgentWatches | None, options: AgentOptions, wakeup: Wakeup) -> None:
        self.sources = [Source(driver, wakeup.now) for driver in installed_drivers()]
        self.inputs = Inputs({})
        self.recorded: tuple[Finding, ...] = ()  # The answers that were read from the CSINode.
        self.present: frozenset[str] = frozenset()  # The CSI drivers that run on the node.
        self.landmarks = Landmarks(options.host_root)
        self._cluster = cluster
        self._options = options
        self._wakeup = wakeup
        self._disks = {source.name: ForeignDisks(cluster, options.disk_grace, wakeup) for source in self.sources}
        self._asked_with: tuple[NodeView, Mapping[str, ListedHandles]] | None = None
        self._rescan_wanted = False
        self._next_rescan = 0.0

    @property
    def has_scanned(self) -> bool:
        return self._asked_with is not None

    @property
    def all_inputs(self) -> dict[str, Input]:
        """What limits are decided from: the sources' last good inputs, and the recorded answers."""
        return self.inputs.good | {KUBELET: Input(self.recorded)}

    def recall(self, report: Report) -> None:
        """Takes over what the previous agent knew."""
        self.inputs = Inputs(report.inputs)
        self.recorded = report.recorded
        if not self._options.csi_sockets:  # What a socket once said is not a source that has vanished.
            self.recorded += self.inputs.take_answers()
        self.present = frozenset(report.present_drivers)
        self.landmarks = Landmarks(self._options.host_root, landmarks_in(report))

    def rescan_soon(self) -> None:
        self._rescan_wanted = True
        self._wakeup.now()

    def scan(
        self, node_name: str, view: NodeView, volumes: Mapping[str, ListedHandles], learned: Iterable[str] = ()
    ) -> None:
        """Brings the inputs up to date. `learned` names the CSI drivers that have a learned limit."""
        heard_before = [finding for finding in findings_in(self.inputs.good) if finding.origin == "csi"]
        view = self._with_drivers(view)
        self._gather(node_name, view, volumes)
        # A socket or a rule that has just been read may give the other drivers something to say.
        if (later := self._with_drivers(view)) != view:
            self._gather(node_name, later, volumes)
        self._wakeup.at(self.inputs.next_expiry)
        if view.csi_records is not None:
            self._follow_answers(view.csi_records, heard_before, learned)

    def _with_drivers(self, view: NodeView) -> NodeView:
        records, installed = view.csi_records, self.present
        if records is not None and self._cluster and self._cluster.csidrivers.synced:
            installed = frozenset(self._cluster.csidrivers.copy())
        self.present = present_drivers(
            registered=(driver for driver, record in (records or {}).items() if record.is_registered),
            findings=findings_in(self.inputs.good),
            earlier=self.present,
            installed=installed,
        )
        return replace(view, present_drivers=self.present, uncounted_drivers=self.inputs.drivers_with_a_total)

    def _gather(self, node_name: str, view: NodeView, volumes: Mapping[str, ListedHandles]) -> None:
        self._ask_if_due(view, volumes)
        readings = {source.name: self._readings(source, view, volumes) for source in self.sources}
        identity = NodeIdentity(node_name, view.labels, self._options.instance_type)
        self.inputs.update(readings, identity, time.monotonic())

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
        source.ask(replace(view, previous=self._last_good(source), uncounted_drivers=uncounted), self.landmarks)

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

    def _follow_answers(
        self, records: Mapping[str, CsiRecord], heard_before: list[Finding], learned: Iterable[str]
    ) -> None:
        """Gives the CSINode's records to limits/answers.py, and keeps the findings that it returns."""
        for source, good in self.inputs.good.items():
            findings = tuple(followed(finding, records) for finding in good.findings)
            if findings != good.findings:
                self.inputs.good[source] = Input(findings, good.settings)

        has_sockets = self._options.csi_sockets and self._cluster is not None
        unanswered = self.inputs.unanswered_drivers(learned if has_sockets else records)
        self.recorded = recorded_answers(
            unanswered, records, [*heard_before, *self.recorded], self.present, has_sockets
        )


def _names_more_drivers(view: NodeView, earlier: NodeView) -> bool:
    return bool(view.present_drivers - earlier.present_drivers or view.uncounted_drivers - earlier.uncounted_drivers)


def landmarks_in(report: Report) -> tuple[str, ...]:
    """The landmarks of sysfs in a report. A report that names none still shows by its findings what there was."""
    if report.landmarks:
        return report.landmarks
    return tuple(path for finding in findings_in(report.inputs) for path in _landmarks_behind(finding))


def _landmarks_behind(finding: Finding) -> Iterator[str]:
    if finding.origin != "csi" and finding.driver in (names.EBS, names.GCE, names.AZURE):
        yield from (sysfs.DMI, sysfs.ASSET_TAG if finding.driver == names.AZURE else sysfs.PRODUCT)
    for device in finding.devices:
        yield sysfs.SYS
        yield from (folder for folder, pattern in _DEVICE_NAMES.items() if re.fullmatch(pattern, device.name))
