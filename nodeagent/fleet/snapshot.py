"""Reads the fleet for `status`, a page at a time, keeping only what is counted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, key_of, labels_of, name_of
from nodeagent.fleet.storage import Volume, is_live, pod_volumes, read_provisioner
from nodeagent.kube.api import CSI_NODES, NODES, PODS, STORAGE_CLASSES, VOLUME_ATTACHMENTS, ApiError, in_namespace
from nodeagent.kube.storage import storage_listed
from nodeagent.limits.csinode import entries_of, pinned_drivers
from nodeagent.limits.decision import Decision
from nodeagent.limits.enforcement import Verdict
from nodeagent.limits.report_format import UnreadableReportError, read_report
from nodeagent.limits.volumes import listed_volumes
from nodeagent.rules.rule import NodeIdentity

Lister = Callable[[str], Iterator[Json]]


@dataclass
class FleetNode:
    identity: NodeIdentity
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    failing_sources: Mapping[str, str] = field(default_factory=dict)
    report_problem: str | None = None
    counts: Mapping[str, int | None] = field(default_factory=dict)  # Of the registered drivers.
    handles: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # By driver.
    pins: set[str] = field(default_factory=set)  # The drivers whose count is pinned.
    unheld_pins: tuple[str, ...] = ()  # As the agent last found.
    has_agent: bool | None = None  # None where the pods could not be read.

    def limit(self, driver: str) -> int | None:
        """Ours, or else the CSI driver's own."""
        ours = self.decisions[driver].limit if driver in self.decisions else None
        return self.counts.get(driver) if ours is None else ours

    def used(self, driver: str) -> int:
        return len(self.handles.get(driver, ()))


@dataclass(frozen=True)
class WaitingPod:
    name: str
    node: str | None
    volumes: set[Volume]
    node_selector: Mapping[str, str]


@dataclass
class Fleet:
    scheduler_reads_keys: bool
    nodes: dict[str, FleetNode] = field(default_factory=dict)
    waiting: list[WaitingPod] = field(default_factory=list)
    config_maps: list[Json] = field(default_factory=list)
    provisioners: set[str] = field(default_factory=set)
    has_holder: bool | None = None  # None where no pin needs one, or where that may not be read.
    refusals: dict[str, str] = field(default_factory=dict)  # What could not be checked, and why.

    @property
    def drivers(self) -> set[str]:
        """A StorageClass names its driver also while no node runs it."""
        return self.provisioners.union(*(node.counts.keys() | node.decisions.keys() for node in self.nodes.values()))

    def verdict(self, node: FleetNode, driver: str) -> Verdict | None:
        """The agent's own, unless the CSINode has moved since: the agent may be gone."""
        decision, count = node.decisions.get(driver), node.counts.get(driver)
        if decision is None or decision.enforcement is None:
            return None
        is_obeyed = self.scheduler_reads_keys if count is None else count == decision.limit
        if is_obeyed or not decision.enforcement.enforced:
            return decision.enforcement
        message = f"the limit is {decision.limit} but the CSINode count is now {'unset' if count is None else count}"
        return Verdict(False, "CountChanged", f"{message}. Check the node's agent")


def read_fleet(items: Lister, namespace: str, scheduler_reads_keys: bool) -> Fleet:
    fleet = Fleet(scheduler_reads_keys)
    fleet.nodes = {name_of(node): _read_node(node) for node in items(NODES)}
    for csinode in items(CSI_NODES):
        if node := fleet.nodes.get(name_of(csinode)):
            node.counts = {driver: entry.count for driver, entry in entries_of(csinode).items() if entry.registered}
            node.pins = pinned_drivers(csinode)

    checks: dict[str, Callable[[], None]] = {
        "pods and agents (USED is what each Node lists as attached)": lambda: _count_volumes(fleet, items),
        "rules": lambda: fleet.config_maps.extend(items(in_namespace(namespace, "configmaps"))),
    }
    for what, read in checks.items():
        try:
            read()
        except ApiError as error:
            if error.status != 403:
                raise
            fleet.refusals[what] = str(error)
    return fleet


def _read_node(node: Json) -> FleetNode:
    labels = labels_of(node)
    found = FleetNode(NodeIdentity(name_of(node), labels, labels.get(names.INSTANCE_TYPE_LABEL, "")))
    found.handles |= {driver: set(volumes.handles) for driver, volumes in listed_volumes(node).items()}
    try:
        report = read_report(node)
    except UnreadableReportError as error:
        found.report_problem = str(error)
        return found
    if report is None:
        found.report_problem = "no agent has written a report"
    else:
        found.identity = NodeIdentity(name_of(node), labels, report.machine_type)
        found.decisions = {decision.driver: decision for decision in report.drivers}
        found.failing_sources = report.problems
        found.unheld_pins = report.unheld_pins
    return found


def _count_volumes(fleet: Fleet, items: Lister) -> None:
    classes = list(items(STORAGE_CLASSES))
    fleet.provisioners = set(map(read_provisioner, classes))
    storage = storage_listed(items, classes)
    handles: defaultdict[str | None, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    with_agent = set()
    for pod in filter(is_live, items(PODS)):
        node_name, volumes = pod["spec"].get("nodeName"), storage.volumes_of(pod_volumes(pod))
        for volume in volumes:
            handles[node_name][volume.driver].add(volume.handle)
        if volumes and dig(pod, "status", "phase") == "Pending":
            fleet.waiting.append(WaitingPod(key_of(pod), node_name, volumes, pod["spec"].get("nodeSelector") or {}))
        if _is_ready_agent(pod):
            with_agent.add(node_name)
    for attachment in () if fleet.scheduler_reads_keys else items(VOLUME_ATTACHMENTS):
        if attached := storage.attached_by(attachment):
            handles[attachment["spec"]["nodeName"]][attached.driver].add(attached.handle)
    for name, node in fleet.nodes.items():
        node.handles, node.has_agent = handles[name], name in with_agent


def _is_ready_agent(pod: Json) -> bool:
    return names.AGENT_LABELS.items() <= labels_of(pod).items() and any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        for condition in dig(pod, "status", "conditions") or ()
    )
