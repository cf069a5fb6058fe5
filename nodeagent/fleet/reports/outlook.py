"""The part of `explain pod` that needs the whole fleet: where the pod could go."""

import math
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.parts import Item, documents
from nodeagent.fleet.reports.taints import TaintInTheWay, taints_in_the_way
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.node_sets import NodeSet, positions_in
from nodeagent.fleet.scheduling.not_judged import NAMESPACE_LABELS, PREEMPTION, beyond_the_model
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.preemption import outranks_a_neighbour
from nodeagent.fleet.scheduling.shortage import Shortages


class Destination(Item):
    node: str
    zone: str | None
    free: int | None  # Of the pod's scarcest driver. None is no limit.


class LearnedCeiling(Item):
    node: str
    driver: str
    volumes: int


@dataclass(frozen=True)
class Outlook:
    destinations: tuple[Destination, ...]  # The emptiest first.
    shortage: str | None = None
    ceilings: tuple[LearnedCeiling, ...] = ()  # Of the nodes that it could use, but for their slots.
    fits_nowhere: bool = False  # It has no node, for want of slots.
    decided_by: tuple[str, ...] = ()
    not_judged: tuple[str, ...] = ()
    taints: tuple[TaintInTheWay, ...] = ()

    def document(self) -> Json:
        return {
            "destinations": documents(self.destinations),
            "shortage": self.shortage,
            "decidedBy": list(self.decided_by),
            "notJudged": list(self.not_judged),
            "ceilings": documents(self.ceilings),
        }


def outlook_for(fleet: Fleet, pod: Pod) -> Outlook:
    placement = Placement(fleet, newcomers=[pod])
    placement.closed = placement.nodes.named([pod.node])
    if counted := (fleet.snapshot.pods or {}).get(pod.key):
        placement.lift(counted)
    applicant = placement.applicant(pod)
    feasible, shortage = placement.feasible(applicant), Shortages(placement).of(applicant)
    not_judged = list(beyond_the_model(pod))
    if placement.lacks_namespace_labels:
        not_judged.append(NAMESPACE_LABELS)
    if shortage and outranks_a_neighbour(placement, applicant):
        not_judged.append(PREEMPTION)
    return Outlook(
        _destinations(placement, applicant, feasible),
        shortage.text if shortage else None,
        _ceilings(placement, applicant, placement.willing(applicant) & ~feasible),
        fits_nowhere=shortage is not None and not pod.node and shortage.keeps_waiting(pod),
        decided_by=shortage.decided_by if shortage else (),
        not_judged=tuple(not_judged),
        taints=taints_in_the_way(fleet, pod) if shortage else (),
    )


def _destinations(placement: Placement, applicant: Applicant, feasible: NodeSet) -> tuple[Destination, ...]:
    free = {
        position: min((placement.slots.free(position, driver) for driver, _ in applicant.demand), default=math.inf)
        for position in positions_in(feasible)
    }
    destinations = []
    for position in sorted(free, key=lambda position: -free[position]):
        node = placement.nodes.usages[position].node
        destinations.append(
            Destination(node.name, node.zone, None if free[position] == math.inf else int(free[position]))
        )
    return tuple(destinations)


def _ceilings(placement: Placement, applicant: Applicant, full: NodeSet) -> tuple[LearnedCeiling, ...]:
    ceilings = []
    for position in positions_in(full):
        node, needed = placement.nodes.usages[position].node, placement.slots.needed(position, applicant.volumes)
        for driver, decision in node.decisions.items():
            if decision.learned is not None and needed[driver] > placement.slots.free(position, driver):
                ceilings.append(LearnedCeiling(node.name, driver, decision.learned))
    return tuple(ceilings)
