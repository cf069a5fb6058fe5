"""The states of a stuck pod's eviction, and every transition between them.

    STUCK     The plan (plan.py) may choose the pod. Every pod starts here.
    EVICTING  The eviction is in the history, and a task is carrying it out. Room is kept for the replacement.
    EVICTED   The API server has accepted the eviction. Room is still kept.
    FAILED    The pod is skipped, and its Event says why.

    From      To        When                                                      Method of `Evictions`
    STUCK     EVICTING  The plan has chosen the pod                               start
    STUCK     FAILED    The history cannot be read or written, except on a 409    fail
    EVICTING  EVICTED   The task has evicted the pod                              _complete
    EVICTING  STUCK     The task has cancelled the eviction                       _cancel
    EVICTING  FAILED    A request has failed, or a second cancellation in 60 s    _cancel
    EVICTING  STUCK     30 s after the start                                      _expire
    EVICTED   STUCK     30 s after the start. As a rule the pod has gone by then  _expire
    STUCK     FAILED    A task that outlasted those 30 s ends in a failure        _cancel
    FAILED    STUCK     60 s after the failure                                    _expire

Only the thread that reconciles makes transitions: feature.py calls `advance`, `fail` and `start`. After a 409 on the
history, it reconciles again. The states are only in memory, so under a new leader every pod starts at STUCK. What must
last is stored by history.py: the caps, the back-off, and the replacements that are awaited.

The pods that one plan chooses on one node form a `_Batch`, or two if only some need a taint. A batch's task makes the
requests and notes their results. It cancels an eviction if the pod, its owner or its attach has changed, if a slot on
the node is coming free, if the taint has closed, or if this replica may no longer evict. A 404 or a 409 on the eviction
is a cancellation too, and no failure.

A batch runs behind a `_NodeTaint` where the node's count would not keep a replacement away: the count is not low
enough, or the replacement would share a volume with a pod on the node. The taint is *new* until a second after it is
written, which the scheduler needs to see it. Then it is *open*, and pods may be evicted behind it. It is *closed* 10 s
after its creation, when too little time is left for another replacement. It closes sooner if no batch needs it, or if
its write fails, which fails the batch's pods. It is lifted once its batches' replacements are bound, and at the latest
25 s after its creation, just before the node's agent would lift it. A taint that another leader left never opens.
"""

import enum
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence

import msgspec

from nodeagent.base.names import RESCUE_TAINT
from nodeagent.base.text import plural
from nodeagent.base.timing import Clock
from nodeagent.controller.events import reference_to
from nodeagent.controller.rescue import guards
from nodeagent.controller.rescue.cluster import RescueClient, Task
from nodeagent.controller.rescue.guards import SkipReason, skip_reason_from_owner
from nodeagent.controller.rescue.plan import Rescue
from nodeagent.controller.workloads import WORKLOAD_PATHS
from nodeagent.fleet.model.attaches import FailedAttach
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.waits.attaches import why_stuck
from nodeagent.kube.api import ApiError
from nodeagent.kube.node import Event

log = logging.getLogger(__name__)

ROOM_IS_KEPT_FOR, FAILURE_IS_RETRIED_AFTER = 30, 60
OPENS_AFTER, CLOSES_AFTER, LIFTED_AFTER = 1.0, 10.0, 25.0
PAUSE = 0.1


class State(enum.Enum):
    STUCK = enum.auto()
    EVICTING = enum.auto()
    EVICTED = enum.auto()
    FAILED = enum.auto()


class _PodEviction(msgspec.Struct):
    pod: Pod
    state: State = State.STUCK
    expires_at: float = 0  # When the state returns to STUCK, by the monotonic clock.
    cancelled_at: float = -math.inf  # When an eviction of this pod was last cancelled.
    volumes: frozenset[Volume] = frozenset()  # What the eviction takes off the node.
    failure: SkipReason | None = None  # Set only in FAILED.

    @property
    def is_leaving(self) -> bool:
        return self.state in (State.EVICTING, State.EVICTED)


class Evictions:
    """The pods' states, and the batches and taints that are under way."""

    def __init__(self, client: RescueClient, clock: Clock, wake: Callable[[], None]) -> None:
        self.results: Counter[str] = Counter({"evicted": 0, "failed": 0})
        self._client = client
        self._clock = clock
        self._wake = wake
        self._pods: dict[str, _PodEviction] = {}  # By uid. A pod with no entry is STUCK.
        self._batches: list[_Batch] = []
        self._taints: dict[str, _NodeTaint] = {}  # By node.

    def state_of(self, pod: Pod) -> State:
        return self._pods[pod.uid].state if pod.uid in self._pods else State.STUCK

    def failure_of(self, pod: Pod) -> SkipReason | None:
        return self._pods[pod.uid].failure if pod.uid in self._pods else None

    @property
    def leaving(self) -> dict[Pod, frozenset[Volume]]:
        """The pods for whose replacements room is kept, with their volumes. The first to be chosen comes first."""
        return {eviction.pod: eviction.volumes for eviction in self._pods.values() if eviction.is_leaving}

    @property
    def nodes(self) -> set[str]:
        return {*self._taints, *(batch.node for batch in self._batches)}

    @property
    def owners(self) -> set[str]:
        return {stuck.pod.owner.uid for batch in self._batches for stuck in batch.planned if stuck.pod.owner}

    @property
    def nodes_with_a_closed_taint(self) -> set[str]:
        return {node for node, taint in self._taints.items() if taint.is_closed}

    def start(self, fleet: Fleet, rescues: Sequence[Rescue]) -> None:
        """STUCK to EVICTING. Starts the pods' batches, and the taints that they need."""
        by_node = defaultdict(list)
        for rescue in rescues:
            pod = rescue.stuck.pod
            earlier = self._pods.pop(pod.uid, _PodEviction(pod))
            expires_at, volumes = self._clock.monotonic() + ROOM_IS_KEPT_FOR, frozenset(fleet.volumes_of(pod))
            self._pods[pod.uid] = _PodEviction(pod, State.EVICTING, expires_at, earlier.cancelled_at, volumes)
            by_node[rescue.stuck.usage.node.name, rescue.needs_taint].append(rescue.stuck)
        for (node, needs_taint), planned in by_node.items():
            taint = (self._taints.get(node) or self._start_taint(node, is_ours=True)) if needs_taint else None
            batch = _Batch(node, planned, taint, fleet, self._client)
            self._batches.append(batch)
            self._client.start(batch.run(self._wake))

    def fail(self, pods: Sequence[Pod], failure: SkipReason) -> None:
        """To FAILED. A failure holds up these pods for a while, and no others."""
        log.warning("Cannot rescue %s: %s", plural(len(pods), "pod"), failure.message)
        self.results["failed"] += len(pods)
        for pod in pods:
            eviction = self._pods.setdefault(pod.uid, _PodEviction(pod))
            eviction.state, eviction.failure = State.FAILED, failure
            eviction.expires_at = self._clock.monotonic() + FAILURE_IS_RETRIED_AFTER

    def advance(self, fleet: Fleet, still_stuck: Container[str]) -> list[FailedAttach]:
        """Makes the transitions that are due, and returns the pods whose eviction did not happen after all.

        `still_stuck` has the uids of the pods that a running batch may still evict.
        """
        self._expire()
        not_evicted = []
        for batch in self._batches:
            batch.still_stuck = still_stuck
            if batch.state is not _BatchState.FINISHED:
                continue
            batch.state = _BatchState.AWAITING_REPLACEMENTS
            for stuck in batch.planned:
                if stuck.pod.uid in batch.evicted:
                    self._complete(stuck.pod)
                else:
                    self._cancel(stuck.pod, batch.errors.get(stuck.pod.uid))
                    not_evicted.append(stuck)
        self._batches = [batch for batch in self._batches if not batch.is_over(fleet)]
        self._follow_taints(fleet)
        return not_evicted

    def _complete(self, pod: Pod) -> None:
        """EVICTING to EVICTED."""
        self.results["evicted"] += 1
        if self.state_of(pod) is State.EVICTING:  # A slow task may have outlasted that state.
            self._pods[pod.uid].state = State.EVICTED

    def _cancel(self, pod: Pod, error: ApiError | None) -> None:
        """EVICTING to STUCK or FAILED."""
        eviction, now = self._pods.setdefault(pod.uid, _PodEviction(pod)), self._clock.monotonic()
        if error:
            self.fail([pod], guards.failed(error))
        elif now < eviction.cancelled_at + FAILURE_IS_RETRIED_AFTER:  # Or the node would be tainted again and again.
            self.fail([pod], guards.KEEPS_CHANGING)
        elif eviction.is_leaving:
            eviction.state = State.STUCK
        eviction.cancelled_at = now

    def _expire(self) -> None:
        """Any state to STUCK, once its time is up. Forgets a STUCK pod that has had no recent cancellation."""
        now = self._clock.monotonic()
        for uid, eviction in list(self._pods.items()):
            if now >= eviction.expires_at:
                eviction.state, eviction.failure = State.STUCK, None
            if eviction.state is State.STUCK and now >= eviction.cancelled_at + FAILURE_IS_RETRIED_AFTER:
                del self._pods[uid]

    def _follow_taints(self, fleet: Fleet) -> None:
        """Lets go of the taints that no batch needs, and takes over those that another leader left."""
        tainted = {name for name, node in fleet.snapshot.nodes.items() if node.has_taint(RESCUE_TAINT)}
        in_use = {batch.taint for batch in self._batches}
        self._taints = {node: taint for node, taint in self._taints.items() if not taint.has_ended}
        for node, taint in self._taints.items():
            taint.is_needed &= taint in in_use if taint.is_ours else node in tainted
        for node in sorted(tainted - self._taints.keys()):
            self._start_taint(node, is_ours=False)

    def _start_taint(self, node: str, is_ours: bool) -> "_NodeTaint":
        taint = self._taints[node] = _NodeTaint(node, self._client, self._clock, is_ours)
        self._client.start(taint.run(self._wake))
        return taint


class _BatchState(enum.Enum):
    RUNNING = enum.auto()
    FINISHED = enum.auto()  # The task has ended, and its results have yet to be taken.
    AWAITING_REPLACEMENTS = enum.auto()  # The batch only keeps its taint in place, if it has a taint.


class _Batch:
    """The evictions that one plan makes from one node."""

    def __init__(
        self, node: str, planned: Sequence[FailedAttach], taint: "_NodeTaint | None", fleet: Fleet, client: RescueClient
    ) -> None:
        self.state = _BatchState.RUNNING
        self.node = node
        self.planned = planned
        self.taint = taint
        self.still_stuck: Container[str] = {stuck.pod.uid for stuck in planned}  # Each reconcile renews this.
        self.evicted: dict[str, Pod] = {}  # By uid.
        self.errors: dict[str, ApiError] = {}  # By the pod's uid.
        self._client = client
        self._causes = {stuck.pod.uid: why_stuck(stuck) for stuck in planned}
        self._siblings = {
            stuck.pod.owner.uid: fleet.pods_of(stuck.pod.owner.uid) for stuck in planned if stuck.pod.owner
        }

    def run(self, wake: Callable[[], None]) -> Task:
        try:
            if self.taint:
                yield from self.taint.until_open()
            for stuck in self.planned:
                if self.taint and self.taint.error:
                    self.errors[stuck.pod.uid] = self.taint.error
                elif not (self.taint and self.taint.is_closed):
                    self._try_to_evict(stuck)
                    yield 0
        finally:
            self.state = _BatchState.FINISHED
            wake()

    def is_over(self, fleet: Fleet) -> bool:
        if self.state is not _BatchState.AWAITING_REPLACEMENTS:
            return False
        return self.taint is None or self.taint.has_ended or self._are_replacements_bound(fleet)

    def _are_replacements_bound(self, fleet: Fleet) -> bool:
        for owner, count in Counter(pod.owner.uid for pod in self.evicted.values() if pod.owner).items():
            earlier = {pod.uid for pod in self._siblings[owner]}
            if sum(bool(pod.node) and pod.uid not in earlier for pod in fleet.pods_of(owner)) < count:
                return False
        return True

    def _try_to_evict(self, stuck: FailedAttach) -> None:
        try:
            if self._evict_unless_changed(stuck):
                self.evicted[stuck.pod.uid] = stuck.pod
                event = Event("Normal", "Rescued", f"Evicted, since {self._causes[stuck.pod.uid]}")
                self._client.record_event(reference_to(stuck.pod), event)
        except ApiError as error:
            self.errors[stuck.pod.uid] = error

    def _evict_unless_changed(self, stuck: FailedAttach) -> bool:
        pod, owner = stuck.pod, stuck.pod.owner
        if owner and owner.kind in WORKLOAD_PATHS:
            siblings = [sibling for earlier in self._siblings[owner.uid] if (sibling := self._client.pod(earlier.key))]
            if skip_reason_from_owner(pod, owner, self._client.owner(pod.namespace, owner), siblings):
                return False
        attachment = self._client.attachment(stuck.attachment.name)
        if attachment is None or attachment.is_attached or pod.uid not in self.still_stuck:
            return False
        current = self._client.pod(pod.key)
        if current is None or not current.equals_ignoring_resource_version(pod):
            return False
        return self._client.may_evict() and self._client.evict(current)


class _NodeTaint:
    def __init__(self, node: str, client: RescueClient, clock: Clock, is_ours: bool) -> None:
        """Makes a taint of our own, or takes over a taint that another leader left.

        Of another leader's taint we know neither the age nor the replacements, so it never opens.
        """
        self.node = node
        self.is_ours = is_ours
        self.is_needed = True  # Once cleared, it is never set again.
        self.has_ended = False
        self.error: ApiError | None = None
        self._client = client
        self._clock = clock
        self._since = clock.monotonic()
        self._opens_at = math.inf

    @property
    def is_closed(self) -> bool:
        is_usable = self.is_ours and self.is_needed and self.error is None
        return not is_usable or self._clock.monotonic() >= self._since + CLOSES_AFTER

    def until_open(self) -> Task:
        """Waits until the taint is open, or has closed."""
        while self._opens_at == math.inf and not self.is_closed:
            yield PAUSE
        if not self.is_closed:
            yield max(0, self._opens_at - self._clock.monotonic())

    def run(self, wake: Callable[[], None]) -> Task:
        try:
            if self.is_ours:
                self._client.set_taint(self.node, True)
                self._opens_at = self._clock.monotonic() + OPENS_AFTER
            while self.is_needed and self._clock.monotonic() < self._since + LIFTED_AFTER:
                yield PAUSE
            self._client.set_taint(self.node, False)
        except ApiError as error:  # If the taint is there, the next reconcile finds it, and so does the node's agent.
            self.error = error
            log.log(
                logging.DEBUG if error.status == 404 else logging.WARNING,
                "Cannot change the taint of %s: %s",
                self.node,
                error,
            )
        finally:
            self.has_ended = True
            wake()
