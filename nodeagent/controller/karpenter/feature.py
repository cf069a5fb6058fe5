"""Registers the overlays with the manager, and the webhooks that give a new pod its slot requests.

Another mutating webhook that saw the request might treat the pod differently, so the request is added after them all.
The API server calls the webhooks in order, and then reinvokes each that asks for it if the pod has changed since.
So `admit` waits in the first round, `mark` then changes the pod, and `admit` has the last turn of the second round.

A request can never be taken off a pod, while a pod without one is only planned as before. So any doubt means none.
One risk is read in the kubelet's source, and has not been reproduced: a kubelet that takes its machine to be new sets
all extended resources to 0, and could fail the pods with a request before the agent has put the resource back.
"""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import Metric

from nodeagent.base import names
from nodeagent.base.names import is_slot_resource, slot_resource
from nodeagent.base.objects import Json, annotations_of, dig
from nodeagent.base.records import T
from nodeagent.base.schema import typed
from nodeagent.base.serving import by_label, gauge
from nodeagent.base.text import printable
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.cache import View
from nodeagent.controller.karpenter.overlays import (
    DRY_RUN_DENIAL,
    KarpenterObjects,
    ListMachines,
    OverlayKeeper,
    why_stale,
)
from nodeagent.controller.manager import Manager
from nodeagent.fleet.karpenter.overlays import Pause, pauses_in
from nodeagent.fleet.karpenter.requests import (
    ClaimAndAccess,
    NewPodVolumes,
    has_windows_options,
    is_bound_for_agentless_nodes,
    is_exempt,
    read_claim_and_access,
)
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import default_class_among, read_class
from nodeagent.fleet.model.volumes import read_volume
from nodeagent.kube.api import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from nodeagent.kube.lookups import claims_in

log = logging.getLogger(__name__)

RECONCILE_EVERY = 10.0
MARK = f"{names.SLOT_REQUESTS_LABEL}-due"  # An annotation that a pod has only while it is being admitted.
FindNamed = Callable[[str, str], Json | None]  # Takes a collection's path and a name.

WORK = "for Karpenter"
REQUESTS_REST = 0.5
OVERLAY_REST = 2.0  # Each change has Karpenter work out all its machine types again.


class _NotInCacheError(Exception):
    pass


def _give_up(_collection: str, _name: str) -> None:
    raise _NotInCacheError


class SlotRequests:
    def __init__(self, manager: Manager, objects: KarpenterObjects) -> None:
        self._api = manager.api
        self._objects = objects
        self._claims = manager.cache.view(CLAIMS, read_claim_and_access)
        self._volumes = manager.cache.view(PERSISTENT_VOLUMES, read_volume)
        self._classes = manager.cache.view(STORAGE_CLASSES, read_class)
        self._pauses: Mapping[str, Pause | None] = {}  # By CSI driver, why its requests are paused, if they are.
        self._reconciled_at = 0.0
        self._agentless_nodes: list[Node] = []
        self._other_nodes: list[Node] = []

    def reconcile(self) -> None:
        """Works out which CSI drivers' requests are safe to add, until the next reconcile."""
        snapshot = self._objects.snapshot(time.time() + RECONCILE_EVERY)
        to_be_launched = [Node("", pool.labels) for pool in self._objects.windows_pools.copy().values()]
        self._agentless_nodes = [node for node in (*snapshot.nodes.values(), *to_be_launched) if not node.expects_agent]
        self._other_nodes = [node for node in snapshot.nodes.values() if node.expects_agent]
        old, self._pauses = self._pauses, pauses_in(snapshot)
        self._reconciled_at = time.monotonic()
        for driver, why in self._pauses.items():
            if driver not in old or why != old[driver]:
                log.info("Slot requests for %s are %s", driver, printable(f"paused: {why}") if why else "on")

    def metrics(self) -> Iterator[Metric]:
        is_paused = {driver: not self._may_request(driver) for driver in self._pauses}
        yield gauge("slot_requests_paused", "1 while new pods get no slot request.", ["driver"], by_label(is_paused))

    async def mark(self, request: Request) -> Response:
        item = request.object or {}
        if not await self._missing_amounts(item):
            return Response()
        return Response(patch=[_set_annotations(annotations_of(item) | {MARK: ""})])

    async def admit(self, request: Request) -> Response:
        if request.kind["kind"] == "NodeOverlay":  # The leader's dry run, to learn that requests get this far.
            return Response(denial=DRY_RUN_DENIAL)
        item = request.object or {}
        if MARK not in annotations_of(item):
            return Response(patch=list(_set_resources(item, {})))
        unmarked = {key: text for key, text in annotations_of(item).items() if key != MARK}
        return Response(patch=[_set_annotations(unmarked), *_set_resources(item, await self._missing_amounts(item))])

    async def _missing_amounts(self, item: Json) -> dict[str, str]:
        """By slot resource, what the pod should request and does not."""
        pod = typed(item, PodObject)
        if not any(map(self._may_request, self._pauses)) or is_exempt(pod) or has_windows_options(item):
            return {}
        try:
            volumes = self._volumes_of(pod, _give_up)
        except _NotInCacheError:  # A StatefulSet makes a pod within milliseconds of its claims.
            volumes = await asyncio.to_thread(self._volumes_of, pod, self._api.find_named)

        # After a restore from a backup it has the request, perhaps behind an injected sidecar.
        amounts = {slot_resource(driver): str(count) for driver, count in volumes.items() if self._may_request(driver)}
        return {name: amount for name, amount in amounts.items() if name not in pod.constraints().slot_resources}

    def _volumes_of(self, pod: PodObject, find_named: FindNamed) -> Mapping[str, int]:
        """By CSI driver, how many volumes the pod has. Empty where no node with an agent would take the pod."""
        volumes = self._look_up_volumes(pod, functools.cache(find_named))
        if is_bound_for_agentless_nodes(pod, self._agentless_nodes, self._other_nodes, volumes.topology()):
            return {}
        return volumes.exclusive_by_driver()

    def _may_request(self, driver: str) -> bool:
        is_current = time.monotonic() - self._reconciled_at < 2 * RECONCILE_EVERY and not why_stale(
            [self._objects.overlays]
        )
        return is_current and driver in self._pauses and not self._pauses[driver]

    def _look_up_volumes(self, pod: PodObject, find_named: FindNamed) -> NewPodVolumes:
        """The pod's volumes from the cache. `find_named` is called for the objects that the cache lacks."""

        def find(view: View[T], key: str, collection: str, read: Callable[[Json], T]) -> T | None:
            if (cached := view.get(key)) is not None:
                return cached
            item = find_named(collection, key.rpartition("/")[2])
            return read(item) if item else None

        def claim(key: str) -> ClaimAndAccess | None:
            return find(self._claims, key, claims_in(key.partition("/")[0]), read_claim_and_access)

        return NewPodVolumes(
            pod,
            claim,
            lambda name: find(self._volumes, name, PERSISTENT_VOLUMES, read_volume),
            lambda name: find(self._classes, name, STORAGE_CLASSES, read_class),
            default_class_among(self._classes.copy()),
        )


def _set_annotations(annotations: Mapping[str, str]) -> Json:
    return {"op": "add", "path": "/metadata/annotations", "value": annotations}


def _set_resources(pod: Json, added: Mapping[str, str]) -> Iterator[Json]:
    """The patch that gives the first container the `added` requests, and every slot request its limit.

    An extended resource needs a limit that equals its request, and has no part in the QoS class. A pod that came with
    a request, as from a backup, may have lost that limit to another webhook.
    """
    for index, container in enumerate(dig(pod, "spec", "containers") or ()):
        resources = container.get("resources") or {}
        requests, limits = resources.get("requests") or {}, resources.get("limits") or {}
        amounts = {name: amount for name, amount in requests.items() if is_slot_resource(name) and name not in limits}
        if index == 0:
            amounts |= added
        if amounts:
            sides = {"requests": requests | amounts, "limits": limits | amounts}
            yield {"op": "add", "path": f"/spec/containers/{index}/resources", "value": resources | sides}


def add_karpenter(manager: Manager, list_machines: ListMachines) -> None:
    def changed() -> None:
        requests_worker.add(WORK)
        overlays_worker.add(WORK)

    def reconcile_requests(_: str) -> None:
        is_ready = not manager.unready()
        requests_worker.add(WORK, RECONCILE_EVERY if is_ready else 0)
        if is_ready:
            requests.reconcile()

    def reconcile_overlays(_: str) -> None:
        overlays_worker.add(WORK, RECONCILE_EVERY)
        if not manager.stale():
            keeper.reconcile()

    objects = KarpenterObjects(manager.cache, manager.namespace, changed)
    requests, keeper = SlotRequests(manager, objects), OverlayKeeper(manager.api, objects, list_machines)
    requests_worker = manager.add_worker("Slot requests", reconcile_requests, REQUESTS_REST, on_every_replica=True)
    overlays_worker = manager.add_worker("NodeOverlays", reconcile_overlays, OVERLAY_REST)
    requests_worker.add(WORK)
    manager.add_resync(changed)
    manager.add_metrics(requests.metrics)
    manager.add_webhook("/mark-pod", requests.mark, needs_cache=True)
    manager.add_webhook("/request-slots", requests.admit, needs_cache=True)
