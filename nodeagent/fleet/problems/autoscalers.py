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
    Pause,
    amounts_in,
    drivers_with_slots,
    is_switched_on,
    ours_of,
    pauses_in,
    relied_on,
)
from nodeagent.fleet.model.karpenter import NodePool
from nodeagent.fleet.model.pods import JOB, Pod
from nodeagent.fleet.model.selectors import NodeSelector, selects
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import Problem, Remedy, delete_pod, kubectl
from nodeagent.fleet.problems.remedies import start_controller

KARPENTER, CLUSTER_AUTOSCALER = "Karpenter", "Cluster Autoscaler"
_MAY_EVICT = "So Karpenter may keep evicting running pods for a node that cannot hold their volumes"


def slot_request_problems(fleet: Fleet) -> Iterator[Problem]:
    if fleet.snapshot.lacks(Missing.OVERLAYS):
        return
    for driver, pause in paused_drivers(fleet.snapshot).items():
        cause = f"New pods get no request for {slot_resource(driver)}, so Karpenter overlooks their volumes"
        remedy = Remedy(pause.advice) if pause.advice else start_controller("karpenter.enabled")
        detail = f"The cause is that {pause.cause}"
        yield Problem(Kind.SLOT_REQUESTS_PAUSED, cause, remedy, driver, f"csidriver/{driver}", detail=detail)
    yield from _leftovers(fleet)


def paused_drivers(snapshot: Snapshot) -> dict[str, Pause]:
    """By CSI driver, why new pods get no slot request. Empty where the feature is switched off."""
    pauses = pauses_in(snapshot) if is_switched_on(snapshot) else {}
    outage = Pause(snapshot.slot_webhook_problem) if snapshot.slot_webhook_problem else None
    return {driver: pause for driver, own in pauses.items() if (pause := own or outage)}


def _leftovers(fleet: Fleet) -> Iterator[Problem]:
    why_unserved = functools.cache(functools.partial(_why_unserved, fleet.snapshot))
    for pod in (fleet.snapshot.pods or {}).values():
        for resource in pod.constraints.slot_resources:
            if not pod.is_terminating and (why := why_unserved(resource)):
                cause = (
                    f"The pod requests {resource}, but {why}. So Karpenter may be unable to launch a node for the pod, "
                    "or to replace the pod's node"
                )
                yield Problem(
                    Kind.SLOT_REQUEST_LEFTOVER,
                    cause,
                    _recreate(fleet, pod),
                    subject=f"pod/{pod.key}",
                    node=pod.node,
                    only_warns=bool(pod.node),
                )


def _recreate(fleet: Fleet, pod: Pod) -> Remedy:
    owner, fixed = fleet.owner_kind(pod), "A pod's requests cannot be removed"
    risk = "Recreating the pod interrupts its work" if pod.has_started else ""
    is_of_a_job = pod.owner is not None and pod.owner.kind == JOB  # A deleted pod may fail its Job.
    if owner is None or not owner.replaces or is_of_a_job:
        return Remedy(f"{fixed}, so recreate the pod", risk=risk)
    return Remedy(f"{fixed}. Delete the pod, so that its owner recreates it", (delete_pod(pod),), risk)


def _why_unserved(snapshot: Snapshot, resource: str) -> str | None:
    overlays = (snapshot.overlays or {}).values()
    if not any(resource in overlay.amounts for overlay in overlays):
        return "no NodeOverlay gives that resource"
    if dropped := next((overlay for overlay in relied_on(resource, overlays) if overlay.rejection), None):
        return f"Karpenter has dropped the NodeOverlay {dropped.name}"
    drivers = {driver for csinode in snapshot.csinodes.values() for driver in csinode.counts}
    is_advertised = any(node.allocatable.get(resource) for node in snapshot.nodes.values())
    # With no node that runs the driver, the fleet has only been scaled to zero.
    return "no node has that resource" if resource in map(slot_resource, drivers) and not is_advertised else None


def karpenter_problems(fleet: Fleet) -> Iterator[Problem]:
    snapshot, launched = fleet.snapshot, defaultdict(list)
    for usage in fleet.nodes.values():
        if pool_name := usage.node.labels.get(names.NODE_POOL_LABEL):
            launched[pool_name].append(usage)
    if launched or snapshot.node_pools:
        own_nodes = [usage for nodes in launched.values() for usage in nodes]
        yield from pods_that_no_new_node_holds(fleet, KARPENTER, own_nodes or list(fleet.nodes.values()))

    adds_requests = is_switched_on(snapshot) and not paused_drivers(snapshot)
    for name, pool in sorted((snapshot.node_pools or {}).items()):
        yield from _taint_warnings(fleet, name, pool)
        if pool.may_consolidate and any(map(_uses_limited_slots, launched[name])):
            yield from _consolidation_warnings(fleet, name, pool, launched[name], adds_requests)


def misled(subject: str, cause: str, remedy: Remedy, detail: str = "") -> Problem:
    """A warning about an autoscaler's settings."""
    return Problem(Kind.AUTOSCALER_MISLED, cause, remedy, subject=subject, detail=detail, only_warns=True)


def startup_taint_of(fleet: Fleet) -> str:
    return min(fleet.startup_taints, default=names.STARTUP_TAINT)


def lacks_startup_taint(fleet: Fleet, pool: NodePool) -> bool:
    """With no agent to say which key it lifts, any that is named after the product will do."""
    if fleet.startup_taints:
        return not pool.startup_taints & fleet.startup_taints
    return not any(key == names.STARTUP_TAINT or names.PRODUCT in key for key in pool.startup_taints)


def _taint_warnings(fleet: Fleet, name: str, pool: NodePool) -> Iterator[Problem]:
    """Only an agent lifts the taint. Until agents run, the audit's advice on installing speaks of the taint."""
    key = startup_taint_of(fleet)
    if key in pool.lasting_taints:
        cause = f"The NodePool has {key} under taints, so Karpenter launches none of its nodes for most pods"
        advice = f"Move {key} from taints to startupTaints"
    elif fleet.startup_taints and lacks_startup_taint(fleet, pool):
        cause = "Any number of pods can land on a new node of the NodePool before the node has a volume limit"
        advice = f"Add {{key: {key}, effect: NoSchedule}} to spec.template.spec.startupTaints"
    else:
        return
    risk = "Karpenter replaces the nodes of a NodePool whose template changes"
    yield misled(f"nodepool/{name}", cause, Remedy(advice, (kubectl("edit", "nodepool", name),), risk))


def _uses_limited_slots(usage: NodeUsage) -> bool:
    return any(usage.used(driver) and usage.free(driver) is not None for driver in usage.csinode.counts)


def _consolidation_warnings(
    fleet: Fleet, name: str, pool: NodePool, nodes: Sequence[NodeUsage], adds_requests: bool
) -> Iterator[Problem]:
    subject, consolidates = f"nodepool/{name}", "Karpenter consolidates the NodePool"
    if not adds_requests:
        change = '{"spec":{"disruption":{"consolidationPolicy":"WhenEmpty"}}}'
        remedy = Remedy(
            "Consolidate only empty nodes",
            (kubectl("patch", "nodepool", name, "--type=merge", "-p", change),),
            risk="Consolidating only empty nodes keeps underused nodes running",
            afterwards="To keep consolidation instead, set karpenter.enabled as in docs/tasks/tell-an-autoscaler.md",
        )
        yield misled(subject, f"{consolidates} with no regard to volume limits. {_MAY_EVICT}", remedy)
    elif unknown := [
        driver for driver in drivers_with_slots(fleet.snapshot) if _has_unknown_types(fleet, pool, driver)
    ]:
        cause = (
            f"{consolidates}, and no node, table or rule gives the limit of {unknown[0]} on some of its machine types"
        )
        remedy = Remedy("Add an override rule with a `limit` for all the NodePool's machine types")
        yield misled(subject, f"{cause}. {_MAY_EVICT}", remedy)
    elif overlooked := sorted({pod.key for usage in nodes for pod in _pods_without_request(fleet, usage)}):
        cause = f"{consolidates}, and overlooks the volumes of pods that have no slot request. {_MAY_EVICT}"
        remedy = Remedy("Recreate those pods when it suits you. Each new pod gets a slot request")
        yield misled(subject, cause, remedy, f"It has {plural(len(overlooked), 'such pod')} ({some_of(overlooked)})")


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
                cause = (
                    f"{autoscaler} assumes that a new node has no volume limit, so it keeps launching nodes that "
                    "cannot hold the pod's volumes"
                )
                detail = (
                    f"The pod needs {plural(count, 'volume')} of {driver}, and the nodes that it selects hold "
                    f"{largest:g} at most"
                )
                remedy = Remedy("Give the pod fewer volumes, or have the pod select a machine type that holds them")
                yield Problem(Kind.AUTOSCALER_MISLED, cause, remedy, driver, f"pod/{pod.key}", detail=detail)
