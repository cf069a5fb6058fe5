"""Whether a rolling update gets through. Its new pods need room while some of the old pods still run."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.fleet.manifests.changes import Change
from nodeagent.fleet.model.pods import STATEFUL_SET, Pod
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.outcome import Judge, NotJudged
from nodeagent.fleet.scheduling.placement import Placement, Places
from nodeagent.fleet.scheduling.shortage import Shortage

MOST_OLD_PODS = 10  # For which each stage is tried.
ROLLOUT = "rollout"  # In `decidedBy`.
MAY_STALL = "whether the rolling update gets through. Its new pods need a node while the old pods still run"

Stage = tuple[Sequence[Pod], Sequence[PodInfo]]  # The old pods that still run, and the new pods that must.


class Rollouts:
    """The placement must be that of the end, with no old pod."""

    def __init__(self, placement: Placement, judge: Judge, new_pods: Mapping[Change, Sequence[PodInfo]]) -> None:
        self._placement = placement
        self._judge = judge
        self._new = {change: pods for change, pods in new_pods.items() if pods and _needs_more_room(change, pods[0])}

    def stuck(self) -> Iterator[tuple[Pod, Shortage]]:
        """The new pods of the rollouts that cannot take their first step."""
        for change, new in self._new.items():
            old, first = next(self._stages(change))
            if len(old) < len(change.rolling) and change.workload.kind != STATEFUL_SET:  # Any of them may go first.
                continue
            with self._placement.with_added(self._places_of(old)):
                outcome = self._judge.outcome(first)
            if outcome.is_impossible:
                shortages = outcome.unplaced.shortages
                shortage = next(iter(shortages.values()))
                text = f"the rolling update keeps the old pods until new ones run. Meanwhile {shortage.text}"
                stuck = replace(shortage, text=text, decided_by=(ROLLOUT, *shortage.decided_by))
                yield from ((info.pod, stuck) for info in new if info.pod.key in shortages or info not in first)

    def doubts(self, pods: Sequence[PodInfo]) -> Iterator[NotJudged]:
        """For the rollouts that may stall. `pods` are all that need a node, and they are sure to get one in the end."""
        if not self._new or self._is_safe([pod for change in self._new for pod in change.rolling], pods):
            return
        rolled = {pod_info for new in self._new.values() for pod_info in new}
        first_stages = [next(self._stages(change)) for change in self._new]
        can_all_start = self._is_safe(
            [pod for old, _ in first_stages for pod in old],
            [*(info for info in pods if info not in rolled), *(info for _, new in first_stages for info in new)],
        )
        for change, new in self._new.items():
            if not (
                can_all_start
                and self._gets_through(change, sorted(set(pods).difference(new), key=lambda info: info.pod.key))
            ):
                yield NotJudged(MAY_STALL, tuple(pod_info.pod.key for pod_info in new))

    def _gets_through(self, change: Change, others: Sequence[PodInfo]) -> bool:
        if self._is_safe(change.rolling, [*others, *self._new[change]]):
            return True
        stages = self._stages(change)
        return len(change.rolling) <= MOST_OLD_PODS and all(self._is_safe(old, [*others, *new]) for old, new in stages)

    def _stages(self, change: Change) -> Iterator[Stage]:
        """A Deployment may stop its old pods in any order, so each of them is the first once, and the last once."""
        old = change.rolling
        for kept in range(min(len(old), change.at_once - 1), 0, -1):
            is_order_known = change.workload.kind == STATEFUL_SET or kept == len(old)
            for start in range(1 if is_order_known else len(old)):
                rotated = [*old[start:], *old[:start]]
                yield rotated[:kept], self._new[change][: change.at_once - kept]

    def _is_safe(self, old: Sequence[Pod], pods: Sequence[PodInfo]) -> bool:
        with self._placement.with_added(self._places_of(old)):
            return self._judge.is_safe(pods)

    def _places_of(self, pods: Sequence[Pod]) -> Places:
        positions = self._placement.nodes.positions
        return {self._placement.pod_info(pod): positions[pod.node] for pod in pods if pod.node in positions}


def _needs_more_room(change: Change, new: PodInfo) -> bool:
    """False where each old pod makes way for a new pod of its own size, so that no stage is worse than the end."""
    if not change.rolling or change.at_once < 2:
        return False
    if change.at_once > change.replicas or new.shared_claims or new.pod.constraints.affinity:
        return True

    def size(pod: Pod) -> object:
        constraints = pod.constraints
        return (
            constraints.requests,
            constraints.host_ports,
            constraints.anti_affinity,
            len(pod.volumes),
            set(pod.labels),
        )

    return any(size(old) != size(new.pod) for old in change.rolling)
