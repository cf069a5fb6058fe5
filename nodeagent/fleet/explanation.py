"""Gathers what `explain` shows, from a cluster or from this host."""

import math
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from drivers.override import OverrideDriver
from nodeagent.agent.options import AgentOptions
from nodeagent.agent.sources import installed_sources
from nodeagent.base import names
from nodeagent.base.objects import Json, key_of, labels_of, name_of
from nodeagent.base.values import value
from nodeagent.findings import Device, Finding, NodeView, Reading, RuleSet
from nodeagent.fleet.storage import Volume, is_live, pod_volumes
from nodeagent.host.activity import Activity, DiskActivity, staged_volumes
from nodeagent.host.landmarks import Landmarks
from nodeagent.kube.api import CSI_NODES, PODS, VOLUME_ATTACHMENTS, Api, ApiError, in_namespace, scheduler_reads_keys
from nodeagent.kube.storage import storage_on_demand
from nodeagent.limits.csinode import entries_of
from nodeagent.limits.decision import Decision, decide
from nodeagent.limits.inputs import Inputs, findings_in
from nodeagent.limits.ownership import Ownership, matching_handles
from nodeagent.limits.report import Report
from nodeagent.limits.volumes import ListedHandles, listed_volumes
from nodeagent.rules.rule import NodeIdentity, Setting, settings_for

FOREIGN, KUBERNETES, NO_SLOT, UNKNOWN = "foreign", "kubernetes", "takes no slot", "unknown"
LOCAL_NOTE = "With no cluster, no rule applies, and a disk counts as foreign unless the kubelet has staged it."


@value
class Attached:
    kind: str
    name: str
    id: str
    owner: str
    pods: tuple[str, ...] = ()
    activity: Activity | None = None


@value
class DriverView:
    decision: Decision
    devices: tuple[Attached, ...]
    used: int | None = None
    count: int | None = None  # In the CSINode.


@value
class Explanation:
    node: str
    machine_type: str
    drivers: tuple[DriverView, ...]
    problems: Mapping[str, str]
    notes: tuple[str, ...] = ()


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
        devices = tuple(
            Attached(
                device.kind,
                device.name,
                device.id,
                _local_owner(device, volumes),
                activity=activity.of(device.name) if device.kind == "disk" else None,
            )
            for device in _devices_of(decision.driver, findings)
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


def _devices_of(driver: str, findings: Sequence[Finding]) -> Iterator[Device]:
    return (device for finding in findings if finding.driver == driver for device in finding.devices)


def explain_node(api: Api, namespace: str, node: Json, report: Report) -> Explanation:
    name = name_of(node)
    entries = entries_of(api.find(f"{CSI_NODES}/{name}"))
    live_rules = _live_rules(api, namespace, NodeIdentity(name, labels_of(node), report.machine_type))
    users, notes = None, []
    try:
        users = _volume_users(api, name)
    except ApiError as error:
        notes.append(f"The pods' volumes are not shown: {error}")
    used = Counter(volume.driver for volume in users or ())
    listed = listed_volumes(node)

    drivers = []
    for decision in report.drivers:
        driver = decision.driver
        handles = dict.fromkeys(listed.get(driver, ListedHandles()).attached, ())
        pods = handles | {
            volume.handle: tuple(pods) for volume, pods in (users or {}).items() if volume.driver == driver
        }
        devices = (
            *(Attached(d.kind, d.name, d.id, FOREIGN) for d in _devices_of(driver, findings_in(report.inputs))),
            *(Attached("disk", "", handle, KUBERNETES, pods[handle]) for handle in sorted(pods)),
        )
        decision = replace(decision, rules=tuple(live_rules.get(rule, rule) for rule in decision.rules))
        count = entries[driver].count if driver in entries else None
        drivers.append(DriverView(decision, devices, None if users is None else used[driver], count))
    return Explanation(name, report.machine_type, tuple(drivers), report.problems, tuple(notes))


def _volume_users(api: Api, node_name: str) -> dict[Volume, list[str]]:
    storage = storage_on_demand(api)
    users = defaultdict(list)
    for pod in filter(is_live, api.items(PODS, fieldSelector=f"spec.nodeName={node_name}")):
        for volume in storage.volumes_of(pod_volumes(pod)):
            users[volume].append(key_of(pod))
    if not scheduler_reads_keys(api):
        for attachment in api.items(VOLUME_ATTACHMENTS):
            if attachment["spec"]["nodeName"] == node_name and (attached := storage.attached_by(attachment)):
                users.setdefault(attached, [])
    return users


def _live_rules(api: Api, namespace: str, node: NodeIdentity) -> dict[Setting, Setting]:
    """Each setting with its position of today: the agent does not write the report when a rule only moves."""
    try:
        config_maps = list(api.items(in_namespace(namespace, "configmaps"), labelSelector=names.OVERRIDES_LABEL))
    except ApiError:
        return {}
    return {
        setting: setting
        for found in OverrideDriver().inspect(NodeView(config_maps=config_maps))
        if isinstance(found, RuleSet)
        for setting in settings_for(node, found.config_map, found.key, found.rules)
    }
