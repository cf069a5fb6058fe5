"""Registers the overlays and the slot requests with the manager."""

from nodeagent.controller.karpenter.objects import KarpenterObjects
from nodeagent.controller.karpenter.overlays import ListMachines, OverlayKeeper
from nodeagent.controller.karpenter.webhook import LOOK_EVERY, SlotRequests
from nodeagent.controller.manager import Manager

WORK = "for Karpenter"
LOOK_REST = 0.5
OVERLAY_REST = 2.0  # Each change has Karpenter work out all its machine types again.


def add_karpenter(manager: Manager, list_machines: ListMachines) -> None:
    def changed() -> None:
        looking.add(WORK)
        keeping.add(WORK)

    def look(_: str) -> None:
        is_ready = not manager.unready()
        looking.add(WORK, LOOK_EVERY if is_ready else 0)
        if is_ready:
            requests.look()

    def keep(_: str) -> None:
        keeping.add(WORK, LOOK_EVERY)
        if not manager.stale():
            keeper.keep()

    objects = KarpenterObjects(manager.cache, manager.namespace, changed)
    requests, keeper = SlotRequests(manager, objects), OverlayKeeper(manager.api, objects, list_machines)
    looking = manager.add_worker("Slot requests", look, LOOK_REST, on_every_replica=True)
    keeping = manager.add_worker("NodeOverlays", keep, OVERLAY_REST)
    looking.add(WORK)
    manager.add_resync(changed)
    manager.add_metrics(requests.metrics)
    manager.add_webhook("/mark-pod", requests.mark, needs_cache=True)
    manager.add_webhook("/request-slots", requests.admit, needs_cache=True)
