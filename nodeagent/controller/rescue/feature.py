"""What one reconcile of rescue does, and when one runs. `evictions.py` has the states of an eviction."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import Metric

from nodeagent.base import names
from nodeagent.base.schema import reader_of
from nodeagent.base.serving import Samples, by_label, counter, gauge
from nodeagent.base.text import plural
from nodeagent.base.timing import Clock
from nodeagent.controller.cache import Index, WatchedFleet
from nodeagent.controller.events import reference_to
from nodeagent.controller.manager import Manager
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.cluster import FreedSlots, LastingEvent, OwnerLookups, RescueClient, frees_a_slot
from nodeagent.controller.rescue.evictions import Evictions, State
from nodeagent.controller.rescue.guards import SkipReason
from nodeagent.controller.rescue.history import MISSING_AFTER_SECONDS, Awaited, History
from nodeagent.controller.rescue.plan import Caps, Circumstances, RescuePlan, plan_rescues, slot_in_sight
from nodeagent.fleet.model.attaches import FailedAttach, failed_attaches
from nodeagent.fleet.model.nodes import CsiNode, Node, NodeObject
from nodeagent.fleet.model.pods import Owner, Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.kube.api import NODES, VOLUME_ATTACHMENTS, ApiError
from nodeagent.kube.node import Event
from nodeagent.limits.volume_attachment import HUNG_AFTER_SECONDS, Attachment, AttachmentObject, read_attachment

WORK = "stuck pods"
REST, REQUEUE_AFTER = 0.2, 5.0
# A reconcile reads the whole fleet, which takes long in a large one. These are shares of a core.
MOST_CPU_FOR_CHANGES, MOST_CPU_FOR_ROUTINE = 0.2, 0.005
OUTCOME_IS_FOLLOWED_FOR = 600


class Rescuer:
    """Plans, records the evictions in the history, starts them, and reports on the pods that stay.

    Owners' lookups, taints and evictions are tasks in threads of their own, so a slow request holds up no plan.
    """

    def __init__(self, client: RescueClient, clock: Clock, caps: Caps, dry_run: bool, wake: Callable[[], None]) -> None:
        """Its tasks call `wake` to ask for a reconcile."""
        self.followed_nodes: frozenset[str] = frozenset()  # A change to one of these nodes calls for a reconcile.
        self.followed_owners: frozenset[str] = frozenset()  # So does a change to a pod of one of these owners.
        self.is_following = True  # Whether reconciles are needed even while no attach fails.
        self.freed_slots = FreedSlots(clock)
        self._client = client
        self._clock = clock
        self._caps = caps
        self._dry_run = dry_run
        self._owners = OwnerLookups(client, clock, wake)
        self._evictions = Evictions(client, clock, wake)
        self._to_take_back: list[FailedAttach] = []  # The history has their evictions, which did not happen.
        self._skipped: Counter[str] = Counter()  # Pods, by reason.
        self._missing = 0

    def reconcile(self, fleet: Fleet) -> None:
        evictions, failed = self._evictions, list(failed_attaches(fleet))
        self.followed_nodes = frozenset(attach.usage.node.name for attach in failed) | evictions.nodes
        stuck_pods = [attach for attach in failed if attach.is_stuck]
        self._owners.forget_old()
        self._advance_evictions(fleet, stuck_pods)

        staying = [stuck for stuck in stuck_pods if evictions.state_of(stuck.pod) in (State.STUCK, State.FAILED)]
        candidates = [stuck for stuck in staying if evictions.state_of(stuck.pod) is State.STUCK]
        try:
            plan, history = self._plan_and_record(fleet, candidates)
        except ApiError as error:
            if error.status == 409 or not staying:  # After a conflict, the next reconcile has the newer history.
                raise
            evictions.fail([stuck.pod for stuck in candidates], guards.failed(error))
            plan, history = RescuePlan(), History()

        if self._dry_run:
            plan.skipped += [(rescue.stuck, guards.DRY_RUN) for rescue in plan.rescues]
        else:
            evictions.start(fleet, plan.rescues)
        plan.skipped += [(stuck, failure) for stuck in staying if (failure := evictions.failure_of(stuck.pod))]
        self._report([(stuck.pod, skip) for stuck, skip in plan.skipped if skip is not guards.OWNER_UNREAD], history)
        self._choose_what_to_follow(history)

    def metrics(self, is_leader: bool) -> Iterator[Metric]:
        skipped = by_label(self._skipped) if is_leader else {}
        missing: Samples = {(): self._missing} if is_leader else {}
        yield counter("rescue_evictions", "Evictions of stuck pods.", ["result"], by_label(self._evictions.results))
        yield gauge("rescue_pods_left_alone", "Stuck pods that are not evicted.", ["reason"], skipped)
        yield gauge("rescue_replacements_missing", "Owners that have not replaced an evicted pod.", [], missing)

    def _advance_evictions(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> None:
        if self._dry_run:  # It has no evictions, and must not lift another leader's taint.
            return
        freed_at = self.freed_slots.by_node()
        still_stuck = {stuck.pod.uid for stuck in stuck_pods if not slot_in_sight(fleet, stuck, freed_at)}
        for stuck in self._evictions.advance(fleet, still_stuck):
            self._to_take_back.append(stuck)
            self._owners.forget(stuck.pod)

    def _plan_and_record(self, fleet: Fleet, stuck_pods: Sequence[FailedAttach]) -> tuple[RescuePlan, History]:
        """Plans the rescues, and records their evictions in the history before any is made.

        So a leader that dies in between costs a back-off, and never an eviction too many.
        """
        has_history = not self._dry_run and (stuck_pods or self._to_take_back or self.is_following)
        stored = self._client.history.load() if has_history else History()
        history = stored.without(self._to_take_back).as_of(fleet)
        circumstances = Circumstances(
            history,
            self._caps,
            self._client.namespace,
            lambda pod: self._owners.skip_reason(fleet, pod),
            leaving=self._evictions.leaving,
            closed_nodes=self._evictions.nodes_with_a_closed_taint,
            slot_freed_at=self.freed_slots.by_node(),
        )
        plan = plan_rescues(fleet, stuck_pods, circumstances)
        if plan.rescues and not self._dry_run:
            history = history.after(fleet, [rescue.stuck for rescue in plan.rescues])
        if history != stored:
            self._client.history.save(history)
        self._to_take_back = []
        return plan, history

    def _report(self, skipped: Sequence[tuple[Pod, SkipReason]], history: History) -> None:
        missing = [
            _missing_event(uid, awaited)
            for uid, awaited in history.awaited.items()
            if awaited.is_missing(self._clock.time())
            if self._owners.is_gone(awaited.namespace, Owner(awaited.kind, awaited.name, uid)) is False
        ]
        self._skipped, self._missing = Counter(skip.reason for _, skip in skipped), len(missing)
        self._client.record_lasting_events([*missing, *(_skip_event(pod, skip) for pod, skip in skipped)])

    def _choose_what_to_follow(self, history: History) -> None:
        now = self._clock.time()
        awaits_outcome = any(now < attempts.last + OUTCOME_IS_FOLLOWED_FOR for attempts in history.claims.values())
        self.followed_nodes |= self._evictions.nodes
        self.followed_owners = frozenset(history.awaited) | self._evictions.owners
        self.is_following = bool(self.followed_nodes or self.followed_owners or self._to_take_back or awaits_outcome)


def _skip_event(pod: Pod, skip: SkipReason) -> LastingEvent:
    message = f"Stuck on the full node {pod.node}, and left alone: {skip.message}"
    return reference_to(pod), skip.message, Event("Warning", "NotRescued", message)


def _missing_event(uid: str, awaited: Awaited) -> LastingEvent:
    owner = {"kind": awaited.kind.partition(".")[0], "namespace": awaited.namespace, "name": awaited.name, "uid": uid}
    message = (
        f"Rescue evicted {plural(len(awaited.evicted), 'pod')} of this owner, and within {MISSING_AFTER_SECONDS} s "
        "not all were recreated. The owner's own Events may say why"
    )
    return owner, "missing", Event("Warning", "ReplacementMissing", message)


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
        if isinstance(old, Pod) and isinstance(new, Pod) and new.equals_ignoring_resource_version(old):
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


def add_rescue(manager: Manager, watched: WatchedFleet, caps: Caps, dry_run: bool) -> None:
    _Schedule(manager, watched, caps, dry_run)
