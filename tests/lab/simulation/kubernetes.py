"""A model of the parts of Kubernetes that handle volumes, with the delays that were measured on the real ones."""

import itertools
import math
import random
from dataclasses import dataclass, field

from nodeagent.fleet.model.pods import REPLICA_SET, STATEFUL_SET
from tests.lab.attacher import FIRST_PAUSE, LONGEST_PAUSE

POSTGRES = "Cluster.postgresql.cnpg.io"
STATUS_SECONDS, STOP_SECONDS, LONGEST_LISTING_PAUSE = 10, 2, 122
MOUNT_TIMEOUT, RESOURCE_EXHAUSTED = 123, 8


@dataclass(eq=False)
class Workload:
    name: str
    kind: str | None = STATEFUL_SET  # None makes bare pods.
    replicas: int = 1
    volumes: int = 1
    is_ephemeral: bool = False
    is_ordered: bool = False
    priority: int = 0
    prefers: str | None = None
    only_on: str | None = None
    added_at: float = 0

    def volumes_of(self, ordinal, uid):
        return tuple(f"{self.name}-{uid if self.is_ephemeral else ordinal}-v{index}" for index in range(self.volumes))


@dataclass(eq=False)
class Pod:
    workload: Workload
    ordinal: int
    uid: str
    created: float
    replaces_an_evicted_pod: bool
    node: str | None = None
    bound_at: float = math.inf
    is_running: bool = False
    is_terminating: bool = False
    was_refused: bool = False

    def __post_init__(self):
        self.volumes = self.workload.volumes_of(self.ordinal, self.uid)
        suffix = self.uid if self.workload.kind == REPLICA_SET else self.ordinal
        self.name = f"{self.workload.name}-{suffix}"


@dataclass(eq=False)
class Attachment:
    created: float
    is_attached: bool = False
    deleted_at: float = 0
    error: tuple | None = None
    failed_at: float = 0
    pause: float = FIRST_PAUSE


@dataclass(eq=False)
class Node:
    name: str
    count: int
    phase: float  # Of its kubelet's status updates.
    taints: set = field(default_factory=set)
    pods: list = field(default_factory=list)
    attachments: dict = field(default_factory=dict)  # By volume.
    in_use: frozenset = frozenset()
    listed_attached: frozenset = frozenset()
    listed_at: float = 0

    @property
    def wanted(self):
        return {volume for pod in self.pods for volume in pod.volumes}


class Kubernetes:
    def __init__(self, timeline, provider, counts, is_before_1_32, seed):
        """Before 1.32 the scheduler counts no VolumeAttachments, and so it can preempt for a slot."""
        self.timeline, self.provider, self.is_before_1_32 = timeline, provider, is_before_1_32
        self._random = random.Random(seed)
        self.nodes = {
            name: Node(name, count, self._random.uniform(0, STATUS_SECONDS)) for name, count in counts.items()
        }
        self.workloads, self.pods = [], []
        self.fails_refused_pods = False  # As a kubelet does where the count is mutable and has an update period.
        self.refused_pods = []
        self.on_bind = lambda *_: None
        self.preemptions = []  # Each is the pod that made it, and its victim.
        self.on_change = self.on_freed_slot = lambda *_: None
        self._evicted = set()  # Workloads and ordinals.
        self._uids = map("u{}".format, itertools.count())

    def add(self, workload):
        workload.added_at = self.timeline.now
        self.workloads.append(workload)
        self._create_pods(workload)

    def remove(self, workload):
        self.workloads.remove(workload)
        for pod in self.pods_of(workload):
            self.delete(pod)

    def evict(self, pod):
        self._evicted.add((pod.workload, pod.ordinal))
        self.delete(pod)

    def delete(self, pod):
        if not pod.is_terminating:
            pod.is_terminating = True
            self.timeline.after(STOP_SECONDS if pod.node else 0, self._end, pod)
            self._pod_changed(pod)

    def pods_of(self, workload):
        return [pod for pod in self.pods if pod.workload is workload]

    def node_changed(self, node):
        self.timeline.once(0.1, self._schedule)
        self.timeline.once(0.1, self._reconcile_attachments)
        self.on_change(node, None)

    # The workloads' controllers.

    def _pod_changed(self, pod):
        if pod.workload.kind:
            self.timeline.once(0.1, self._create_pods, pod.workload)
        self.timeline.once(0.1, self._schedule)
        self.on_change(self.nodes.get(pod.node), pod.workload)

    def _create_pods(self, workload):
        for ordinal in range(workload.replicas if workload in self.workloads else 0):
            own = self.pods_of(workload)
            in_place = (pod for pod in own if workload.kind != REPLICA_SET or not pod.is_terminating)
            if any(pod.ordinal == ordinal for pod in in_place):
                continue
            awaited = [
                pod for pod in own if workload.kind == POSTGRES or (workload.is_ordered and pod.ordinal < ordinal)
            ]
            if any(not pod.is_running or pod.is_terminating for pod in awaited):
                return
            is_replacement = (workload, ordinal) in self._evicted
            self._evicted.discard((workload, ordinal))
            self.pods.append(Pod(workload, ordinal, next(self._uids), int(self.timeline.now), is_replacement))
            self._pod_changed(self.pods[-1])

    # The scheduler.

    def _schedule(self):
        waiting = [pod for pod in self.pods if pod.node is None and not pod.is_terminating]
        for pod in sorted(waiting, key=lambda pod: -pod.workload.priority):
            nodes = [
                node for node in self.nodes.values() if not node.taints and pod.workload.only_on in (None, node.name)
            ]
            if fitting := [node for node in nodes if self._fits(pod, node, node.pods)]:
                self._bind(pod, min(fitting, key=lambda node: (node.name != pod.workload.prefers, len(node.pods))))
            elif self.is_before_1_32 and pod.workload.priority:
                self._preempt(pod, nodes)

    def _fits(self, pod, node, others):
        shared = {volume for other in others for volume in other.volumes}
        used = shared if self.is_before_1_32 else shared | node.attachments.keys()
        new = set(pod.volumes) - shared
        return not new or len(used) + len(new) <= node.count

    def _bind(self, pod, node):
        self.on_bind(pod, node)
        pod.node, pod.bound_at = node.name, self.timeline.now
        node.pods.append(pod)
        if self.fails_refused_pods:
            self.timeline.after(MOUNT_TIMEOUT, self._fail_if_refused, pod, node)
        self._pods_changed_on(node, pod)

    def _preempt(self, pod, nodes):
        if any(self._fits(pod, node, [other for other in node.pods if not other.is_terminating]) for node in nodes):
            return
        for node in nodes:
            lower = [other for other in node.pods if other.workload.priority < pod.workload.priority]
            for count in range(1, len(lower) + 1):
                if self._fits(pod, node, [other for other in node.pods if other not in lower[-count:]]):
                    for victim in lower[-count:]:
                        self.preemptions.append((pod, victim))
                        self.delete(victim)
                    return

    # The kubelet.

    def _pods_changed_on(self, node, pod):
        self.timeline.once((node.phase - self.timeline.now) % STATUS_SECONDS, self._report_in_use, node)
        self.timeline.once(0.1, self._reconcile_attachments)
        self.timeline.once(1, self._start_pods, node)
        self._pod_changed(pod)

    def _report_in_use(self, node):
        node.in_use = frozenset(node.wanted)
        self.node_changed(node)

    def _start_pods(self, node):
        for pod in node.pods:
            if not pod.is_running and not pod.is_terminating and node.listed_attached.issuperset(pod.volumes):
                pod.is_running = True
                self._pod_changed(pod)

    def _fail_if_refused(self, pod, node):
        """A pod that has failed counts for nothing at once, and its owner makes another."""
        if pod.is_running or pod.is_terminating:
            return
        errors = (node.attachments[volume].error for volume in pod.volumes if volume in node.attachments)
        if any(error and error[0] == RESOURCE_EXHAUSTED for error in errors):
            pod.is_terminating = True
            self._end(pod)
        else:
            self.timeline.after(MOUNT_TIMEOUT, self._fail_if_refused, pod, node)

    def _end(self, pod):
        self.pods.remove(pod)
        if pod.node:
            self.nodes[pod.node].pods.remove(pod)
            self._pods_changed_on(self.nodes[pod.node], pod)
        else:
            self._pod_changed(pod)

    # The attach/detach controller.

    def _reconcile_attachments(self):
        for node in self.nodes.values():
            wanted = node.wanted
            for volume in sorted(wanted - node.attachments.keys()):
                if not any(volume in self.provider.taken(other) for other in self.nodes):
                    node.attachments[volume] = Attachment(int(self.timeline.now))
                    self._ask_to_attach(node, volume, node.attachments[volume])
            for volume in sorted(node.attachments.keys() - wanted - node.in_use):
                if not node.attachments[volume].deleted_at:
                    node.attachments[volume].deleted_at = int(self.timeline.now)
                    self._list(node, node.listed_attached - {volume})
                    self.provider.detach(node.name, volume, self.timeline.now)
                    self._await_answers()

    def _list(self, node, attached):
        if attached != node.listed_attached:
            node.listed_attached, node.listed_at = attached, int(self.timeline.now)
            self.timeline.once(1, self._start_pods, node)
        self.node_changed(node)

    def _list_as_attached(self, node, volume, attachment):
        if not attachment.deleted_at:
            self._list(node, node.listed_attached | {volume})

    # external-attacher.

    def _ask_to_attach(self, node, volume, attachment):
        if not attachment.deleted_at:
            self.provider.attach(node.name, volume, self.timeline.now)
            self._await_answers()

    def _await_answers(self):
        if self.provider.next_due < math.inf:
            self.timeline.once(self.provider.next_due - self.timeline.now + 1e-3, self._take_answers)

    def _take_answers(self):
        for call in self.provider.answers(self.timeline.now):
            node = self.nodes[call.node]
            if call.is_attach:
                self._take_attach_answer(node, call.volume, call.error)
            elif node.attachments.pop(call.volume).is_attached or self.provider.batches:
                self.on_freed_slot(node.name)
            self.node_changed(node)
        self._await_answers()

    def _take_attach_answer(self, node, volume, error):
        attachment = node.attachments[volume]
        if error is None:
            # The attach/detach controller has a back-off of its own, and learns of the success only after that.
            backed_off = min(self.timeline.now - attachment.created, LONGEST_LISTING_PAUSE) if attachment.error else 0
            attachment.is_attached, attachment.error = True, None
            self.timeline.after(self._random.uniform(0, backed_off), self._list_as_attached, node, volume, attachment)
            return
        attachment.error, attachment.failed_at = error, int(self.timeline.now)
        self.timeline.after(attachment.pause, self._ask_to_attach, node, volume, attachment)
        attachment.pause = min(2 * attachment.pause, LONGEST_PAUSE)
        # One that is refused only until a detach ends is no cost of a limit.
        is_overfull = len(node.wanted) > self.provider.capacity[node.name]
        for pod in node.pods:
            if is_overfull and volume in pod.volumes and not pod.was_refused:
                pod.was_refused = True
                self.refused_pods.append(pod)
