"""Where an autoscaler takes a new node to have no limit, and why pods get no slot request."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.gaps import Missing
from nodeagent.base.names import SLOT_RESOURCE_AMOUNT, slot_resource
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.karpenter.amounts import ANY_OTHER_TYPE
from nodeagent.fleet.karpenter.overlays import (
    amounts_in,
    drivers_with_slots,
    is_switched_on,
    ours_of,
    pauses_in,
    relied_on,
)
from nodeagent.fleet.model.karpenter import NodePool
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NodeSelector, selects
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy

KARPENTER, CLUSTER_AUTOSCALER = "Karpenter", "Cluster Autoscaler"
_CauseAndAdvice = tuple[str, str]
_ONTO_TOO_FEW = "so it may evict running pods onto a node that cannot hold their volumes, again and again"


def slot_request_problems(fleet: Fleet) -> Iterator[Problem]:
    if fleet.snapshot.lacks(Missing.OVERLAYS):
        return
    for driver, why in paused_drivers(fleet.snapshot).items():
        message = f"new pods get no request for {slot_resource(driver)}, so Karpenter overlooks their volumes: {why}"
        yield Problem(Kind.SLOT_REQUESTS_PAUSED, message, driver=driver, subject=f"csidriver/{driver}")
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
                    "to replace the pod's node"
                )
                remedy, subject = Remedy("A request cannot be removed: recreate the pod"), f"pod/{pod.key}"
                yield Problem(
                    Kind.SLOT_REQUEST_LEFTOVER,
                    message,
                    remedy,
                    subject=subject,
                    node=pod.node,
                    only_warns=bool(pod.node),
                )


def _why_unserved(snapshot: Snapshot, resource: str) -> str | None:
    overlays = (snapshot.overlays or {}).values()
    if not any(resource in overlay.amounts for overlay in overlays):
        return "no NodeOverlay gives that"
    if dropped := next((overlay for overlay in relied_on(resource, overlays) if overlay.rejection), None):
        return f"Karpenter has dropped the NodeOverlay {dropped.name}"
    drivers = {driver for csinode in snapshot.csinodes.values() for driver in csinode.counts}
    is_advertised = any(node.allocatable.get(resource) for node in snapshot.nodes.values())
    # With no node that runs the driver, the fleet has only been scaled to zero.
    return "no node has that" if resource in map(slot_resource, drivers) and not is_advertised else None


def karpenter_problems(fleet: Fleet, allows_agents: bool = True) -> Iterator[Problem]:
    snapshot, launched = fleet.snapshot, defaultdict(list)
    for usage in fleet.nodes.values():
        if pool_name := usage.node.labels.get(names.NODE_POOL_LABEL):
            launched[pool_name].append(usage)
    if launched or snapshot.node_pools:
        own_nodes = [usage for nodes in launched.values() for usage in nodes]
        yield from pods_that_no_new_node_holds(fleet, KARPENTER, own_nodes or list(fleet.nodes.values()))

    adds_requests = is_switched_on(snapshot) and not paused_drivers(snapshot)
    for name, pool in sorted((snapshot.node_pools or {}).items()):
        for warning in (
            _taint_warning(fleet, pool) if allows_agents else None,
            _consolidation_warning(fleet, pool, launched[name], adds_requests),
        ):
            if warning:
                cause, advice = warning
                yield Problem(
                    Kind.AUTOSCALER_MISLED, cause, Remedy(advice), subject=f"nodepool/{name}", only_warns=True
                )


def startup_taint_of(fleet: Fleet) -> str:
    return min(fleet.startup_taints, default=names.STARTUP_TAINT)


def lacks_startup_taint(fleet: Fleet, pool: NodePool) -> bool:
    """With no agent to say which key it lifts, any that is named after the product will do."""
    if fleet.startup_taints:
        return not pool.startup_taints & fleet.startup_taints
    return not any(key == names.STARTUP_TAINT or names.PRODUCT in key for key in pool.startup_taints)


def _taint_warning(fleet: Fleet, pool: NodePool) -> _CauseAndAdvice | None:
    key = startup_taint_of(fleet)
    if key in pool.lasting_taints:
        return (
            f"it has {key} under taints, so Karpenter launches no node of it for most pods",
            "Move that to startupTaints",
        )
    if not lacks_startup_taint(fleet, pool):
        return None
    return (
        "any number of pods can land on its new nodes before they have a limit",
        f"Once the agents run, add {key} to its startupTaints",
    )


def _consolidation_warning(
    fleet: Fleet, pool: NodePool, nodes: Sequence[NodeUsage], adds_requests: bool
) -> _CauseAndAdvice | None:
    if not pool.may_consolidate:
        return None
    if not adds_requests:
        return (
            f"Karpenter consolidates it with no regard to slots, {_ONTO_TOO_FEW}",
            "Set its consolidationPolicy to WhenEmpty, or see docs/karpenter.md for karpenter.enabled",
        )
    if driver := next(
        (driver for driver in drivers_with_slots(fleet.snapshot) if _has_unknown_types(fleet, pool, driver)), None
    ):
        return (
            f"Karpenter consolidates it, and takes a machine type that no node, table or rule knows to hold any number "
            f"of volumes of {driver}, {_ONTO_TOO_FEW}",
            "Write a rule that covers all its types",
        )
    overlooked = sorted({pod.key for usage in nodes for pod in _pods_without_request(fleet, usage)})
    if not overlooked:
        return None
    return (
        f"Karpenter consolidates it, and overlooks the volumes of {plural(len(overlooked), 'pod')} with no slot "
        f"request ({some_of(overlooked)}), {_ONTO_TOO_FEW}",
        "A pod gets the request when it is made anew",
    )


def _has_unknown_types(fleet: Fleet, pool: NodePool, driver: str) -> bool:
    """Whether the pool may launch a type whose limit is not known. Where a table knows the cloud, that is rare."""
    resource = slot_resource(driver)
    amounts = amounts_in(resource, ours_of(resource, (fleet.snapshot.overlays or {}).values()))
    known = {name for name, amount in amounts.items() if amount < SLOT_RESOURCE_AMOUNT}
    if not known or ANY_OTHER_TYPE in known or (pool.machine_types and pool.machine_types <= known):
        return False
    return not any(usage.machine_for(driver) for usage in fleet.nodes.values())


def _pods_without_request(fleet: Fleet, usage: NodeUsage) -> Iterator[Pod]:
    for pod in fleet.pods_by_node[usage.node.name]:
        bound = filter(None, map(fleet.snapshot.storage.bound_volume_of, pod.volumes))
        drivers = {volume.driver for volume, access in bound if access is not Access.MANY_NODES}
        wanted = {slot_resource(driver) for driver in drivers if usage.limit(driver).published is not None}
        if not wanted.issubset(pod.constraints.slot_resources) and not pod.belongs_to_its_node:
            yield pod


def pods_that_no_new_node_holds(fleet: Fleet, autoscaler: str, launched: Collection[NodeUsage]) -> Iterator[Problem]:
    """The waiting pods with more volumes than any of the `launched` nodes holds, of those that they select."""

    @functools.cache
    def largest_limit(driver: str, selectors: tuple[NodeSelector, ...]) -> float | None:
        running = (usage for usage in launched if driver in usage.csinode.counts)
        own = (
            usage
            for usage in running
            if all(selects(selector, usage.node.name, usage.node.labels) for selector in selectors)
        )
        return max((usage.limit(driver).usable for usage in own), default=None)

    for pod in fleet.waiting_pods:
        for driver, count in Counter(volume.driver for volume in fleet.volumes_of(pod)).items():
            largest = largest_limit(driver, pod.constraints.selectors)
            if largest is not None and count > largest and slot_resource(driver) not in pod.constraints.slot_resources:
                message = (
                    f"it needs {plural(count, 'volume')} of {driver}, and none of {autoscaler}'s nodes "
                    f"that it selects holds more than {largest:g}. {autoscaler} takes a new node to have no limit, so "
                    "it goes on launching nodes that are of no use"
                )
                remedy = Remedy("Give the pod fewer volumes, or have it select a machine type that holds them")
                yield Problem(Kind.AUTOSCALER_MISLED, message, remedy, driver, f"pod/{pod.key}")
