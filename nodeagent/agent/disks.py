"""Keeps only the foreign devices of a driver's scan, and reads the VolumeAttachments that this takes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodeagent.agent.cluster import AgentWatches
from nodeagent.agent.pacing import ApiWork, Wakeup
from nodeagent.agent.sources import Scan
from nodeagent.base.records import Record
from nodeagent.findings import Failure, Finding, Reading
from nodeagent.limits.ownership import Ownership
from nodeagent.limits.volumes import ListedHandles, attachment_state


class _Settled(Record):
    """A result that time alone cannot change. Most rescans end here."""

    scanned: tuple[Reading, ...]
    volumes: Mapping[str, ListedHandles]
    sifted: list[Reading]


class ForeignDisks:
    """Follows the disks of one of our drivers. With no cluster, it reads no VolumeAttachment."""

    def __init__(self, cluster: AgentWatches | None, grace: float, wakeup: Wakeup) -> None:
        self.next_scan: float | None = None
        self._cluster = cluster
        self._grace = grace
        self._ownership: dict[tuple[str, str], Ownership] = {}  # By part and CSI driver.
        self._lookups = ApiWork("read a VolumeAttachment", wakeup)
        self._failing_since: float | None = None
        self._settled: _Settled | None = None

    def sift(self, scan: Scan, volumes: Mapping[str, ListedHandles], remembered: Sequence[Finding]) -> list[Reading]:
        """The scan's readings with only their foreign devices. `remembered` is the driver's last good findings."""
        if self._settled and (self._settled.scanned, self._settled.volumes) == (scan.readings, volumes):
            return self._settled.sifted
        sifted = self._sift(scan, volumes, remembered)
        is_settled = self.next_scan is None and not self._lookups.error and not self._is_node_stale
        self._settled = _Settled(scan.readings, volumes, sifted) if is_settled else None
        return sifted

    @property
    def _is_node_stale(self) -> bool:
        return bool(self._cluster and self._cluster.nodes.error)

    def _sift(self, scan: Scan, volumes: Mapping[str, ListedHandles], remembered: Sequence[Finding]) -> list[Reading]:
        readings: list[Reading] = []
        next_scans = []
        for reading in scan.readings:
            if isinstance(reading, Finding):
                is_new = (reading.part, reading.driver) not in self._ownership
                ownership = self._ownership_of(reading, remembered)
                # Beside a Node that is out of date, every new disk would look foreign.
                if is_new or not self._is_node_stale:
                    with_disks = volumes.get(reading.driver, ListedHandles()).without(reading.diskless_handles)
                    ownership.see(reading.devices, with_disks, time.monotonic())
                    self._look_up(reading.driver, ownership)
                    ownership.judge(scan.started_at)
                    next_scans.append(ownership.next_scan)
                reading = replace(reading, devices=ownership.foreign_among(reading.devices))
            readings.append(reading)
        self.next_scan = min(filter(None, next_scans), default=None)
        return [*readings, *self._lasting_failure()]

    def _ownership_of(self, finding: Finding, remembered: Sequence[Finding]) -> Ownership:
        key = (finding.part, finding.driver)
        if key not in self._ownership:
            devices = next((old.devices for old in remembered if (old.part, old.driver) == key), None)
            self._ownership[key] = Ownership(self._grace, devices)
        return self._ownership[key]

    def _look_up(self, driver: str, ownership: Ownership) -> None:
        if (cluster := self._cluster) is None:
            return

        def look_up() -> None:
            for handle in ownership.lookups(time.monotonic()):
                state = attachment_state(cluster.attachment(driver, handle))
                ownership.see_attachment(handle, state, time.monotonic())

        self._lookups.run(look_up)

    def _lasting_failure(self) -> list[Failure]:
        if self._lookups.error is None:
            self._failing_since = None
            return []
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() < self._failing_since + self._grace:
            return []
        return [Failure(f"a disk that the Node does not list counts as foreign: {self._lookups.error}", "attachments")]
