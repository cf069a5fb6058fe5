"""One scan of this host with no cluster, for `explain --local`."""

import contextlib
import functools
import re
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.scanner import Scanner
from nodeagent.base.objects import Json
from nodeagent.findings import Device, Finding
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
from nodeagent.host.sysfs import whole_disks
from nodeagent.kube.node import read_agent_node
from nodeagent.limits.answers import CountHistory
from nodeagent.limits.csinode import typed_csinode
from nodeagent.limits.decision import decide
from nodeagent.limits.ownership import matching_handles
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.signature import DISK_FIELDS, DMI_FIELDS

LOCAL_NOTE = "With no cluster, no rule applies, and a disk counts as foreign unless the kubelet has staged it."
NODE_NOTE = "No rule applies here, and a disk counts as foreign unless the Node lists its volume."


def explain_host(options: AgentOptions, node: Json | None = None, csinode: Json | None = None) -> Explanation:
    """Scans this host, and explains its limits.

    In the agent's pod the staged volumes are hidden, so there the Node must say whose each disk is.
    """
    view = options.view()
    if node:
        typed = read_agent_node(node)
        name, owned = typed.metadata.name, typed.volumes
        view = replace(view, labels=typed.metadata.labels, csi_records=CountHistory().records(typed_csinode(csinode)))
    else:
        name = socket.gethostname() if options.host_root == Path("/") else ""  # Another root may be a capture.
        owned = staged_volumes(view.on_host(view.kubelet_dir))
    scanner = Scanner(None, options, Wakeup(time))
    scanner.scan(name, view, owned)

    activity = DiskActivity(options.host_root)
    # The scanner's inputs have only the foreign devices, and the explanation lists every device.
    readings = (reading for source in scanner.sources for reading in source.latest_scan().readings)
    findings = [reading for reading in readings if isinstance(reading, Finding)]
    drivers = []
    for decision in decide(scanner.all_inputs):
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
    explanation = Explanation(name, scanner.inputs.machine_type, tuple(drivers), scanner.inputs.problems, notes)
    with contextlib.suppress(OSError):  # The drivers have named that as their problem.
        dmi = {field: text for field in DMI_FIELDS if (text := sysfs.dmi(options.host_root, field))}
        unclaimed = tuple(_unclaimed_disks(options.host_root, findings))
        return structs.replace(explanation, dmi=dmi, unclaimed_disks=unclaimed)
    return explanation


def _unclaimed_disks(root: Path, findings: Sequence[Finding]) -> Iterator[dict[str, str]]:
    claimed = {device.name for finding in findings for device in finding.devices}
    for disk in whole_disks(root):
        controller = re.sub(r"n\d+$", "", disk.name)  # A driver may name that in place of an NVMe disk.
        if claimed.isdisjoint((disk.name, controller)):
            yield {field: text for field in DISK_FIELDS if (text := getattr(disk, field))}


def _local_owner(device: Device, volumes: ListedHandles) -> str:
    if not device.takes_slot:
        return NO_SLOT
    if device.kind == "disk" and not device.handle and volumes.handles:
        return UNKNOWN  # Only their number can be compared.
    return KUBERNETES if matching_handles(device, volumes.handles) else FOREIGN
