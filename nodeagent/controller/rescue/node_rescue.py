"""The evictions from one node. They run as a task of their own, so that no other node waits for them."""

from collections import Counter
from collections.abc import Callable, Container, Sequence

from nodeagent.controller.notices import reference_to
from nodeagent.controller.rescue.cluster import Cluster, Task
from nodeagent.controller.rescue.owners import OWNER_PATHS, objection_of_owner
from nodeagent.controller.rescue.taint import NodeTaint
from nodeagent.fleet.model.failed_attaches import FailedAttach
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.waits.full_nodes import why_stuck
from nodeagent.kube.api import ApiError
from nodeagent.kube.events import Event


class NodeRescue:
    def __init__(
        self, planned: Sequence[FailedAttach], taint: NodeTaint | None, fleet: Fleet, cluster: Cluster
    ) -> None:
        self.planned = planned
        self.taint = taint
        self.still_stuck: Container[str] = {stuck.pod.uid for stuck in planned}  # The planning keeps this current.
        self.evicted: list[FailedAttach] = []
        self.errors: dict[str, ApiError] = {}  # By the pod's uid.
        self.has_ended = False
        self._cluster = cluster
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
                self._cluster.post(reference_to(stuck.pod), event)
        except ApiError as error:
            self.errors[stuck.pod.uid] = error

    def _evict_unless_changed(self, stuck: FailedAttach) -> bool:
        pod, owner = stuck.pod, stuck.pod.owner
        if owner and owner.kind in OWNER_PATHS:
            siblings = [sibling for each in self._siblings[owner.uid] if (sibling := self._cluster.pod(each.key))]
            if objection_of_owner(pod, owner, self._cluster.owner(pod.namespace, owner), siblings):
                return False
        attachment = self._cluster.attachment(stuck.attachment.name)
        if attachment is None or attachment.is_attached or pod.uid not in self.still_stuck:
            return False
        current = self._cluster.pod(pod.key)
        if current is None or not current.is_but_for_its_version(pod):
            return False
        return self._cluster.may_evict() and self._cluster.evict(current)
