"""Follows each volume of a pod to what keeps it away. Every report and the controller ask here, so they agree."""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.fleet.model.attaches import FailedAttach, Loads, failures_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import CLAIM_KIND, POD_KIND, Subject
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import USUAL_MOVE_SECONDS, HeldBy, Problem
from nodeagent.fleet.problems.waits.attaches import (
    attach_failing,
    attacher_down,
    controller_manager_down,
    driver_missing,
    held_beside,
    pod_stuck,
)
from nodeagent.fleet.problems.waits.claims import ClaimOfPod, is_refused_as_unbound
from nodeagent.fleet.problems.waits.dead import DeadNodes, detach_failing, orphaned
from nodeagent.fleet.problems.waits.held import held_by_pod, stays_terminating, unmount_stuck
from nodeagent.fleet.problems.waits.mounts import attached_at, container_failing, mount_failing
from nodeagent.fleet.problems.waits.own_namespace import waits_seen_from_its_namespace
from nodeagent.fleet.problems.waits.symptom import (
    awaits_its_nodes_network,
    awaits_only_mounts,
    blames_a_volume,
    first_waited_at,
    lacks_its_volumes,
    may_wait_for_something_else,
    unexplained,
)
from nodeagent.fleet.problems.waits.unplaced import Unplaced
from nodeagent.fleet.problems.waits.wait import VolumeLocation, WantedVolume, delayed, waiting_since
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS, Attachment

# The attach/detach controller's pause between two tries grows to 122 s, and it learns of a success only at a try.
LONGEST_LISTING_SECONDS = 150


class Waits:
    """The waits for volumes in one fleet."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._now = fleet.snapshot.taken_at
        self._loads: Loads = {}
        self._dead_nodes = DeadNodes(fleet)
        self._unplaced = Unplaced(fleet)
        self._unready_nodes = {name for name, node in fleet.snapshot.nodes.items() if node.is_unready}
        self._sees_the_cluster = fleet.snapshot.is_whole

    def reported(self) -> Iterator[tuple[Pod, Problem]]:
        """The pods whose waits are due, each once. One that is only in its replacement's way is left to that."""
        replaced = set()
        for pod in self._fleet.starting_pods:
            if not self._may_stay(pod) and (wait := self.of(pod)) and self.is_due(pod, wait):
                if wait.held_by.pod:
                    replaced.add((wait.held_by.pod, _owner_key(pod)))
                yield pod, wait
        snapshot = self._fleet.snapshot
        for pod in filter(self._may_stay, chain((snapshot.pods or {}).values(), snapshot.lingering_pods.values())):
            is_only_in_the_way = (pod.key, _owner_key(pod)) in replaced and not pod.is_yet_to_mount
            if not is_only_in_the_way and (wait := self.of(pod)) and self.is_due(pod, wait):
                yield pod, wait

    def of(self, pod: Pod) -> Problem | None:
        """The worst of the pod's waits, be it due or not."""
        wait = self._present_wait(pod)
        if wait and wait.kind is Kind.WAIT_UNEXPLAINED and may_wait_for_something_else(self._fleet, pod):
            return replace(wait, only_warns=True)
        if wait and (wait.only_warns or not self.is_due(pod, wait)) and self._has_waited_long(pod):
            if wait.only_warns or wait.kind is Kind.VOLUME_DELAYED:
                return replace(wait, only_warns=False, due_after=0)
            return delayed(f"The pod has just got the node {pod.node}", wait.driver, wait.held_by, due_after=0)
        return wait

    def is_due(self, pod: Pod, wait: Problem) -> bool:
        """Whether the pod has waited for longer than that state lasts in a healthy move."""
        return wait.due_after == 0 or self._now >= waiting_since(pod) + wait.due_after

    def _has_waited_long(self, pod: Pod) -> bool:
        """A pod's wait does not begin again when it gets a node, if a volume had kept it from one."""
        is_old = self._now >= pod.created + USUAL_MOVE_SECONDS  # Which is quicker to tell.
        return is_old and pod.is_yet_to_mount and self._now >= first_waited_at(self._fleet, pod) + USUAL_MOVE_SECONDS

    def _present_wait(self, pod: Pod) -> Problem | None:
        fleet = self._fleet
        if pod.node in self._unready_nodes and (stranded := self._dead_nodes.wait_of_pod_there(pod)):
            return stranded
        if pod.is_terminating:
            return stays_terminating(fleet, pod)
        if not pod.is_starting or pod.is_gated:
            return None
        failures = failures_of(fleet, pod, self._loads)
        if failures and failures[0].is_stuck:
            return pod_stuck(fleet, failures[0])
        if not lacks_its_volumes(fleet, pod):
            return attach_failing(failures[0]) if failures else container_failing(fleet, pod)
        waits = list(self._known_waits(pod, failures)) or self._second_hand_waits(pod)
        if len(waits) > 1:
            return max(waits, key=lambda wait: self._gravity(pod, wait))
        return waits[0] if waits else self._without_a_known_cause(pod)

    def _second_hand_waits(self, pod: Pod) -> list[Problem]:
        """What Events and the scheduler's verdict say, where the objects that would show the cause were not read."""
        snapshot = self._fleet.snapshot
        needed = (Missing.ATTACHMENTS,) if pod.node else (Missing.CSI_NODES, Missing.CLASSES, Missing.ATTACHMENTS)
        if snapshot.is_whole and not snapshot.lacks(*needed):
            return []
        return [replace(wait, due_after=USUAL_MOVE_SECONDS) for wait in waits_seen_from_its_namespace(self._fleet, pod)]

    def _gravity(self, pod: Pod, wait: Problem) -> tuple[bool, ...]:
        return self.is_due(pod, wait), not wait.ends_by_itself, wait.kind is not Kind.VOLUME_DELAYED

    def _without_a_known_cause(self, pod: Pod) -> Problem | None:
        verdict = pod.startup.scheduler_says
        if verdict and (not blames_a_volume(verdict) or self._lacks_only_room(pod)):
            return None
        if awaits_its_nodes_network(self._fleet, pod):
            return None
        wait = unexplained(self._fleet, pod)
        if self._now < attached_at(self._fleet, pod) + USUAL_MOVE_SECONDS:
            return delayed(f"The volume is attached to {pod.node}, and is being mounted", wait.driver)
        return wait

    def _lacks_only_room(self, pod: Pod) -> bool:
        return self._sees_the_cluster and pod.key not in self._fleet.provisioning and self._unplaced.lacks_room(pod)

    def _may_stay(self, pod: Pod) -> bool:
        """Whether it may keep its volumes and its name, so that no replacement is made that could wait."""
        return pod.is_terminating or pod.node in self._unready_nodes

    def _known_waits(self, pod: Pod, failures: list[FailedAttach]) -> Iterator[Problem]:
        fleet, usage = self._fleet, self._fleet.nodes.get(pod.node or "")
        failure_of = {failure.volume: failure for failure in failures}
        for entry in pod.volumes:
            if self._sees_the_cluster and (bound := fleet.snapshot.storage.bound_volume_of(entry)):
                wanted = WantedVolume(pod, entry, *bound)
                failure = failure_of.get(wanted.volume)
                if wait := self._on_its_node(wanted, usage, failure) if usage else self._without_a_node(wanted):
                    yield wait
            if entry.claim and (wait := ClaimOfPod(fleet, pod, entry).wait()):
                yield wait

        if fleet.snapshot.lacks(Missing.CLUSTER):
            yield from waits_seen_from_its_namespace(fleet, pod)
        elif not self._sees_the_cluster:
            return
        elif usage:
            for driver in pod.startup.inline_drivers:
                if wait := driver_missing(usage, driver):
                    yield wait
            has_events = pod.uid in fleet.snapshot.events
            if has_events and awaits_only_mounts(fleet, pod) and (wait := mount_failing(fleet, pod)):
                yield wait
        elif not pod.node and pod.volumes and pod.key not in fleet.provisioning:
            yield from filter(None, [self._unplaced.wait_of(pod)])

    def _without_a_node(self, wanted: WantedVolume) -> Problem | None:
        """The scheduler minds another pod's volume only if that is for one pod. A dead node's blocks all the same."""
        if wanted.pod.node:
            return wanted.delayed(f"is wanted on {wanted.pod.node}, which is gone, so Kubernetes will remove the pod")
        if wanted.access is Access.MANY_NODES:
            return None
        attachment = self._fleet.attachments.holding(wanted.volume, but_on=None)
        if wanted.access is Access.ONE_POD:
            users = (pod.node for pod in self._fleet.pods_with_claim(wanted.entry.claim) if pod.node)
            if node_name := min(users, default=None):
                return self._held(wanted, self._location(wanted, node_name, attachment))
        location = self._location(wanted, attachment.node, attachment) if attachment else None
        if location and location.pods and location.node and location.node.is_unready:
            return self._held(wanted, location)
        return None

    def _on_its_node(self, wanted: WantedVolume, usage: NodeUsage, failure: FailedAttach | None) -> Problem | None:
        volume, node = wanted.volume, usage.node
        own = self._fleet.attachment_of(usage, volume)
        if own and own.is_deleted:
            return self._detaching(wanted, own)
        if own and own.is_attached:
            return driver_missing(usage, volume.driver) or self._unlisted(wanted, usage, own)
        if not self._fleet.needs_attach(volume.driver) and not failure:
            return driver_missing(usage, volume.driver)

        other = self._fleet.attachments.holding(volume, but_on=node.name)
        location = self._location(wanted, other.node, other) if other else None
        if location and wanted.access is not Access.MANY_NODES and not (own and _is_stray(wanted, location)):
            held = self._held(wanted, location)
            if wait := held_beside(failure, held) if failure else held:
                return wait
        error = own.error if own else None
        blames_csinode = error is not None and error.is_the_attachers_own
        if (error is None or blames_csinode) and (missing := driver_missing(usage, volume.driver, blames_csinode)):
            return replace(missing, due_after=0) if error and not self._fleet.is_new(node) else missing
        if failure:
            return attach_failing(
                failure, location, wanted.access, location is not None and _is_stray(wanted, location)
            )
        return self._attaching(wanted, usage, own) if own else self._without_attachment(wanted, usage)

    def _location(self, wanted: WantedVolume, node_name: str, attachment: Attachment | None) -> VolumeLocation:
        usage = self._fleet.nodes.get(node_name)
        users = usage.pods_with(wanted.volume) if usage else self._fleet.pods_with_claim(wanted.entry.claim)
        pods = [pod for pod in users if pod.node == node_name]
        own_attachment = attachment if attachment and attachment.node == node_name else None
        return VolumeLocation(node_name, usage.node if usage else None, pods, own_attachment)

    def _held(self, wanted: WantedVolume, location: VolumeLocation) -> Problem:
        if location.attachment and location.attachment.is_deleted:
            return self._detaching(wanted, location.attachment)
        if location.node is None:
            return orphaned(self._fleet, wanted, location)
        if not location.pods and not location.node.lists_as_in_use(wanted.volume):
            sign = f"is attached to {location.node_name}, which is done with it, and no detach has begun"
            return controller_manager_down(wanted, sign, location.held_by)
        if location.node.is_unready:
            return self._dead_nodes.wait_behind(wanted, location, location.node)
        return held_by_pod(self._fleet, wanted, location) or unmount_stuck(wanted, location)

    def _detaching(self, wanted: WantedVolume, attachment: Attachment) -> Problem:
        if attachment.is_detach_failing(self._now):
            return detach_failing(self._fleet, attachment, str(wanted))
        return wanted.delayed(f"is being detached from {attachment.node}", HeldBy(attachment.node))

    def _attaching(self, wanted: WantedVolume, usage: NodeUsage, attachment: Attachment) -> Problem:
        if usage.is_unanswered(attachment) and (down := attacher_down(attachment, self._now)):
            return down
        return wanted.delayed(f"is being attached to {attachment.node}")

    def _unlisted(self, wanted: WantedVolume, usage: NodeUsage, attachment: Attachment) -> Problem | None:
        """The kubelet mounts an attached volume only once the attach/detach controller has listed it in the Node."""
        node = usage.node
        if node.lists_as_attached(wanted.volume):
            return None
        if self._now < (attachment.attached_at or attachment.created) + LONGEST_LISTING_SECONDS:
            return wanted.delayed(f"is attached to {node.name}, and Kubernetes has not noticed yet")
        if not node.lists_as_in_use(wanted.volume):
            return None
        return controller_manager_down(wanted, f"is attached to {node.name}, but the Node does not list it")

    def _without_attachment(self, wanted: WantedVolume, usage: NodeUsage) -> Problem | None:
        """An attach or a detach elsewhere that has no answer holds up the next for two minutes."""
        is_exclusive = wanted.access is not Access.MANY_NODES
        for other in self._fleet.attachments.of(wanted.volume) if is_exclusive else ():
            if other.is_deleted and not other.detach_error:
                return self._detaching(wanted, other)
            if not other.error and self._now < other.created + 2 * HUNG_AFTER_SECONDS:
                return wanted.delayed(f"waits for an earlier attach to {other.node}", HeldBy(other.node))
        node = usage.node
        if node.is_unready and not node.lists_as_in_use(wanted.volume):  # Its kubelet cannot ask.
            return wanted.delayed(f"is about to be attached to {node.name}, which is not ready")
        lacks_attachments = self._fleet.snapshot.lacks(
            Missing.ATTACHMENTS, Missing.ATTACHMENT_LIST, Missing.SOME_OBJECTS
        )
        if lacks_attachments or node.lists_as_attached(wanted.volume):
            return None
        if node.lists_as_in_use(wanted.volume):
            return controller_manager_down(wanted, f"is wanted on {node.name}, and gets no VolumeAttachment")
        return None


def _is_stray(wanted: WantedVolume, location: VolumeLocation) -> bool:
    """Whether only a VolumeAttachment says that the node has the volume. Kubernetes ignores such a one."""
    node, volume = location.node, wanted.volume
    if node is None or location.pods or (location.attachment and location.attachment.is_deleted):
        return False
    return not node.lists_as_attached(volume) and not node.lists_as_in_use(volume)


def _owner_key(pod: Pod) -> str | None:
    """Returns a key that a pod and its replacement share."""
    return pod.deployment or (pod.owner.uid if pod.owner else None)


def subjects_in(fleet: Fleet, seconds_ahead: float = 0) -> Iterator[Subject]:
    """Yields the objects whose Events are needed for the waits that are due now, or will be in so many seconds."""
    long_ago = fleet.snapshot.taken_at + seconds_ahead - USUAL_MOVE_SECONDS
    attaching = _pods_with_a_pending_attach(fleet)
    for pod in fleet.starting_pods:
        is_explained = pod.key in attaching and waiting_since(pod) <= long_ago - seconds_ahead
        if pod.created <= long_ago and pod.is_yet_to_mount and not (is_explained or pod.is_gated):
            lacks_a_claim = any(entry.template and entry.claim not in fleet.snapshot.claims for entry in pod.volumes)
            if pod.node or lacks_a_claim:
                yield Subject(POD_KIND, pod.namespace, pod.name, pod.uid)
            yield from telling_claims_of(fleet, pod)


def telling_claims_of(fleet: Fleet, pod: Pod) -> Iterator[Subject]:
    """Yields the claims whose Events may say why the pod waits, or since when."""
    snapshot, verdict = fleet.snapshot, pod.startup.scheduler_says
    if verdict and not blames_a_volume(verdict) and not snapshot.selected_node_of(pod):
        return
    has_just_got_a_node = snapshot.taken_at < pod.bound_at + USUAL_MOVE_SECONDS
    for entry in pod.volumes:
        claim = snapshot.claims.get(entry.claim)
        if claim and (not claim.volume_name or has_just_got_a_node or is_refused_as_unbound(pod)):
            yield Subject(CLAIM_KIND, pod.namespace, entry.claim_name, entry.claim)


def _pods_with_a_pending_attach(fleet: Fleet) -> set[str]:
    """Their VolumeAttachments show a cause. When an attacher is down, they are all the pods that wait."""
    return {
        pod.key
        for usage in fleet.nodes.values()
        for volume, attachment in usage.attachments.items()
        if not attachment.is_attached
        for pod in usage.pods_with(volume)
    }
