"""What would become of some pods that need a node, and how sure that is."""

import enum
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base.gaps import OF_SAVED_FILES, Missing
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import some_of
from nodeagent.fleet.model.node_limit import NodeLimit
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.scheduling.classes import EquivalenceClasses
from nodeagent.fleet.scheduling.filters import AFFINITY, SPREAD
from nodeagent.fleet.scheduling.needs import PodInfo
from nodeagent.fleet.scheduling.node_sets import NodeSet, union_of
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import (
    NAMESPACE_LABELS,
    PREEMPTION,
    Placement,
    Places,
    beyond_the_model,
    outranks_a_neighbour,
    unknown_to_the_model,
)
from nodeagent.fleet.scheduling.sharing import may_be_parted
from nodeagent.fleet.scheduling.shortage import Shortage, Shortages

MAY_HIDE_PODS = (Missing.FIELDS, Missing.OTHER_NAMESPACES)  # Or their volumes or requests.

PARTED = "whether pods that share a ReadWriteOnce claim get one node. The scheduler may part them, and then one hangs"
NO_DRIVER = "whether the scheduler chooses a node that does not run the volume's CSI driver, where the pod would hang"
OVERFILLED = "whether the scheduler overfills a node whose CSINode count is above its limit. `audit` names such nodes"
INTERFACES = "whether network interfaces take slots that the pods need, on nodes that no agent has measured"


class FitVerdict(enum.StrEnum):
    """The best comes first."""

    FITS = "fits"  # Every pod runs, in whatever order the scheduler takes them.
    MAY_FIT = "mayFit"
    DOES_NOT_FIT = "doesNotFit"  # No order lets every pod run.


def worst_of(verdicts: Iterable[FitVerdict]) -> FitVerdict:
    return max(verdicts, key=list(FitVerdict).index, default=FitVerdict.FITS)


class NotJudged(Record):
    what: str
    pods: tuple[str, ...] = ()  # Empty where it is of no pod in particular.
    may_change_verdict: bool = True


def joined(items: Iterable[NotJudged]) -> list[NotJudged]:
    """One item for each thing that was not judged, with all its pods."""
    pods: defaultdict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    for item in items:
        pods[item.what, item.may_change_verdict] |= dict.fromkeys(item.pods)
    return [NotJudged(what, tuple(keys), bears) for (what, bears), keys in sorted(pods.items())]


class Unplaced(Record):
    with_volumes: Sequence[str] = ()  # As namespace/name.
    others: Sequence[str] = ()
    shortages: Mapping[str, Shortage] = {}  # By pod, with volumes or without.

    def and_also(self, shortages: Iterable[tuple[Pod, Shortage]]) -> "Unplaced":
        with_volumes, others, by_key = list(self.with_volumes), list(self.others), dict(self.shortages)
        for pod, shortage in shortages:
            if pod.key not in by_key:
                by_key[pod.key] = shortage
                (with_volumes if pod.volumes else others).append(pod.key)
        return Unplaced(with_volumes, others, by_key)

    def document(self) -> Json:
        return {
            "unplaced": list(self.with_volumes),
            "otherUnplaced": list(self.others),
            "reasons": {key: self.shortages[key].text for key in self.with_volumes},
            "otherReasons": {key: self.shortages[key].text for key in self.others},
            "decidedBy": {key: list(shortage.decided_by) for key, shortage in self.shortages.items()},
        }


class Outcome(Record):
    unplaced: Unplaced = Unplaced()
    is_best_case: bool = False  # The scheduler, by its order or its choice of nodes, may leave more waiting.
    is_impossible: bool = False  # It is proved that some pod must wait.
    not_judged: Sequence[NotJudged] = ()

    def with_doubts(self, items: Iterable[NotJudged]) -> "Outcome":
        return replace(self, not_judged=joined([*self.not_judged, *items]))

    @property
    def verdict(self) -> FitVerdict:
        if self.is_impossible:
            return FitVerdict.DOES_NOT_FIT
        has_doubts = any(item.may_change_verdict for item in self.not_judged)
        return FitVerdict.MAY_FIT if has_doubts or self.is_best_case or self.unplaced.shortages else FitVerdict.FITS


def unplaced_of(placement: Placement, packing: Packing, places: Places) -> Unplaced:
    if not (left := packing.left_by(places)):
        return Unplaced()
    with placement.with_added(places):
        kinds = {pod_info: (packing.classes.of[pod_info], pod_info.needs) for pod_info in left}
        samples, shortages = {kind: pod_info for pod_info, kind in kinds.items()}, Shortages(placement)
        by_kind = {kind: shortages.of_refused(sample) for kind, sample in samples.items()}
    return Unplaced().and_also((pod_info.pod, by_kind[kind]) for pod_info, kind in kinds.items())


class Judge:
    """Gives the outcome for any pods on one Placement. Make it before any node is drained."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._waiting = list(filter(placement.feasible, map(placement.pod_info, _pods_without_a_node(placement))))
        self._unread = list(_not_read(placement.fleet.snapshot))
        self._as_believed = placement.slots_by(lambda limit: limit.believed_or_infinite)
        self._with_every_interface = placement.slots_by(lambda limit: limit.usable_with_every_interface)
        self._overpromised = functools.cache(
            lambda driver: self._nodes_where(driver, lambda limit: limit.believed_or_infinite > limit.usable)
        )
        self._exposed = functools.cache(
            lambda driver: self._nodes_where(driver, lambda limit: limit.usable_with_every_interface < limit.usable)
        )

    def _nodes_where(self, driver: str, holds: Callable[[NodeLimit], bool]) -> NodeSet:
        return self._placement.nodes.grouped(lambda usage: holds(usage.limit(driver))).get(True, 0)

    def outcome(self, pods: Sequence[PodInfo]) -> Outcome:
        placement, packing = self._placement, Packing(self._placement, pods)
        hangs = list(self._hangs(packing.classes))
        chances = joined(self._chances(pods, packing.left))
        not_judged = [*hangs, *chances]
        not_judged += (NotJudged(what, (info.pod.key,)) for info in pods for what in beyond_the_model(placement, info))
        if packing.is_sure:
            not_judged += self._rivalries(pods)
        return Outcome(
            unplaced_of(placement, packing, packing.places) if packing.left else Unplaced(),
            is_best_case=bool(hangs) or packing.may_order_matter(),
            is_impossible=self._is_impossible(packing, chances),
            not_judged=joined([*not_judged, *self._unread]),
        )

    def is_safe(self, pods: Sequence[PodInfo]) -> bool:
        """Whether every order gives the pods nodes, and keeps those that share a claim together."""
        return Packing(self._placement, pods).is_sure and not may_be_parted(self._placement, pods)

    def _chances(self, pods: Sequence[PodInfo], left: Sequence[PodInfo]) -> Iterator[NotJudged]:
        """What could give a pod a node that the model denies it."""
        if self._placement.lacks_namespace_labels and pods:
            yield NotJudged(NAMESPACE_LABELS)
        for pod_info in pods:
            yield from (NotJudged(what, (pod_info.pod.key,)) for what in unknown_to_the_model(pod_info.pod))
        for pod_info in left:
            if outranks_a_neighbour(self._placement, pod_info):
                yield NotJudged(PREEMPTION, (pod_info.pod.key,))

    def _is_impossible(self, packing: Packing, chances: Sequence[NotJudged]) -> bool:
        if not packing.left or not chances:
            return packing.is_impossible
        if not all(chance.pods for chance in chances):
            return False
        lucky = {key for chance in chances for key in chance.pods}
        nowhere = (info for info in packing.left if packing.classes.of[info] not in packing.classes.possible_nodes)
        return any(pod_info.pod.key not in lucky for pod_info in nowhere)

    def _hangs(self, classes: EquivalenceClasses) -> Iterator[NotJudged]:
        """Where the scheduler may choose a node on which a volume cannot be attached."""
        for users in may_be_parted(self._placement, classes.pods).values():
            yield NotJudged(PARTED, _keys(users))
        demand = Counter(driver for pod_info in classes.pods for driver, count in pod_info.demand for _ in range(count))
        for pod_class in classes.every:
            if pod_class.sample.demand:
                if self._would_take(pod_class.sample, self._without_the_driver(pod_class.sample)):
                    yield NotJudged(NO_DRIVER, _keys(pod_class.pods))
                if self._would_take(pod_class.sample, self._fuller_than_believed(pod_class.sample, demand)):
                    yield NotJudged(OVERFILLED, _keys(pod_class.pods))

    def _without_the_driver(self, pod_info: PodInfo) -> NodeSet:
        return self._placement.eligibility.of(replace(pod_info.needs, drivers=frozenset())) & ~pod_info.eligible

    def _fuller_than_believed(self, pod_info: PodInfo, demand: Mapping[str, int]) -> NodeSet:
        """The nodes that the pods could fill beyond their limit, with the scheduler's consent."""
        nodes = 0
        for driver, _ in pod_info.demand:
            nodes |= self._overpromised(driver) & ~self._placement.slots.capacity(driver).having(demand[driver])
        return nodes and self._as_believed.passing(pod_info, nodes & pod_info.eligible)

    def _would_take(self, pod_info: PodInfo, nodes: NodeSet) -> bool:
        if not nodes:
            return False
        return bool(
            self._placement.nodes_passing_filters(replace(pod_info, eligible=nodes), but_for=(AFFINITY, SPREAD))
        )

    def _rivalries(self, pods: Sequence[PodInfo]) -> Iterator[NotJudged]:
        """What else could take the room that the pods need."""
        placement = self._placement
        eligible = union_of({placement.eligible(pod_info) for pod_info in pods})
        rivals = [rival for rival in self._waiting if placement.feasible(rival) & eligible]
        if rivals and not Packing(placement, [*pods, *rivals]).is_sure:
            keys = some_of([rival.pod.key for rival in rivals])
            yield NotJudged(f"whether pods that are unscheduled now take the room first ({keys})")
        if any(self._exposed(driver) & eligible for driver in {name for info in pods for name, _ in info.demand}):
            with placement.with_slots(self._with_every_interface):
                is_sure = Packing(placement, pods).is_sure
            if not is_sure:
                yield NotJudged(INTERFACES)


def _not_read(snapshot: Snapshot) -> Iterator[NotJudged]:
    for gap in snapshot.gaps_in(Missing.BUDGETS, Missing.FIELDS, *OF_SAVED_FILES):
        yield NotJudged(str(gap), may_change_verdict=gap.missing in MAY_HIDE_PODS)


def _pods_without_a_node(placement: Placement) -> Iterator[Pod]:
    fleet = placement.fleet
    for pod in (*fleet.waiting_pods, *fleet.snapshot.other_pods.values()):
        if not (fleet.node_of(pod) or pod.is_gated or pod.is_terminating):
            yield pod


def _keys(pods: Iterable[PodInfo]) -> tuple[str, ...]:
    return tuple(pod_info.pod.key for pod_info in pods)
