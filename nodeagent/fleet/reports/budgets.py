"""The disruption budgets that would hold a drain up."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from nodeagent.base.text import plural
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.reports.parts import Item
from nodeagent.fleet.scheduling.selections import SelectorIndex


class BudgetInTheWay(Item):
    budget: str  # namespace/name
    allowed: int
    pods: tuple[str, ...]  # Those on the drained nodes that it guards.
    blocks: bool  # The drain may never end. Otherwise it only waits for replacements to be ready.
    reason: str


def budgets_in_the_way(snapshot: Snapshot, pods: Iterable[Pod], unplaced: Container[str]) -> list[BudgetInTheWay]:
    """Those that block come first."""
    names = defaultdict(list)
    for name, budget in snapshot.budgets.items():
        names[budget.pods].append(name)
    index, guarded, overlaps = SelectorIndex(names, snapshot.namespaces), defaultdict(list), Counter[str]()
    for pod in (pod for pod in pods if not (pod.is_pending or pod.is_terminating)):  # Those need no budget's leave.
        own = [name for selector in index.selecting(pod) for name in names[selector]]
        for name in own:
            overlaps[name] += len(own) - 1
            if len(own) > 1 or pod.is_ready or not snapshot.budgets[name].lets_unready_go:
                guarded[name].append(pod.key)

    found = []
    for name, keys in sorted(guarded.items()):
        allowed, waiting = snapshot.budgets[name].allowed, sum(key in unplaced for key in keys)
        if overlaps[name]:
            blocks, reason = True, "shares a pod with another budget, and the API server evicts no such pod"
        elif len(keys) <= allowed:
            continue
        elif not allowed:
            blocks, reason = True, "allows no eviction now"
        elif waiting >= allowed:
            blocks, reason = True, f"allows {plural(allowed, 'eviction')}, which pods that find no node may use up"
        else:
            blocks, reason = (
                False,
                f"allows {plural(allowed, 'eviction')} at a time, so the drain waits for replacements",
            )
        found.append(BudgetInTheWay(name, allowed, tuple(keys), blocks, reason))
    return sorted(found, key=lambda each: not each.blocks)
