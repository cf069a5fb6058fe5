"""How many new nodes a drain needs in each zone."""

import functools
import gc
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from nodeagent.fleet.scheduling.crowds import Rank, loss_of
from nodeagent.fleet.scheduling.drain import draining
from nodeagent.fleet.scheduling.new_nodes import Template, is_new
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.fleet.scheduling.shortage import Shortages

_Counts = tuple[int, ...]  # Of new nodes, for each of the zones in their order.


class ZoneNeed(NamedTuple):
    zone: str  # Empty where nodes have no zone.
    nodes: int
    decided_by: tuple[str, ...]  # What would leave pods waiting with one node fewer, the commonest first.


class _Trial(NamedTuple):
    loss: list[Rank]
    used: _Counts
    decided_by: Counter[str]  # The pods that each filter leaves waiting.


class Growth:
    """Each trial drains a fleet that has just so many new nodes, since even an empty one is a domain for spread."""

    def __init__(self, template: Template, drained: Collection[str], closed: Collection[str], slots_only: bool) -> None:
        self._template = template
        self._drained = drained
        self._closed = closed
        self._slots_only = slots_only
        nodes, own_zone = template.fleet.snapshot.nodes, template.like.node.zone or ""
        drained_zones = {nodes[name].zone for name in drained}
        zones = {own_zone, *(node.zone for node in nodes.values() if node.zone)}
        # A pod that may go to any zone gets a node in the first.
        self._zones = sorted(zones, key=lambda zone: (zone not in drained_zones, zone != own_zone, zone))
        self._trial = functools.cache(self._drain_with)

    def needs(self) -> list[ZoneNeed]:
        """The fewest nodes that were found to place all the pods that new nodes can help, in the order of filling."""
        counts = self._enough()
        loss = self._trial(counts).loss
        for index in range(len(counts)):
            step = 1
            while counts[index]:
                fewer = _less(counts, index, step)
                if self._trial(fewer).loss <= loss:
                    counts, step = fewer, step * 2
                elif step > 1:
                    step = 1
                else:
                    break
        return [
            ZoneNeed(zone, count, self._deciding(counts, index))
            for index, (zone, count) in enumerate(zip(self._zones, counts, strict=True))
            if count
        ]

    def _enough(self) -> _Counts:
        none, offered = (0,) * len(self._zones), len(self._drained)
        if not self._trial(none).loss:
            return none
        while True:
            plenty = (offered,) * len(self._zones)
            trial = self._trial(plenty)
            if not trial.loss or max(trial.used) < offered:
                return min(none, trial.used, plenty, key=lambda counts: self._trial(counts).loss)
            offered *= 2

    def _deciding(self, counts: _Counts, index: int) -> tuple[str, ...]:
        more_waiting = self._trial(_less(counts, index, 1)).decided_by - self._trial(counts).decided_by
        return tuple(name for name, _ in more_waiting.most_common())

    def _drain_with(self, counts: _Counts) -> _Trial:
        gc.collect()  # The commands switch the collector off, and each trial leaves a whole fleet behind.
        fleet = self._template.fleet_with(dict(zip(self._zones, counts, strict=True)))
        placement = Placement(fleet, slots_only=self._slots_only)
        with draining(placement, self._drained, self._closed) as movers:
            packing = Packing(placement, movers)
            with placement.with_added(packing.places):
                shortages = map(Shortages(placement).of_refused, packing.left)
                decided_by = Counter(name for shortage in shortages for name in shortage.decided_by)
        nodes = (placement.nodes.usages[position].node for position in set(packing.places.values()))
        used = Counter(node.zone or "" for node in nodes if is_new(node))
        return _Trial(loss_of(packing.left), tuple(used[zone] for zone in self._zones), decided_by)


def _less(counts: _Counts, index: int, nodes: int) -> _Counts:
    return (*counts[:index], max(0, counts[index] - nodes), *counts[index + 1 :])
