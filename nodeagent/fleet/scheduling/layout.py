"""The places that one attempt has given to pods so far."""

from collections import defaultdict

from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.node_sets import NodeSet
from nodeagent.fleet.scheduling.placement import Placement


class Layout:
    """It keeps the placement in step."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.places: dict[Applicant, int] = {}
        self.on_node: defaultdict[int, list[Applicant]] = defaultdict(list)
        self.used: NodeSet = 0  # The nodes that have had a pod.

    def put(self, mover: Applicant, position: int) -> None:
        self.placement.add(mover, position)
        self.places[mover] = position
        self.on_node[position].append(mover)
        self.used |= 1 << position

    def take_off(self, mover: Applicant) -> int:
        position = self.places.pop(mover)
        self.placement.remove(mover, position)
        self.on_node[position].remove(mover)
        return position
