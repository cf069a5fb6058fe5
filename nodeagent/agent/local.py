"""One scan of this host with no cluster, for `explain --local`."""

import functools
import math
import socket
import time
from collections.abc import Mapping
from dataclasses import replace

from nodeagent.agent.options import AgentOptions
from nodeagent.agent.sources import installed_sources
from nodeagent.findings import Device, Finding, Reading
from nodeagent.fleet.explanation import (
    FOREIGN,
    KUBERNETES,
    NO_SLOT,
    UNKNOWN,
    DriverView,
    Explanation,
    with_owners,
)
from nodeagent.host.activity import DiskActivity, staged_volumes
from nodeagent.host.landmarks import Landmarks
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Inputs
from nodeagent.limits.ownership import Ownership, matching_handles
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.rule import NodeIdentity

LOCAL_NOTE = "With no cluster, no rule applies, and a disk counts as foreign unless the kubelet has staged it."


def explain_host(options: AgentOptions) -> Explanation:
    view = options.view()
    staged = staged_volumes(view.on_host(view.kubelet_dir))
    sources, landmarks = installed_sources(on_answer=lambda: None), Landmarks(options.host_root)
    for source in sources:
        source.ask(view, landmarks)
    for source in sources:
        source.wait(math.inf)
    scans = {source.name: source.latest_scan().readings for source in sources}
    sifted = {name: [_foreign_only(reading, staged) for reading in readings] for name, readings in scans.items()}
    inputs = Inputs({})
    identity = NodeIdentity(socket.gethostname(), {}, options.instance_type)
    inputs.update(sifted, identity, time.monotonic())

    activity = DiskActivity(options.host_root)
    findings = [reading for readings in scans.values() for reading in readings if isinstance(reading, Finding)]
    drivers = []
    for decision in decide(inputs.good):
        volumes = staged.get(decision.driver, ListedHandles())
        owner_of = functools.partial(_local_owner, volumes=volumes)
        devices = tuple(
            replace(device, activity=activity.of(device.name)) if device.kind == "disk" else device
            for finding in findings
            if finding.driver == decision.driver
            for device in with_owners(finding, owner_of)
        )
        drivers.append(DriverView(decision, devices))
    return Explanation(identity.name, inputs.machine_type, tuple(drivers), inputs.problems, (LOCAL_NOTE,))


def _foreign_only(reading: Reading, staged: Mapping[str, ListedHandles]) -> Reading:
    if not isinstance(reading, Finding):
        return reading
    ownership = Ownership(grace=0)
    ownership.see(reading.devices, staged.get(reading.driver, ListedHandles()), now=0)
    ownership.judge(scanned_at=0)
    return replace(reading, devices=ownership.foreign_among(reading.devices))


def _local_owner(device: Device, volumes: ListedHandles) -> str:
    if not device.takes_slot:
        return NO_SLOT
    if device.kind == "disk" and not device.handle and volumes.handles:
        return UNKNOWN  # Only their number can be compared.
    return KUBERNETES if matching_handles(device, volumes.handles) else FOREIGN
