"""What each node has free of one resource, or of one CSI driver's slots."""

import bisect
import itertools
from collections import defaultdict

from nodeagent.fleet.scheduling.node_sets import NodeSet

MOST_CHANGED = 64


class Capacity:
    """The nodes are sorted by what they have free. The few that have changed since then are looked at one by one."""

    def __init__(self, free: list[float]) -> None:
        self.free = free
        self._levels: list[float] = []  # The amounts that nodes had free, rising.
        self._at_least: list[NodeSet] = []  # For each level the nodes that had so much or more, and then none.
        self._changed: dict[int, float] = {}  # By position, what the node had free.
        self._sort()

    def having(self, amount: float) -> NodeSet:
        """The nodes that have at least that much free."""
        if len(self._changed) > MOST_CHANGED:
            self._sort()
        nodes, free = self._at_least[bisect.bisect_left(self._levels, amount)], self.free
        for position, had in self._changed.items():
            if (had >= amount) != (free[position] >= amount):
                nodes ^= 1 << position
        return nodes

    def emptiest(self, nodes: NodeSet) -> NodeSet:
        """Those of the nodes that have about the most free."""
        levels = self._levels
        beyond = bisect.bisect_left(levels, True, key=lambda level: not self.having(level) & nodes)
        return self.having(levels[beyond - 1]) & nodes if beyond else nodes

    def take(self, position: int, amount: int) -> None:
        """A negative amount gives it back."""
        had = self._changed.setdefault(position, self.free[position])
        self.free[position] -= amount
        if self.free[position] == had:
            del self._changed[position]

    def _sort(self) -> None:
        by_level: defaultdict[float, NodeSet] = defaultdict(int)
        for position, free in enumerate(self.free):
            by_level[free] |= 1 << position
        self._levels, self._changed = sorted(by_level), {}
        falling = itertools.accumulate(map(by_level.__getitem__, reversed(self._levels)), int.__or__, initial=0)
        self._at_least = list(falling)[::-1]
