"""The leader's metrics of the whole fleet, which no single agent can know."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client.core import Metric

from nodeagent.base.serving import Samples, gauge
from nodeagent.controller.cache import WatchedFleet
from nodeagent.controller.manager import Manager
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.reports.status import rows_of, slots_by_pool, totals_by
from nodeagent.fleet.scheduling.learned import pods_held_back
from nodeagent.fleet.scheduling.shortage import Shortage, waiting_for_slots
from nodeagent.kube.api import ApiError


def add_fleet_metrics(manager: Manager, watched: WatchedFleet) -> None:
    def collect() -> Iterator[Metric]:
        if manager.is_leader() and not manager.stale():
            with contextlib.suppress(ApiError):
                yield from fleet_metrics(Fleet(watched.snapshot()))

    manager.add_metrics(collect)


def fleet_metrics(fleet: Fleet) -> Iterator[Metric]:
    waiting = list(waiting_for_slots(fleet))
    yield from _by_zone(fleet, [shortage for _, shortage in waiting])
    yield from _held_back(fleet, [pod for pod, _ in waiting])
    yield from _by_pool(fleet)
    yield from _unattached_use(fleet)


def _by_zone(fleet: Fleet, shortages: Sequence[Shortage]) -> Iterator[Metric]:
    rows = [row for usage in fleet.nodes.values() for row in rows_of(fleet, usage)]
    usable: Samples = {(total.group or "", total.driver): total.usable for total in totals_by(fleet, rows, "zone")}
    waiting: Counter[tuple[str, ...]] = Counter((shortage.zone, shortage.driver) for shortage in shortages)
    labels = ["zone", "driver"]
    yield gauge("fleet_usable_slots", "Free slots that a new pod can get.", labels, usable)
    yield gauge(
        "fleet_pods_waiting", "Pods that find no slot.", labels, {key: waiting[key] for key in {*usable, *waiting}}
    )


def _held_back(fleet: Fleet, waiting: Sequence[Pod]) -> Iterator[Metric]:
    held: Samples = {(each.node, each.driver): pods for each, pods in pods_held_back(fleet, waiting).items()}
    yield gauge("fleet_pods_held_back", "Pods that only a learned limit keeps off the node.", ["node", "driver"], held)


def _by_pool(fleet: Fleet) -> Iterator[Metric]:
    pools, labels = slots_by_pool(fleet), ["pool", "zone", "driver"]
    limits: Samples = {key: slots.limit for key, slots in pools.items()}
    free: Samples = {key: slots.free for key, slots in pools.items()}
    spare: Samples = {key: slots.spare for key, slots in pools.items()}
    yield gauge("pool_slots", "The slots of a pool's nodes in one zone.", labels, limits)
    yield gauge(
        "pool_free_slots", "A pool's free slots in one zone, except on cordoned and unready nodes.", labels, free
    )
    yield gauge("pool_spare_slots", "The free slots that would be left if any one node's volumes moved.", labels, spare)


def _unattached_use(fleet: Fleet) -> Iterator[Metric]:
    """The gauge of the used slots of CSI drivers that need no attach.

    A Node lists only volumes that are attached, so its agent cannot count such a driver's volumes.
    """
    unattached = [driver for driver, spec in fleet.snapshot.csidrivers.items() if not spec.needs_attach]
    used: Samples = {
        (name, driver): usage.used(driver)
        for name, usage in fleet.nodes.items()
        for driver in unattached
        if usage.limit(driver).volumes is not None
    }
    yield gauge("unattached_slots_used", "Pods' volumes of a driver that needs no attach.", ["node", "driver"], used)
