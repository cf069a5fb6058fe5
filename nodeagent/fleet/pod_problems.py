"""The pods that wait for a slot."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from nodeagent.base.text import plural
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.storage import Volume
from nodeagent.fleet.usage import Fleet, NodeUsage


def pod_problems(fleet: Fleet) -> Iterator[Problem]:
    yield from _stuck_pods(fleet)
    yield from _pods_that_fit_nowhere(fleet)


def _stuck_pods(fleet: Fleet) -> Iterator[Problem]:
    for pod in fleet.pending_pods:
        if usage := fleet.nodes.get(pod.node or ""):
            for driver in sorted({volume.driver for volume in fleet.volumes_of(pod)}):
                if (limit := usage.limit(driver)) is not None and usage.used(driver) > limit:
                    load = f"{plural(usage.used(driver), 'volume')} of {driver} and a limit of {limit}"
                    message = f"waits on {pod.node}, which has {load}. Delete the pod, so that it is placed anew"
                    yield Problem("PodStuck", f"pod/{pod.key}", message, pod.node, driver)


def _pods_that_fit_nowhere(fleet: Fleet) -> Iterator[Problem]:
    unplaced = [(pod, fleet.volumes_of(pod)) for pod in fleet.pending_pods if not pod.node]
    holding = _nodes_holding(fleet, {volume for _, volumes in unplaced for volume in volumes})

    @functools.cache  # Pending pods come in crowds that are all alike.
    def most(driver: str, selector: frozenset[tuple[str, str]]) -> tuple[int, int] | None:
        return _most_room(driver, (usage for usage in fleet.nodes.values() if selector <= usage.node.labels.items()))

    for pod, volumes in unplaced:
        for driver, needed in sorted(Counter(volume.driver for volume in volumes).items()):
            room = most(driver, frozenset(pod.node_selector.items()))
            if room is None or needed <= room[1] or _fits_by_sharing(volumes, driver, holding):
                continue
            largest, free = room
            why = f"no node has more than {free} free" if free else "every node is full"
            why = f"no node holds more than {largest}" if needed > largest else why
            message = f"fits nowhere: it needs {plural(needed, 'volume')} of {driver}, and {why}"
            yield Problem("PodFitsNowhere", f"pod/{pod.key}", message, None, driver)


def _most_room(driver: str, nodes: Iterable[NodeUsage]) -> tuple[int, int] | None:
    """The highest limit and the most free slots. None where slots are no obstacle."""
    limits, free = [], [0]
    for usage in nodes:
        if (limit := usage.limit(driver)) is not None:
            limits.append(limit)
            free.append(limit - usage.used(driver))
        elif driver in usage.csinode.counts:
            return None
    return (max(limits), max(free)) if limits else None


def _nodes_holding(fleet: Fleet, wanted: set[Volume]) -> defaultdict[Volume, list[NodeUsage]]:
    holding = defaultdict(list)
    for usage in fleet.nodes.values():
        for driver, handles in usage.users.items():
            for volume in wanted.intersection(Volume(driver, handle) for handle in handles):
                holding[volume].append(usage)
    return holding


def _fits_by_sharing(volumes: set[Volume], driver: str, holding: defaultdict[Volume, list[NodeUsage]]) -> bool:
    """A volume that a node already holds takes no second slot there."""
    handles = {volume.handle for volume in volumes if volume.driver == driver}
    return any(
        handles.issubset(usage.handles(driver))
        or len(handles.union(usage.handles(driver))) <= (usage.limit(driver) or 0)
        for handle in handles
        for usage in holding[Volume(driver, handle)]
    )
