"""The real Learner, decision and Rescuer, wired to the model in place of an API server."""

import math
from types import SimpleNamespace

from nodeagent.agent.cluster import AgentOptions
from nodeagent.agent.learner import Learner
from nodeagent.agent.pacing import Wakeup
from nodeagent.agent.taints import RESCUE_ABANDONED_AFTER_SECONDS
from nodeagent.base import names
from nodeagent.controller.rescue.feature import REQUEUE_AFTER, REST, Rescuer
from nodeagent.controller.rescue.guards import NamespacePolicy
from nodeagent.controller.rescue.history import decode, encode
from nodeagent.controller.rescue.plan import Caps
from nodeagent.controller.workloads import read_workload
from nodeagent.findings import Device, Finding
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.nodes import CsiNode, Node
from nodeagent.fleet.model.pods import Owner, Pod
from nodeagent.fleet.model.selectors import Taint, selector_of_labels
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.storage import Claim, PodVolume
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import PersistentVolume, Volume
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import Machine
from nodeagent.limits.report import EMPTY_REPORT, Report
from nodeagent.limits.report_format import encode_report, read_report
from nodeagent.limits.volume_attachment import AttachError, Attachment
from nodeagent.limits.volumes import ListedHandles

MUTABLE, SWAP, IMMUTABLE = "mutable", "swap", "immutable"  # How the count changes.
SWAP_SECONDS = 2


def attachment_of(driver, node, volume):
    if (each := node.attachments.get(volume)) is None:
        return None
    error = each.error and AttachError(each.error[1], each.error[0], each.failed_at)
    name = f"{node.name}/{volume}"
    return Attachment(node.name, driver, volume, each.is_attached, error, each.created, name, each.deleted_at)


class Agent:
    """With `learns` off it only takes the foreign disks that it sees off the CSI driver's answer."""

    def __init__(self, kubernetes, node, setting, learns):
        self.report = EMPTY_REPORT
        self.seen_disks = 0  # Foreign ones.
        self.first_enforced_at = math.inf  # When a ceiling first reached the count.
        self._kubernetes, self._timeline, self._node = kubernetes, kubernetes.timeline, node
        self._setting, self._learns, self._answer = setting, learns, node.count
        self._tainted_at = None
        self._start()

    def restart(self, down_for):
        self._learner = None
        self._timeline.after(down_for, self._start)

    def wake(self):
        self._timeline.once(self._setting.latency, self._pass)

    def _start(self):
        def read(driver, handle):
            return attachment_of(driver, self._node, handle)

        def read_named(name):
            return read(self._setting.driver, name.partition("/")[2])

        def list_deleted():
            return [read(self._setting.driver, key) for key, each in self._node.attachments.items() if each.deleted_at]

        cluster = SimpleNamespace(
            nodes=SimpleNamespace(error=None),
            attachment=read,
            attachment_named=read_named,
            deleted_attachments=list_deleted,
        )
        self._wakeup = Wakeup(self._timeline)
        self._learner = Learner(cluster, AgentOptions(learn=self._learns), self._wakeup, SimpleNamespace(say=id))
        stored = {"metadata": {"annotations": {names.REPORT_ANNOTATION: encode_report(self.report)}}}
        self._learner.recall(read_report(stored), is_new_node=False)
        self.wake()

    def _pass(self):
        if self._learner is None:
            return
        node, driver = self._node, self._setting.driver
        machine = Machine("big", self._answer, self.seen_disks, self._setting.count_changes == SWAP)
        self._wakeup.deadline = math.inf
        self._learner.update({driver: ListedHandles(node.listed_attached, node.in_use)}, lambda _: machine)
        disks = Finding(driver, origin="deduction", devices=(Device("disk", "sdx"),) * self.seen_disks)
        inputs = {"csi": Input((Finding(driver, self._answer, origin="csi"),)), "host": Input((disks,))}
        report = Report(
            drivers=decide(inputs, learned_limits=self._learner.learned_limits),
            learned_limits=self._learner.learned_limits,
        )
        if report != self.report:
            self.report = report
            self._enforce()
        self._lift_abandoned_taint()
        if self._wakeup.deadline < math.inf:
            self._timeline.once(self._wakeup.deadline - self._timeline.now + 1e-3, self._pass)

    def _enforce(self):
        node, how = self._node, self._setting.count_changes
        if how == MUTABLE:
            self._write_count()
        elif how == SWAP and node.count != self.report.drivers[0].limit:
            node.taints.add(names.SWAP_TAINT)
            self._timeline.once(SWAP_SECONDS, self._write_count)
        self._kubernetes.node_changed(node)

    def _write_count(self):
        self._node.count = self.report.drivers[0].limit
        self._node.taints.discard(names.SWAP_TAINT)
        if self.report.learned_limits:
            self.first_enforced_at = min(self.first_enforced_at, self._timeline.now)
        self._kubernetes.node_changed(self._node)

    def _lift_abandoned_taint(self):
        is_tainted = names.RESCUE_TAINT in self._node.taints
        self._tainted_at = (self._tainted_at or self._timeline.now) if is_tainted else None
        if is_tainted and self._wakeup.reached(self._tainted_at + RESCUE_ABANDONED_AFTER_SECONDS):
            self._node.taints.discard(names.RESCUE_TAINT)
            self._kubernetes.node_changed(self._node)


class Controller:
    """It is also the Rescuer's `RescueClient`. Each step of a task, and each snapshot, is late by the latency."""

    def __init__(self, kubernetes, agents, setting):
        self.evicted = []
        self.running_pods_evicted = 0
        self.history = SimpleNamespace(load=self._load_history, save=self._save_history)
        self._kubernetes, self._timeline, self._agents, self._setting = kubernetes, kubernetes.timeline, agents, setting
        self._stored_history = "{}"
        self._rescuer = None
        self._take_over()

    def restart(self, down_for):
        self._rescuer = None
        self._timeline.after(down_for, self._take_over)

    def note_freed_slot(self, node):
        if self._rescuer:
            self._rescuer.freed_slots.note(node)

    def note_change(self, node, workload):
        has_failure = node is not None and any(each.error for each in node.attachments.values())
        if self._rescuer and (has_failure or self._is_followed(node, workload)):
            self._wake()

    def start(self, task):
        self._timeline.after(0, self._step, task, self._rescuer)

    def namespace(self, _name):
        return NamespacePolicy()

    def pod(self, key):
        return next((self._read_pod(pod) for pod in self._kubernetes.pods if f"shop/{pod.name}" == key), None)

    def owner(self, _namespace, owner):
        workload = next((each for each in self._kubernetes.workloads if each.name == owner.name), None)
        policy = "OrderedReady" if workload and workload.is_ordered else "Parallel"
        spec = workload and {"replicas": workload.replicas, "podManagementPolicy": policy}
        return workload and read_workload({"metadata": {"uid": workload.name}, "spec": spec})

    def attachment(self, name):
        node, _, volume = name.partition("/")
        return attachment_of(self._setting.driver, self._kubernetes.nodes[node], volume)

    def set_taint(self, name, present):
        node = self._kubernetes.nodes[name]
        node.taints = node.taints | {names.RESCUE_TAINT} if present else node.taints - {names.RESCUE_TAINT}
        self._kubernetes.node_changed(node)

    def may_evict(self):
        return True

    def evict(self, read):
        (pod,) = (pod for pod in self._kubernetes.pods if pod.uid == read.uid)
        self.evicted.append(pod)
        self.running_pods_evicted += pod.is_running
        self._kubernetes.evict(pod)
        return True

    def record_event(self, about, event):
        """Nobody reads the Events."""

    def record_lasting_events(self, notices):
        """Nobody reads the Events."""

    def _take_over(self):
        self._rescuer = Rescuer(self, self._timeline, Caps(), False, self._wake)
        self._wake()

    def _is_followed(self, node, workload):
        rescuer = self._rescuer
        return (node and node.name in rescuer.followed_nodes) or (workload and workload.name in rescuer.followed_owners)

    def _wake(self):
        self._timeline.once(REST, self._take_snapshot)

    def _take_snapshot(self):
        if self._rescuer:
            self._timeline.after(self._setting.latency, self._reconcile, self._snapshot(), self._rescuer)

    def _reconcile(self, snapshot, rescuer):
        if rescuer is self._rescuer:
            rescuer.reconcile(Fleet(snapshot))
            if rescuer.is_following:
                self._timeline.once(REQUEUE_AFTER, self._take_snapshot)

    def _step(self, task, rescuer):
        if rescuer is self._rescuer and (seconds := next(task, None)) is not None:
            self._timeline.after(seconds + 3 * self._setting.latency, self._step, task, rescuer)

    def _load_history(self):
        return decode(self._stored_history)

    def _save_history(self, history):
        self._stored_history = encode(history)

    def _snapshot(self):
        kubernetes, driver = self._kubernetes, self._setting.driver
        nodes = kubernetes.nodes.values()
        attachments = [attachment_of(driver, node, volume) for node in nodes for volume in node.attachments]
        volumes = {volume for pod in kubernetes.pods for volume in pod.volumes}
        volumes |= {each.persistent_volume for each in attachments}
        return Snapshot(
            kubernetes.is_before_1_32,
            nodes={node.name: self._read_node(node) for node in nodes},
            csinodes={node.name: CsiNode({driver: node.count}) for node in nodes},
            pods={pod.key: pod for pod in map(self._read_pod, kubernetes.pods)},
            claims={f"shop/{volume}": Claim(volume, None, frozenset()) for volume in volumes},
            volumes={volume: PersistentVolume(Volume(driver, volume), False, None, "shop") for volume in volumes},
            attachments={each.name: each for each in attachments},
            taken_at=self._timeline.now,
        )

    def _read_node(self, node):
        report = self._agents[node.name].report
        return Node(
            node.name,
            {names.HOSTNAME_LABEL: node.name},
            taints=tuple(Taint(key, "", "NoSchedule") for key in sorted(node.taints)),
            listed={self._setting.driver: ListedHandles(node.listed_attached, node.in_use)},
            attached_changed_at=node.listed_at,
            decisions={decision.driver: decision for decision in report.drivers},
            learned_limits=report.learned_limits,
        )

    def _read_pod(self, pod):
        workload = pod.workload
        template = Claim("", None, frozenset()) if workload.is_ephemeral else None
        selectors = (selector_of_labels({names.HOSTNAME_LABEL: workload.only_on}),) if workload.only_on else ()
        return Pod(
            f"shop/{pod.name}",
            pod.node,
            tuple(PodVolume(f"shop/{volume}", template) for volume in pod.volumes),
            pod.uid,
            owner=workload.kind and Owner(workload.kind, workload.name, workload.name),
            constraints=Constraints(selectors),
            created=pod.created,
            priority=workload.priority,
            is_pending=not pod.is_running,
            is_ready=pod.is_running,
            has_started=pod.is_running,
            is_terminating=pod.is_terminating,
        )
