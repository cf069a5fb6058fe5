"""The pods that a drain leaves waiting, and what was not judged of those that it moves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import Item
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.not_judged import NAMESPACE_LABELS, PREEMPTION, beyond_the_model
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.preemption import outranks_a_neighbour
from nodeagent.fleet.scheduling.shortage import Shortage, Shortages


@dataclass(frozen=True)
class Unplaced:
    with_volumes: Sequence[str]  # As namespace/name.
    others: Sequence[str]
    shortages: Mapping[str, Shortage]  # Of both.

    def document(self) -> Json:
        return {
            "unplaced": list(self.with_volumes),
            "otherUnplaced": list(self.others),
            "reasons": {key: self.shortages[key].text for key in self.with_volumes},
            "otherReasons": {key: self.shortages[key].text for key in self.others},
            "decidedBy": {key: list(shortage.decided_by) for key, shortage in self.shortages.items()},
        }


class NotJudged(Item):
    what: str
    pods: tuple[str, ...] = ()  # Empty where it is of no pod in particular.


def not_saved(fleet: Fleet) -> list[NotJudged]:
    return [NotJudged(f"{what}, since {cause}") for what, cause in fleet.snapshot.gaps.causes.items()]


def unplaced_of(placement: Placement, packing: Packing) -> Unplaced:
    left = packing.left
    with placement.with_added(packing.places if left else {}):
        shortages = Shortages(placement)
        by_key = {mover.pod.key: shortages.of_refused(mover) for mover in left}
    with_volumes = [mover.pod.key for mover in left if mover.has_volumes]
    return Unplaced(with_volumes, [mover.pod.key for mover in left if not mover.has_volumes], by_key)


def not_judged_of(placement: Placement, movers: Iterable[Applicant], unplaced: Unplaced) -> list[NotJudged]:
    pods: dict[str, list[str]] = defaultdict(list, {NAMESPACE_LABELS: []} if placement.lacks_namespace_labels else {})
    for mover in movers:
        for what in beyond_the_model(mover.pod):
            pods[what].append(mover.pod.key)
        if mover.pod.key in unplaced.shortages and outranks_a_neighbour(placement, mover):
            pods[PREEMPTION].append(mover.pod.key)
    return [NotJudged(what, tuple(keys)) for what, keys in sorted(pods.items())]
