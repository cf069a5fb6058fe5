"""Places many pods on paper, and tells whether another order could end differently."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.placement import Demand, Needs, Placement


@dataclass(frozen=True, eq=False)
class Mover:
    pod: Pod
    needs: Needs
    volumes: frozenset[Volume]
    demand: Demand
    sharing_nodes: tuple[str, ...] = ()  # Where another pod has one of its volumes already.
    is_shared: bool = False  # With any other pod, also one that moves.

    @property
    def kind(self) -> tuple[Needs, Demand, frozenset[Volume] | None]:
        """What decides where the mover fits. Movers of one kind fit in the same places."""
        return self.needs, self.demand, self.volumes if self.is_shared else None


class Packer:
    """Places pods by first fit.

    Where first fit fails, pods that were placed make way, which is optimal if each has one volume.
    """

    def __init__(self, placement: Placement) -> None:
        self.places: dict[Mover, NodeUsage] = {}
        self._placement = placement
        self._on_node: defaultdict[str, list[Mover]] = defaultdict(list)
        self._homes: defaultdict[Volume, list[str]] = defaultdict(list)  # Where shared volumes have been put.
        self._first_open: Counter[tuple[Needs, Demand]] = Counter()
        self._dead_ends: set[str] = set()  # Nodes on which no way could be made, since the last time that one was.

    def pack(self, movers: Sequence[Mover]) -> None:
        left = [mover for mover in movers if not self._place(mover)]
        hopeless = set()
        for mover in left:
            if mover.kind not in hopeless and not self._make_way(mover):
                hopeless.add(mover.kind)

    def _place(self, mover: Mover) -> bool:
        usage = next((each for each in self._candidates(mover) if self._placement.fits(each, mover.volumes)), None)
        if usage:
            self._put(mover, usage)
        return usage is not None

    def _candidates(self, mover: Mover) -> Iterator[NodeUsage]:
        nodes = self._placement.eligible(mover.needs)
        if homes := {*mover.sharing_nodes, *(name for volume in mover.volumes for name in self._homes.get(volume, ()))}:
            yield from (usage for usage in nodes if usage.node.name in homes)
        key = (mover.needs, mover.demand)
        while self._first_open[key] < len(nodes):
            yield nodes[self._first_open[key]]
            self._first_open[key] += 1

    def _put(self, mover: Mover, usage: NodeUsage) -> None:
        if old := self.places.get(mover):
            self._placement.remove(old, mover.volumes)
            self._on_node[old.node.name].remove(mover)
        self.places[mover] = usage
        self._placement.add(usage, mover.volumes)
        self._on_node[usage.node.name].append(mover)
        if mover.is_shared:
            for volume in mover.volumes:
                self._homes[volume].append(usage.node.name)

    def _make_way(self, first: Mover) -> bool:
        """Looks for a chain of movers, each taking the next one's place, whose last finds a free one."""
        displaced_by: dict[Mover, Mover] = {}
        waiting, kinds_tried = deque([first]), {first.kind}
        while waiting:
            mover = waiting.popleft()
            for usage in self._placement.eligible(mover.needs):
                if usage.node.name in self._dead_ends:
                    continue
                if self._placement.fits(usage, mover.volumes):
                    self._shift(mover, usage, displaced_by)
                    return True
                others = [other for other in self._on_node[usage.node.name] if self._would_fit(mover, usage, other)]
                if others:
                    self._dead_ends.add(usage.node.name)
                for other in others:
                    if other.kind not in kinds_tried:
                        kinds_tried.add(other.kind)
                        displaced_by[other] = mover
                        waiting.append(other)
        return False

    def _would_fit(self, mover: Mover, usage: NodeUsage, in_place_of: Mover) -> bool:
        self._placement.remove(usage, in_place_of.volumes)
        fits = self._placement.fits(usage, mover.volumes)
        self._placement.add(usage, in_place_of.volumes)
        return fits

    def _shift(self, mover: Mover, usage: NodeUsage, displaced_by: dict[Mover, Mover]) -> None:
        while mover in displaced_by:
            vacated = self.places[mover]
            self._put(mover, usage)
            mover, usage = displaced_by[mover], vacated
        self._put(mover, usage)
        self._dead_ends.clear()


def may_order_matter(movers: Sequence[Mover], placement: Placement) -> bool:
    """Whether the order of the movers may change the result.

    False only where every order leaves the same number waiting. `placement` is as before any has moved.
    """
    by_kind = defaultdict(list)
    for mover in movers:
        by_kind[mover.needs, mover.demand].append(mover)
    crowds = [crowd for alike in by_kind.values() if (crowd := _Crowd(alike, placement)).nodes]
    return not all(_ends_the_same(rivals) for rivals in _rivals(crowds))


class _Crowd:
    """Movers with the same needs and demand, and the nodes that may have room for one."""

    def __init__(self, movers: Sequence[Mover], placement: Placement) -> None:
        self.demand = movers[0].demand
        self.is_shared = any(mover.is_shared for mover in movers)
        self.volumes = sum(len(mover.volumes) for mover in movers)
        spare = {
            usage.node.name: min(placement.free(usage, driver) - count for driver, count in self.demand)
            for usage in placement.eligible(movers[0].needs)
        }
        self.nodes = frozenset(name for name in spare if spare[name] >= 0 or self.is_shared)
        # Other pods must bring this many volumes before the last of those nodes is closed to one of the crowd.
        self.volumes_to_block = sum(max(0, amount + 1) for amount in spare.values())


def _rivals(crowds: Sequence[_Crowd]) -> list[list[_Crowd]]:
    """The crowds in groups, between which no node is shared."""
    groups: list[tuple[set[str], list[_Crowd]]] = []
    for crowd in crowds:
        touched = [group for group in groups if not crowd.nodes.isdisjoint(group[0])] or [(set(), [])]
        nodes, members = touched[0]
        for other_nodes, other_members in touched[1:]:
            nodes |= other_nodes
            members += other_members
        groups = [group for group in groups if crowd.nodes.isdisjoint(group[0])] + [(nodes, members)]
        nodes |= crowd.nodes
        members.append(crowd)
    return [members for _, members in groups]


def _ends_the_same(rivals: Sequence[_Crowd]) -> bool:
    are_alike = len({(crowd.demand, crowd.nodes) for crowd in rivals}) == 1
    if are_alike and not any(crowd.is_shared for crowd in rivals):
        return True
    volumes = sum(crowd.volumes for crowd in rivals)
    return all(volumes - sum(count for _, count in crowd.demand) < crowd.volumes_to_block for crowd in rivals)
