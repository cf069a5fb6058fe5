"""Applies the changes to a fleet on paper, and tells which of the new pods would wait."""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base.records import Record
from nodeagent.fleet.manifests.admission import Admission
from nodeagent.fleet.manifests.changes import Change
from nodeagent.fleet.manifests.claims import NewPodsClaims, replicas_share_a_claim
from nodeagent.fleet.manifests.rollouts import Rollouts
from nodeagent.fleet.manifests.storage import Applied
from nodeagent.fleet.model.pods import STATEFUL_SET, Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.problem import USUAL_MOVE_SECONDS, Problem
from nodeagent.fleet.problems.waits.wait import waiting_since
from nodeagent.fleet.scheduling.classes import EquivalenceClasses
from nodeagent.fleet.scheduling.filters import AFFINITY, SPREAD
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.outcome import Judge, NotJudged, Outcome
from nodeagent.fleet.scheduling.placement import Move, Placement, moving
from nodeagent.fleet.scheduling.shortage import CLAIM, Shortage
from nodeagent.fleet.scheduling.shortfall import most_placed

# In `decidedBy`.
ADMISSION, QUOTA, EARLIER_POD, OUTDATED_POD = "admission", "quota", "earlierPod", "outdatedPod"

MAY_NOT_START = "whether a pod that has yet to start will. Its StatefulSet waits for it. `explain pod` says why"
MAY_STAY_OUTDATED = "whether the StatefulSet replaces a pod that waits now. If it does not, delete that pod"
ANY_ZONE = "the zone in which the provisioner makes the volumes, since their StorageClass binds at once"


def refusal(text: str, decided_by: str) -> Shortage:
    return Shortage("", text, text, "", (decided_by,))


class QuotaRefusals(Record):
    pods: Mapping[str, Shortage] = {}
    problems: Sequence[Problem] = ()
    is_exact: bool = True  # Whether as many pods are refused in whatever order they come.
    not_judged: Sequence[NotJudged] = ()


NewPods = Mapping[Change, Sequence[PodInfo]]
CheckQuota = Callable[[Applied], QuotaRefusals]


class Trial:
    """`fleet` is as it would be without the new pods. Call `place` once."""

    def __init__(self, applied: Applied, admission: Admission, check_quota: CheckQuota) -> None:
        self.fleet = Fleet(applied.snapshot)
        self.changes = applied.changes
        self.unlisted: dict[Change, int] = {}  # Of the pods that were not made, how many would wait.
        self._claims = NewPodsClaims(self.fleet, applied)
        self._quota = check_quota(applied)
        self.problems = list(self._quota.problems)
        self._blocked = dict(self._quota.pods)  # The pods that would wait, however much room there were.
        self._doubts = list(self._quota.not_judged)
        for change in self.changes:
            self._admit(change, applied, admission)
            self._doubts += _in_the_way_now(change, applied.snapshot.taken_at)
            self._check_claims(change)

    @property
    def arriving(self) -> list[Pod]:
        """The new pods that the scheduler would look at."""
        return [pod for change in self.changes for pod in change.arriving if pod.key not in self._blocked]

    def _admit(self, change: Change, applied: Applied, admission: Admission) -> None:
        for_the_pod = list(admission.refusals(change.pod))
        for pod in change.arriving:
            new = (applied.new_claims[entry.claim] for entry in pod.volumes if entry.claim in applied.new_claims)
            for_claims = (
                why for claim in new for why in admission.claim_refusals(pod.namespace, claim.spec.resources.requests)
            )
            if why := next(itertools.chain(for_the_pod, for_claims), None):
                self._blocked[pod.key] = refusal(f"the API server would refuse it: {why}", ADMISSION)
        if keys := tuple(pod.key for pod in change.arriving):
            self._doubts += (NotJudged(what, keys) for what in admission.not_judged(change.pod))

    def _check_claims(self, change: Change) -> None:
        found: dict[str, Problem] = {}  # The first for each cause.
        for pod in change.arriving:
            if problem := self._claims.problem_of(pod):
                found.setdefault(problem.cause, problem)
                why = found[problem.cause].explanation
                self._blocked.setdefault(pod.key, refusal(why[0].lower() + why[1:], CLAIM))
            else:
                self._doubts += (NotJudged(what, (pod.key,)) for what in self._claims.not_judged(pod))
        self._note(change, *found.values(), self._claims.rollout_warning(change))

    def _note(self, change: Change, *problems: Problem | None) -> None:
        self.problems += (replace(problem, subject=change.workload.subject) for problem in problems if problem)

    def place(self, fleet: Fleet, move: Move) -> tuple[list[PodInfo], Outcome]:
        """Returns all the pods that need a node, and what becomes of them. `fleet` may have more nodes than ours."""
        newcomers = [pod for change in self.changes for pod in (*change.arriving, *change.rolling, *change.outdated)]
        placement = Placement(fleet, newcomers, shares_claims=True)
        judge = Judge(placement)
        with moving(placement, move) as moved:
            made = {change: [placement.pod_info(pod) for pod in change.arriving] for change in self.changes}
            outcome = self._outcome(placement, judge, moved, made).with_doubts(self._doubts)
            for change, own in made.items():
                self._note(change, replicas_share_a_claim(placement, change, own))
                if change.not_made:
                    outcome = self._with_pods_not_made(placement, change, own, outcome)
        return [*moved, *itertools.chain(*made.values())], outcome

    def _outcome(self, placement: Placement, judge: Judge, moved: Sequence[PodInfo], made: NewPods) -> Outcome:
        everyone = [*moved, *itertools.chain(*made.values())]
        blocked = {info: self._blocked[info.pod.key] for info in everyone if info.pod.key in self._blocked}
        blocked = dict(_never_replaced(placement, made)) | blocked
        set_aside = blocked | dict(_held_back(placement, made, everyone, blocked))
        pods = [pod_info for pod_info in everyone if pod_info not in set_aside]
        tried = {change: [info for info in own if info not in set_aside] for change, own in made.items()}
        outcome, rollouts = judge.outcome(pods), Rollouts(placement, judge, tried)
        stuck = list(rollouts.stuck())
        unplaced = outcome.unplaced.and_also([*stuck, *((info.pod, why) for info, why in set_aside.items())])

        zones = {info: own for info in pods if (own := self._claims.zones_for(placement, info.pod))}
        if not unplaced.shortages:
            doubts = itertools.chain(rollouts.doubts(pods), _doubts_of_zones(judge, pods, zones))
            return outcome if outcome.is_best_case else outcome.with_doubts(doubts)
        is_exact = not (outcome.is_best_case or zones) and self._is_exact(unplaced.shortages, len(everyone))
        return Outcome(unplaced, not is_exact, outcome.is_impossible or bool(blocked or stuck), outcome.not_judged)

    def _is_exact(self, waiting: Mapping[str, Shortage], all_pods: int) -> bool:
        """A controller stops at a pod that waits, and a stalled rollout keeps room that the others were given."""
        for change in self.changes:
            stalls = change.rolling and any(pod.key in waiting for pod in change.arriving)
            if (stalls and len(waiting) < all_pods) or (change.is_ordered and change.has_gaps(waiting)):
                return False
            if any(pod.key not in waiting for pod in change.outdated):
                return False
        return self._quota.is_exact

    def _with_pods_not_made(
        self, placement: Placement, change: Change, made: Sequence[PodInfo], outcome: Outcome
    ) -> Outcome:
        if made[-1].pod.key in outcome.unplaced.shortages:
            self.unlisted[change] = change.not_made
            return outcome
        classes = EquivalenceClasses(placement, made)
        last = classes.of[made[-1]]
        excess = len(last.pods) + change.not_made - most_placed(placement, classes, last)
        if excess > 0:
            self.unlisted[change] = int(excess)
            return replace(outcome, is_impossible=True, is_best_case=True)
        what = f"the last {change.not_made} pods of {change.workload.subject}, since they are too many to place"
        return outcome.with_doubts([NotJudged(what)])


def _in_the_way_now(change: Change, now: float) -> Iterator[NotJudged]:
    """A StatefulSet's pods that wait now, and may keep it from going on."""
    if change.outdated:
        yield NotJudged(MAY_STAY_OUTDATED, tuple(pod.key for pod in change.outdated))
    pending = (pod for pod in (*change.staying, *change.rolling) if pod.is_pending)
    stuck = tuple(pod.key for pod in pending if now > waiting_since(pod) + USUAL_MOVE_SECONDS)
    if stuck and change.is_ordered and change.arriving:
        yield NotJudged(MAY_NOT_START, stuck)


def _never_replaced(placement: Placement, made: NewPods) -> Iterator[tuple[PodInfo, Shortage]]:
    """An ordered StatefulSet updates no pod until all run. So a pod that has no node keeps its old template."""
    why = refusal("it waits now with the old template, and its StatefulSet updates only pods that run", OUTDATED_POD)
    for change, own in made.items():
        new = {pod_info.pod.key: pod_info for pod_info in own} if change.outdated and change.is_ordered else {}
        for old in (placement.pod_info(pod) for pod in change.outdated if pod.key in new):
            nodes = placement.slots.passing(old, placement.nodes_passing_filters(old, but_for=(AFFINITY, SPREAD)))
            if not nodes and placement.feasible(new[old.pod.key]):
                yield new[old.pod.key], why


def _held_back(
    placement: Placement, made: NewPods, everyone: Sequence[PodInfo], blocked: Container[PodInfo]
) -> Iterator[tuple[PodInfo, Shortage]]:
    """The pods that could have a node, but that their StatefulSet makes only after one that cannot."""
    classes = EquivalenceClasses(placement, everyone)
    for change, own in made.items():
        hopeless = None
        for position, pod_info in enumerate(own if change.workload.kind == STATEFUL_SET else ()):
            if pod_info in blocked or classes.of[pod_info] not in classes.possible_nodes:
                hopeless = hopeless or pod_info.pod
            elif hopeless and (change.is_ordered or position >= len(own) - len(change.rolling)):
                yield pod_info, refusal(f"its StatefulSet goes on only once {hopeless.name} runs", EARLIER_POD)


def _doubts_of_zones(
    judge: Judge, pods: Sequence[PodInfo], zones: Mapping[PodInfo, Sequence[NodeSet]]
) -> Iterator[NotJudged]:
    """At worst, the provisioner makes all the volumes that it can in one zone."""
    for zone in dict.fromkeys(itertools.chain(*zones.values())):
        confined = [
            replace(info, eligible=info.eligible & zone) if zone in zones.get(info, ()) else info for info in pods
        ]
        if not judge.is_safe(confined):
            yield NotJudged(ANY_ZONE, tuple(pod_info.pod.key for pod_info in zones))
            return
