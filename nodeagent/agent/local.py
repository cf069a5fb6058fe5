"""One scan of this host with no cluster, for `explain --local`."""

import contextlib
import functools
import math
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from nodeagent.agent.options import AgentOptions
from nodeagent.agent.sources import Source, installed_sources
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.findings import CsiRecord, Device, Finding, NodeView, Reading
from nodeagent.fleet.reports.explain_node import (
    FOREIGN,
    KUBERNETES,
    NO_SLOT,
    UNKNOWN,
    DriverView,
    Explanation,
    with_owners,
)
from nodeagent.host import sysfs
from nodeagent.host.activity import DiskActivity, staged_volumes
from nodeagent.host.disks import whole_disks
from nodeagent.host.landmarks import Landmarks
from nodeagent.limits.answers import recorded_answer
from nodeagent.limits.csinode import entries_of
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import KUBELET, Input, Inputs
from nodeagent.limits.ownership import Ownership, matching_handles
from nodeagent.limits.presence import present_drivers
from nodeagent.limits.volumes import ListedHandles, listed_volumes
from nodeagent.rules.rule import NodeIdentity
from nodeagent.rules.signature import DISK_FIELDS, DMI_FIELDS

LOCAL_NOTE = "With no cluster, no rule applies, and a disk counts as foreign unless the kubelet has staged it."
NODE_NOTE = "No rule applies here, and a disk counts as foreign unless the Node lists its volume."


def explain_host(options: AgentOptions, node: Json | None = None, csinode: Json | None = None) -> Explanation:
    """Scans this host, and explains its limits.

    In the agent's pod the staged volumes are hidden, so there the Node must say whose each disk is.
    """
    view = options.view()
    if node:
        view = replace(view, labels=labels_of(node), csi_records=_records_of(csinode))
    owned = listed_volumes(node) if node else staged_volumes(view.on_host(view.kubelet_dir))
    records = view.csi_records or {}
    sources, landmarks = installed_sources(on_answer=lambda: None), Landmarks(options.host_root)
    scans = _scan(sources, view, landmarks)
    registered = (driver for driver, record in records.items() if record.is_registered)
    if present := present_drivers(registered, _findings_in(scans)):
        measuring = [source for source in sources if source.may_lower_a_limit]  # No socket is asked twice.
        scans |= _scan(measuring, replace(view, present_drivers=present), landmarks)
    sifted = {name: [_foreign_only(reading, owned) for reading in readings] for name, readings in scans.items()}
    inputs = Inputs({})
    identity = NodeIdentity(name_of(node) if node else socket.gethostname(), view.labels, options.instance_type)
    inputs.update(sifted, identity, time.monotonic())
    unanswered = inputs.unanswered_drivers(records) & records.keys()
    recorded = (recorded_answer(driver, records[driver], None, has_sockets=False) for driver in sorted(unanswered))
    inputs.good[KUBELET] = Input(tuple(filter(None, recorded)))

    activity = DiskActivity(options.host_root)
    findings = _findings_in(scans)
    drivers = []
    for decision in decide(inputs.good):
        volumes = owned.get(decision.driver, ListedHandles())
        owner_of = functools.partial(_local_owner, volumes=volumes)
        devices = tuple(
            structs.replace(device, activity=activity.of(device.name)) if device.kind == "disk" else device
            for finding in findings
            if finding.driver == decision.driver
            for device in with_owners(finding, owner_of)
        )
        drivers.append(DriverView(decision, devices))
    notes = (NODE_NOTE if node else LOCAL_NOTE,)
    explanation = Explanation(identity.name, inputs.machine_type, tuple(drivers), inputs.problems, notes)
    with contextlib.suppress(OSError):  # The drivers have named that as their problem.
        dmi = {field: text for field in DMI_FIELDS if (text := sysfs.dmi(options.host_root, field))}
        return replace(explanation, dmi=dmi, unclaimed_disks=tuple(_unclaimed_disks(options.host_root, findings)))
    return explanation


def _records_of(csinode: Json | None) -> dict[str, CsiRecord]:
    return {
        driver: CsiRecord(entry.others_count, entry.registered, is_shown=entry.registered and not entry.is_ours)
        for driver, entry in entries_of(csinode).items()
    }


def _scan(sources: Sequence[Source], view: NodeView, landmarks: Landmarks) -> dict[str, Sequence[Reading]]:
    for source in sources:
        source.ask(view, landmarks)
    for source in sources:
        source.wait(math.inf)
    return {source.name: source.latest_scan().readings for source in sources}


def _findings_in(scans: Mapping[str, Sequence[Reading]]) -> list[Finding]:
    return [reading for readings in scans.values() for reading in readings if isinstance(reading, Finding)]


def _unclaimed_disks(root: Path, findings: Sequence[Finding]) -> Iterator[dict[str, str]]:
    claimed = {device.name for finding in findings for device in finding.devices}
    for disk in whole_disks(root):
        controller = re.sub(r"n\d+$", "", disk.name)  # A driver may name that in place of an NVMe disk.
        if claimed.isdisjoint((disk.name, controller)):
            yield {field: text for field in DISK_FIELDS if (text := getattr(disk, field))}


def _foreign_only(reading: Reading, owned: Mapping[str, ListedHandles]) -> Reading:
    if not isinstance(reading, Finding):
        return reading
    ownership = Ownership(grace=0)
    ownership.see(reading.devices, owned.get(reading.driver, ListedHandles()).without(reading.diskless_handles), now=0)
    ownership.judge(scanned_at=0)
    return replace(reading, devices=ownership.foreign_among(reading.devices))


def _local_owner(device: Device, volumes: ListedHandles) -> str:
    if not device.takes_slot:
        return NO_SLOT
    if device.kind == "disk" and not device.handle and volumes.handles:
        return UNKNOWN  # Only their number can be compared.
    return KUBERNETES if matching_handles(device, volumes.handles) else FOREIGN
