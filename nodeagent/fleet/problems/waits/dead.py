"""The waits for a volume that stays attached: its node is not ready or is gone, or its detach fails."""

import functools
import itertools
import math
from collections.abc import Iterable

from nodeagent.base.text import brief, clock_time
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import Taint, tolerates
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import USUAL_MOVE_SECONDS, HeldBy, Problem, Remedy, kubectl
from nodeagent.fleet.problems.waits.held import is_shutting_down
from nodeagent.fleet.problems.waits.wait import (
    DOES_NOT_END,
    SETTLE_SECONDS,
    VolumeLocation,
    WantedVolume,
    waiting_since,
)
from nodeagent.limits.volume_attachment import Attachment, attachment_name

FORCE_DETACH_SECONDS = 360  # From when no pod wants the volume of a node that is unready or gone.

FORCED_DETACH_RISK = "A forced detach loses data if the machine still writes"
OUT_OF_SERVICE = Taint("node.kubernetes.io/out-of-service", "nodeshutdown", "NoExecute")


def detach_failing(fleet: Fleet, attachment: Attachment, volume_name: str) -> Problem:
    """`volume_name` begins a sentence."""
    driver, node = attachment.driver, attachment.node
    if attachment.detach_error:
        answer = f'fails to detach. The cloud says: "{brief(attachment.detach_error)}"'
    else:
        answer = f"has had no answer since {clock_time(attachment.deleted_at, fleet.snapshot.taken_at)}"
    slot = ", where it still takes a slot" if node in fleet.nodes else ", which is gone"
    return Problem(
        Kind.DETACH_FAILING,
        f"A volume does not detach from {node}{slot}",
        _remedy_for_detach(fleet, attachment),
        driver,
        detail=f"{volume_name} {answer}",
        held_by=HeldBy(node),
        attachment=attachment.name,
        due_after=0,
    )


def _remedy_for_detach(fleet: Fleet, attachment: Attachment) -> Remedy:
    if not has_lost_its_volume(fleet, attachment) or is_in_use_on_a_ready_node(fleet, attachment):
        return Remedy(
            f"Check that the controller plugin of {attachment.driver} runs, and fix the error in its log. Removing the "
            "VolumeAttachment's finalizer would detach nothing, and would hide which node has the volume"
        )
    release = kubectl(
        "patch", "volumeattachment", attachment.name, "--type=merge", "-p", '{"metadata":{"finalizers":null}}'
    )
    advice = (
        "The PersistentVolume is gone, so the CSI driver cannot detach the disk. Detach it in the cloud's console, and "
        "only then run"
    )
    return Remedy(advice, (release,), "A detach loses data if the machine still writes to the disk")


def has_lost_its_volume(fleet: Fleet, attachment: Attachment) -> bool:
    return attachment.persistent_volume is not None and attachment.persistent_volume not in fleet.snapshot.volumes


def is_in_use_on_a_ready_node(fleet: Fleet, attachment: Attachment) -> bool:
    node = fleet.snapshot.nodes.get(attachment.node)
    if node is None or node.is_unready or attachment.driver not in node.listed:
        return False
    if volume := fleet.attachments.volume_of(attachment):
        return node.lists_as_in_use(volume)
    handles = node.listed[attachment.driver].in_use
    return any(attachment_name(handle, attachment.driver, node.name) == attachment.name for handle in handles)


def orphaned(fleet: Fleet, wanted: WantedVolume, location: VolumeLocation) -> Problem:
    """The wait for a volume whose node is gone."""
    usage = fleet.nodes.get(wanted.pod.node or "")
    if location.pod:
        ends_by_itself = True
        ending = f"Kubernetes soon removes the pod {location.pod.key}, and detaches the volume six minutes later"
    elif usage and fleet.attachment_of(usage, wanted.volume):
        ends_by_itself, ending = False, f"Kubernetes ignores that VolumeAttachment. {DOES_NOT_END}"
    else:
        ends_by_itself, ending = forced_detach_ending(fleet, replaced_at(fleet, wanted.pod))
    is_safe = "the machine is off or deleted" + (", and that the old pod has gone" if location.pod else "")
    return Problem(
        Kind.ATTACHMENT_ORPHANED,
        f"The pod's volume is attached to {location.node_name}, a node that is gone",
        force_detach(fleet.attachments.on_gone_node(location.node_name), is_safe)
        if location.attachment
        else Remedy("Wait"),
        wanted.volume.driver,
        detail=f"{wanted}: {ending}",
        held_by=location.held_by,
        ends_by_itself=ends_by_itself,
        attachment=location.attachment_name,
        due_after=SETTLE_SECONDS,
    )


def force_detach(attachments: Iterable[Attachment], is_safe: str) -> Remedy:
    """The remedy of deleting VolumeAttachments, which skips all of Kubernetes's checks."""
    delete = kubectl(
        "delete", "volumeattachment", *sorted(attachment.name for attachment in attachments), "--wait=false"
    )
    return Remedy(f"Make sure that {is_safe}. Only then run", (delete,), FORCED_DETACH_RISK)


def forced_detach_ending(fleet: Fleet, unwanted_since: float | None) -> tuple[bool, str]:
    """Whether Kubernetes will detach a volume that no pod wants from a node that does not let go, and when in words.

    A restart of the controller manager starts the six minutes afresh, and a flag can switch them off.
    """
    now = fleet.snapshot.taken_at
    if unwanted_since is None:
        return True, "Kubernetes detaches it six minutes after the old pod went, unless that is switched off"
    due = unwanted_since + FORCE_DETACH_SECONDS
    if now >= due + FORCE_DETACH_SECONDS:
        return False, f"Kubernetes should have detached it at about {clock_time(due, now)}, so that may be switched off"
    if now >= due:
        return True, "Kubernetes is due to detach it now, or six minutes after a restart of the controller manager"
    return True, f"Kubernetes detaches it at about {clock_time(due, now)}, six minutes after the old pod went"


def replaced_at(fleet: Fleet, pod: Pod) -> float | None:
    """When the pod's forerunner went, where its owner waits for that. No object records it otherwise."""
    return pod.created if fleet.keeps_name(pod) else None


class DeadNodes:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._now = fleet.snapshot.taken_at
        self._remedy_for = functools.cache(self._remedy)

    def wait_behind(self, wanted: WantedVolume, location: VolumeLocation, node: Node) -> Problem:
        """The wait of a pod elsewhere."""
        old_pod = location.pod
        if _is_being_freed(node, old_pod):
            ends_by_itself, ending = True, "The node is out of service, so the wait should end within a minute"
        elif old_pod is None:
            ends_by_itself, ending = forced_detach_ending(self._fleet, replaced_at(self._fleet, wanted.pod))
        elif old_pod.is_terminating and not old_pod.has_running_container and wanted.access is Access.ONE_NODE:
            ends_by_itself, ending = forced_detach_ending(self._fleet, old_pod.deleted_at)
        else:
            ends_by_itself, ending = False, f"The pod {old_pod.key} {self._fate(old_pod, node)}"
        may_finish_the_move = not node.is_silent and (old_pod is None or old_pod.is_terminating)
        return Problem(
            Kind.VOLUME_HELD_BY_DEAD_NODE,
            _cause(node, self._now),
            self._remedy_for(node.name),
            wanted.volume.driver,
            detail=f"{wanted}: {ending}",
            held_by=location.held_by,
            ends_by_itself=ends_by_itself,
            attachment=location.attachment_name,
            due_after=USUAL_MOVE_SECONDS if may_finish_the_move else 0,
        )

    def wait_of_pod_there(self, pod: Pod) -> Problem | None:
        """The wait of a pod on the dead node, for which no replacement may have been made."""
        usage = self._fleet.nodes[pod.node or ""]
        node, wanted = usage.node, self._stranded_volume(pod, usage)
        if wanted is None or (not node.is_silent and is_shutting_down(pod, self._now)):
            return None
        if is_freed := _is_being_freed(node, pod):
            ending = "The node is out of service, so this pod should go within a minute"
        else:
            ending = f"This pod {self._fate(pod, node)}"
        return Problem(
            Kind.VOLUME_HELD_BY_DEAD_NODE,
            _cause(node, self._now),
            self._remedy_for(node.name),
            wanted.volume.driver,
            detail=f"{wanted}: {ending}",
            held_by=HeldBy(node.name, pod.key),
            ends_by_itself=is_freed,
            only_warns=not self._needs_a_person(pod, node),
            due_after=0,
        )

    def _stranded_volume(self, pod: Pod, usage: NodeUsage) -> WantedVolume | None:
        """A volume that keeps the pod's workload from running on another node."""
        if pod.belongs_to_its_node:
            return None
        keeps_name = self._fleet.keeps_name(pod)
        for entry in pod.volumes:
            bound = self._fleet.snapshot.storage.bound_volume_of(entry)
            if bound is None or (entry.template and not keeps_name):
                continue
            volume, access = bound
            needs_attach = self._fleet.needs_attach(volume.driver)
            is_there = self._fleet.is_attached(usage, volume) or (access is Access.ONE_POD and pod.has_started)
            is_exclusive = access is Access.ONE_POD or (access is Access.ONE_NODE and needs_attach)
            if is_exclusive and (is_there or (keeps_name and pod.is_terminating)):
                return WantedVolume(pod, entry, volume, access)
        return None

    def _needs_a_person(self, pod: Pod, node: Node) -> bool:
        """Until its eviction the node may only be restarting. The NoExecute taint itself comes with a delay."""
        if pod.is_terminating:
            return pod.has_running_container or self._fleet.keeps_name(pod)
        if pod.is_yet_to_mount and self._now >= waiting_since(pod) + USUAL_MOVE_SECONDS:
            return True
        if not any(taint.effect == "NoExecute" for taint in node.taints):
            return self._now >= node.unready_since + USUAL_MOVE_SECONDS
        evicted_at = _eviction_time(pod, node)
        return evicted_at == math.inf or self._now >= evicted_at + USUAL_MOVE_SECONDS

    def _fate(self, pod: Pod, node: Node) -> str:
        if pod.is_terminating:
            return f"stays Terminating on {node.name}"
        if not any(taint.effect == "NoExecute" for taint in node.taints):
            return "is not being evicted: the node has no NoExecute taint, as when much of its zone is down"
        evicted_at = _eviction_time(pod, node)
        if evicted_at == math.inf:
            return "tolerates a dead node for good, so nothing will evict it"
        return f"is due for eviction at about {clock_time(evicted_at, self._now)}, and then stays Terminating"

    def _remedy(self, node_name: str) -> Remedy:
        """One remedy for all that the node holds, since one taint frees it all."""
        usage = self._fleet.nodes[node_name]
        node, commands = usage.node, []
        if not any(taint.key == OUT_OF_SERVICE.key and taint.effect == "NoExecute" for taint in node.taints):
            commands.append(kubectl("taint", "node", node.name, str(OUT_OF_SERVICE)))
        users = {pod.key: pod for volume in usage.volumes for pod in usage.pods_with(volume) if pod.node}
        staying = [pod for _, pod in sorted(users.items()) if _stays_when_out_of_service(pod)]
        stranded = (pod for pod in staying if self._stranded_volume(pod, usage))
        for namespace, pods in itertools.groupby(stranded, key=lambda pod: pod.namespace):
            commands.append(kubectl("delete", "pod", "-n", namespace, *(pod.name for pod in pods), "--wait=false"))
        if not commands:
            return Remedy(
                "Wait. If it lasts, a finalizer keeps the pod, or the controller manager is down. Remove the taint "
                "once the node has recovered"
            )
        risk = "Forcing the volumes off loses data if the machine still runs, and ends every pod there"
        if not node.is_silent:
            risk = f"The kubelet still reports, so the machine may well run: repair the node if you can. {risk}"
        advice = "Make sure that the machine is off, as in the cloud's console. Only then run"
        afterwards = "Once the node has recovered, remove the taint: add a minus sign to the end of its command"
        return Remedy(advice, tuple(commands), risk, afterwards)


def _cause(node: Node, now: float) -> str:
    since = f" since {clock_time(node.unready_since, now)}" if node.unready_since else ""
    state = "unreachable" if node.is_silent else "not ready"
    return f"The pod's volume is on {node.name}, which has been {state}{since}"


def _is_being_freed(node: Node, pod: Pod | None) -> bool:
    taints = [taint for taint in node.taints if taint.key == OUT_OF_SERVICE.key]
    if pod is None or pod.is_terminating:
        return bool(taints)
    return any(taint.effect == "NoExecute" and not tolerates(pod.constraints.tolerations, taint) for taint in taints)


def _stays_when_out_of_service(pod: Pod) -> bool:
    return not pod.is_terminating and tolerates(pod.constraints.tolerations, OUT_OF_SERVICE)


def _eviction_time(pod: Pod, node: Node) -> float:
    """When the node's NoExecute taints evict the pod. Infinity is never. The first toleration that fits decides."""
    pauses = []
    for taint in (taint for taint in node.taints if taint.effect == "NoExecute"):
        toleration = next((toleration for toleration in pod.constraints.tolerations if toleration.covers(taint)), None)
        seconds = toleration.seconds if toleration else 0
        pauses.append(math.inf if seconds is None else seconds)
    return (node.evicting_since or node.unready_since) + min(pauses, default=math.inf)
