"""Registers rescue with the manager, and says when it reconciles."""

import math
import time

from nodeagent.base import names
from nodeagent.base.schema import reader_of
from nodeagent.controller.cache import Index, WatchedFleet
from nodeagent.controller.manager import Manager
from nodeagent.controller.rescue.cluster import RescueClient, frees_a_slot
from nodeagent.controller.rescue.plan import Caps
from nodeagent.controller.rescue.rescuer import Rescuer
from nodeagent.fleet.model.nodes import CsiNode, Node, NodeObject
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import NODES, VOLUME_ATTACHMENTS, ApiError
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS, Attachment, AttachmentObject, read_attachment

WORK = "stuck pods"
REST, REQUEUE_AFTER = 0.2, 5.0
# A reconcile reads the whole fleet, which takes long in a large one. These are shares of a core.
MOST_CPU_FOR_CHANGES, MOST_CPU_FOR_ROUTINE = 0.2, 0.005


def add_rescue(manager: Manager, watched: WatchedFleet, caps: Caps, dry_run: bool) -> None:
    _Schedule(manager, watched, caps, dry_run)


@reader_of(AttachmentObject)
def _read_pending(attachment: AttachmentObject) -> Attachment | None:
    return None if attachment.status.attached else read_attachment.read(attachment)


@reader_of(NodeObject)
def _read_tainted(node: NodeObject) -> bool | None:
    return any(taint.key == names.RESCUE_TAINT for taint in node.spec.taints) or None


class _Schedule:
    """Decides when the rescuer reconciles.

    A change to a node on which an attach fails is reconciled at once. The rest of the fleet waits for routine.
    """

    def __init__(self, manager: Manager, watched: WatchedFleet, caps: Caps, dry_run: bool) -> None:
        self._manager = manager
        self._fleet = watched
        self._is_requested = False
        self._not_before = self._next_routine_at = 0.0
        self._next_overdue = math.inf  # In Unix time. Three seconds after it, a kubelet may fail the pod.
        self._pending: Index[Attachment] = Index(lambda _: WORK)
        self._worker = manager.add_worker("Rescue", lambda _: self._run(), REST)
        self._rescuer = Rescuer(RescueClient(manager), time, caps, dry_run, self._request_reconcile)
        watched.listeners.append(self._fleet_changed)
        manager.cache.view(VOLUME_ATTACHMENTS, _read_pending, self._pending_changed)
        manager.cache.view(NODES, _read_tainted, lambda *_: self._request_reconcile())
        manager.add_resync(self._take_over)
        manager.add_metrics(lambda: self._rescuer.metrics(manager.is_leader()))

    def _take_over(self) -> None:
        self._rescuer.is_following = True  # Another leader may have left replacements to wait for.
        self._request_reconcile()

    def _pending_changed(self, key: str, old: Attachment | None, new: Attachment | None) -> None:
        self._pending.update(key, old, new)
        if new and self._may_be_refused(new):
            self._request_reconcile()
        elif new:
            self._worker.add(WORK, REQUEUE_AFTER)

    def _fleet_changed(self, key: str, old: object, new: object) -> None:
        if isinstance(old, Attachment) and new is None and frees_a_slot(old, self._fleet.settings.refusals):
            self._rescuer.freed_slots.note(old.node)
        if isinstance(old, Pod) and isinstance(new, Pod) and new.is_but_for_its_version(old):
            return
        if self._is_followed(key, new or old):
            self._request_reconcile()

    def _is_followed(self, key: str, item: object) -> bool:
        nodes, owners = self._rescuer.followed_nodes, self._rescuer.followed_owners
        if isinstance(item, Pod):
            return item.node in nodes or (item.owner is not None and item.owner.uid in owners)
        if isinstance(item, Attachment):
            return item.node in nodes
        return isinstance(item, Node | CsiNode) and key in nodes

    def _request_reconcile(self) -> None:
        self._is_requested = True
        self._worker.add(WORK, max(0, self._not_before - time.monotonic()))

    def _run(self) -> None:
        pending = self._pending.get(WORK)
        needs_routine = self._rescuer.is_following or any(map(self._is_suspect, pending))
        if (
            self._is_requested
            or time.time() >= self._next_overdue
            or (needs_routine and time.monotonic() >= self._next_routine_at)
        ):
            self._reconcile()
        if pending or self._rescuer.is_following:
            self._worker.add(WORK, min(REQUEUE_AFTER, max(0, self._next_overdue - time.time())))

    def _reconcile(self) -> None:
        if problem := self._manager.stale():
            raise ApiError(0, problem)
        self._is_requested, started = False, time.thread_time()
        self._next_routine_at = 0  # So that a reconcile that fails is tried again.
        refused = (attachment for attachment in self._pending.get(WORK) if self._may_be_refused(attachment))
        overdue_at = (attachment.created + HUNG_AFTER_SECONDS for attachment in refused)
        self._next_overdue = min((at for at in overdue_at if at > time.time()), default=math.inf)
        self._rescuer.reconcile(Fleet(self._fleet.snapshot()))
        cost = time.thread_time() - started
        self._not_before = time.monotonic() + cost * (1 / MOST_CPU_FOR_CHANGES - 1)
        self._next_routine_at = time.monotonic() + cost / MOST_CPU_FOR_ROUTINE

    def _is_suspect(self, attachment: Attachment) -> bool:
        is_overdue = time.time() >= attachment.created + HUNG_AFTER_SECONDS
        return is_overdue or self._may_be_refused(attachment)

    def _may_be_refused(self, attachment: Attachment) -> bool:
        """Whether the attachment's error may say that the node is full.

        The CSI driver's answer is not at hand here, and any count of disks reaches an answer of 0.
        """
        return attachment.refusal(self._fleet.settings.refusals, answer=0) is not None
