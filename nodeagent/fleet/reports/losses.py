"""What `fit --each` shows: the nodes, or the zones, that the cluster could not lose."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.base.text import some_of
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.drain import NO_AUTOSCALER
from nodeagent.fleet.reports.parts import documents
from nodeagent.fleet.reports.unplaced import NotJudged, Unplaced, not_judged_of, not_saved, unplaced_of
from nodeagent.fleet.scheduling.drain import draining
from nodeagent.fleet.scheduling.packing import Packing
from nodeagent.fleet.scheduling.placement import Placement


@dataclass(frozen=True)
class Losses:
    each: str  # "node" or "zone".
    tried: int
    unplaced: Mapping[str, Unplaced]  # Of each loss that leaves any pod waiting.
    not_judged: Sequence[NotJudged]

    @property
    def cannot_lose(self) -> list[str]:
        return [name for name, unplaced in self.unplaced.items() if unplaced.with_volumes]

    @property
    def is_best_case(self) -> bool:
        """To tell for each drain whether the scheduler's order matters would take too long."""
        return len(self.cannot_lose) < self.tried

    def document(self) -> Json:
        return {
            "cannotLose": self.cannot_lose,
            "each": self.each,
            "tried": self.tried,
            "bestCase": self.is_best_case,
            "losses": [{"name": name, **unplaced.document()} for name, unplaced in self.unplaced.items()],
            "notJudged": documents(self.not_judged),
            "note": NO_AUTOSCALER,
        }


def try_each(fleet: Fleet, each: str, nodes: Collection[str]) -> Losses:
    """Drains each of the nodes alone, or all of them that are in one zone. The pods may go to any other node."""
    groups = defaultdict(list)
    for name in sorted(nodes):
        if group := name if each == "node" else fleet.snapshot.nodes[name].zone:
            groups[group].append(name)
    placement, losses = Placement(fleet), {}
    not_judged: defaultdict[str, list[str]] = defaultdict(list)
    for group in sorted(groups):
        with draining(placement, groups[group]) as movers:
            unplaced = unplaced_of(placement, Packing(placement, movers))
            for item in not_judged_of(placement, movers, unplaced):
                not_judged[item.what] += item.pods
        if unplaced.shortages:
            losses[group] = unplaced
    items = [NotJudged(what, tuple(pods)) for what, pods in sorted(not_judged.items())] + not_saved(fleet)
    if zoneless := sorted(set(nodes).difference(*groups.values())):
        items.append(NotJudged(f"the loss of {some_of(zoneless)}, for want of a zone label"))
    return Losses(each, len(groups), losses, items)
