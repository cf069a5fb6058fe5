"""The evictions that are under way. Each node's run as a task of their own, behind a taint where one is needed.

The taint is *new* for a second, which the scheduler needs to see it. Then it is *open*, and pods may be evicted behind
it. Then it is *closed*: too little time is left for another replacement. It goes when it is no longer needed, and at
the latest just before the node's agent would lift it.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence

from nodeagent.base.names import RESCUE_TAINT
from nodeagent.base.timing import Clock
from nodeagent.controller.events import reference_to
from nodeagent.controller.rescue.cluster import RescueClient, Task
from nodeagent.controller.rescue.guards import OWNER_PATHS, skip_reason_from_owner
from nodeagent.controller.rescue.plan import Rescue
from nodeagent.fleet.model.attaches import FailedAttach
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.waits.attaches import why_stuck
from nodeagent.kube.api import ApiError
from nodeagent.kube.node import Event

log = logging.getLogger(__name__)

OPENS_AFTER, CLOSES_AFTER, LIFTED_AFTER = 1.0, 10.0, 25.0
PAUSE = 0.1


class NodeTaint:
    def __init__(self, node: str, client: RescueClient, clock: Clock, is_ours: bool) -> None:
        """Makes a taint of our own, or takes over a taint that another leader left.

        Of another leader's taint we know neither the age nor the replacements, so it never opens.
        """
        self.node = node
        self.is_ours = is_ours
        self.is_needed = True  # The planning clears this, and never sets it again.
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
        except ApiError as error:  # If the taint is there, the next look finds it, and so does the node's agent.
            self.error = error
            log.log(logging.DEBUG if error.status == 404 else logging.WARNING, "The taint of %s: %s", self.node, error)
        finally:
            self.has_ended = True
            wake()


class NodeRescue:
    def __init__(
        self, planned: Sequence[FailedAttach], taint: NodeTaint | None, fleet: Fleet, client: RescueClient
    ) -> None:
        self.planned = planned
        self.taint = taint
        self.still_stuck: Container[str] = {stuck.pod.uid for stuck in planned}  # The planning keeps this current.
        self.evicted: list[FailedAttach] = []
        self.errors: dict[str, ApiError] = {}  # By the pod's uid.
        self.has_ended = False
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
            self.has_ended = True
            wake()

    def are_replacements_bound(self, fleet: Fleet) -> bool:
        for owner, count in Counter(stuck.pod.owner.uid for stuck in self.evicted if stuck.pod.owner).items():
            earlier = {pod.uid for pod in self._siblings[owner]}
            if sum(bool(pod.node) and pod.uid not in earlier for pod in fleet.pods_of(owner)) < count:
                return False
        return True

    def _try_to_evict(self, stuck: FailedAttach) -> None:
        try:
            if self._evict_unless_changed(stuck):
                self.evicted.append(stuck)
                event = Event("Normal", "Rescued", f"Evicted, since {self._causes[stuck.pod.uid]}")
                self._client.record_event(reference_to(stuck.pod), event)
        except ApiError as error:
            self.errors[stuck.pod.uid] = error

    def _evict_unless_changed(self, stuck: FailedAttach) -> bool:
        pod, owner = stuck.pod, stuck.pod.owner
        if owner and owner.kind in OWNER_PATHS:
            siblings = [sibling for each in self._siblings[owner.uid] if (sibling := self._client.pod(each.key))]
            if skip_reason_from_owner(pod, owner, self._client.owner(pod.namespace, owner), siblings):
                return False
        attachment = self._client.attachment(stuck.attachment.name)
        if attachment is None or attachment.is_attached or pod.uid not in self.still_stuck:
            return False
        current = self._client.pod(pod.key)
        if current is None or not current.is_but_for_its_version(pod):
            return False
        return self._client.may_evict() and self._client.evict(current)


class UnderWay:
    def __init__(self, client: RescueClient, clock: Clock, wake: Callable[[], None]) -> None:
        self._client = client
        self._clock = clock
        self._wake = wake
        self._taints: dict[str, NodeTaint] = {}  # By node.
        self._evicting: list[NodeRescue] = []
        self._behind_a_taint: list[NodeRescue] = []  # Until their replacements are bound.

    @property
    def nodes(self) -> set[str]:
        return {*self._taints, *(stuck.usage.node.name for rescue in self._evicting for stuck in rescue.planned)}

    @property
    def owners(self) -> set[str]:
        pods = (stuck.pod for rescue in (*self._evicting, *self._behind_a_taint) for stuck in rescue.planned)
        return {pod.owner.uid for pod in pods if pod.owner}

    @property
    def nodes_with_a_closed_taint(self) -> set[str]:
        return {node for node, taint in self._taints.items() if taint.is_closed}

    def start(self, fleet: Fleet, rescues: Sequence[Rescue]) -> None:
        by_node = defaultdict(list)
        for rescue in rescues:
            by_node[rescue.stuck.usage.node.name, rescue.needs_taint].append(rescue.stuck)
        for (node, needs_taint), planned in by_node.items():
            taint = (self._taints.get(node) or self._start_taint(node, is_ours=True)) if needs_taint else None
            self._evicting.append(NodeRescue(planned, taint, fleet, self._client))
            if taint:
                self._behind_a_taint.append(self._evicting[-1])
            self._client.start(self._evicting[-1].run(self._wake))

    def follow(self, fleet: Fleet, stuck_uids: Container[str]) -> list[NodeRescue]:
        """Returns the rescues whose evictions have ended since the last call."""
        ended = [rescue for rescue in self._evicting if rescue.has_ended]
        self._evicting = [rescue for rescue in self._evicting if rescue not in ended]
        for rescue in self._evicting:
            rescue.still_stuck = stuck_uids
        self._behind_a_taint = [
            rescue
            for rescue in self._behind_a_taint
            if rescue.taint and not rescue.taint.has_ended
            if rescue in self._evicting or not rescue.are_replacements_bound(fleet)
        ]
        self._follow_taints(fleet)
        return ended

    def _follow_taints(self, fleet: Fleet) -> None:
        tainted = {name for name, node in fleet.snapshot.nodes.items() if node.has_taint(RESCUE_TAINT)}
        in_use = {rescue.taint for rescue in self._behind_a_taint}
        self._taints = {node: taint for node, taint in self._taints.items() if not taint.has_ended}
        for node, taint in self._taints.items():
            taint.is_needed &= taint in in_use if taint.is_ours else node in tainted
        for node in sorted(tainted - self._taints.keys()):
            self._start_taint(node, is_ours=False)

    def _start_taint(self, node: str, is_ours: bool) -> NodeTaint:
        taint = self._taints[node] = NodeTaint(node, self._client, self._clock, is_ours)
        self._client.start(taint.run(self._wake))
        return taint
