"""Why new pods get no slot request, and the pods that have one which nothing serves any more."""

import functools
from collections.abc import Iterator

from nodeagent.base.keys import slot_resource
from nodeagent.fleet.karpenter.overlays import relied_on
from nodeagent.fleet.karpenter.pauses import is_switched_on, pauses_in
from nodeagent.fleet.model.overlays import OVERLAYS_UNREAD
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind, Problem


def slot_request_problems(fleet: Fleet) -> Iterator[Problem]:
    if OVERLAYS_UNREAD in fleet.snapshot.unread_extras:
        return
    for driver, why in paused_drivers(fleet.snapshot).items():
        message = f"new pods get no request for {slot_resource(driver)}, so Karpenter overlooks their volumes: {why}"
        yield Problem(Kind.SLOT_REQUESTS_PAUSED, f"csidriver/{driver}", message, driver=driver)
    yield from _leftovers(fleet)


def paused_drivers(snapshot: Snapshot) -> dict[str, str]:
    """By CSI driver, why new pods get no slot request. Empty where the feature is switched off."""
    pauses = pauses_in(snapshot) if is_switched_on(snapshot) else {}
    return {driver: cause for driver, why in pauses.items() if (cause := why or snapshot.slot_webhook_problem)}


def _leftovers(fleet: Fleet) -> Iterator[Problem]:
    why_unserved = functools.cache(functools.partial(_why_unserved, fleet.snapshot))
    for pod in (fleet.snapshot.pods or {}).values():
        for resource in pod.constraints.slot_resources:
            if not pod.is_terminating and (why := why_unserved(resource)):
                message = (
                    f"it requests {resource}, but {why}. So Karpenter may be unable to launch a node for the pod, or "
                    "to replace the pod's node. A request cannot be removed: recreate the pod"
                )
                yield Problem(
                    Kind.SLOT_REQUEST_LEFTOVER, f"pod/{pod.key}", message, pod.node, only_warns=bool(pod.node)
                )


def _why_unserved(snapshot: Snapshot, resource: str) -> str | None:
    overlays = (snapshot.overlays or {}).values()
    if not any(resource in overlay.amounts for overlay in overlays):
        return "no NodeOverlay gives that"
    if dropped := next((each for each in relied_on(resource, overlays) if each.rejection), None):
        return f"Karpenter has dropped the NodeOverlay {dropped.name}"
    drivers = {driver for csinode in snapshot.csinodes.values() for driver in csinode.counts}
    is_advertised = any(node.allocatable.get(resource) for node in snapshot.nodes.values())
    # With no node that runs the driver, the fleet has only been scaled to zero.
    return "no node has that" if resource in map(slot_resource, drivers) and not is_advertised else None
