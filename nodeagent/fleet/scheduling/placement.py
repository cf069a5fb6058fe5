"""One model of the scheduler: which nodes would take a pod, as pods come and go on paper."""

import contextlib
import functools
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base.records import Record
from nodeagent.fleet.model.constraints import DEFAULT_SCHEDULER, RESOURCE_CLAIMS
from nodeagent.fleet.model.node_limit import NodeLimit
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.scheduling.filters import (
    Filter,
    FilterResult,
    HostPortsFilter,
    PodAffinityFilter,
    Reason,
    RequestsFilter,
    SharedClaimsFilter,
    SlotsFilter,
    SpreadFilter,
)
from nodeagent.fleet.scheduling.needs import Eligibility, PodInfo, SelectorIndex, demand_of, needs_of
from nodeagent.fleet.scheduling.node_sets import Capacity, NodeOrder, NodeSet, has, positions_in

Places = Mapping[PodInfo, int]  # The position of each one's node.
_OF_A_DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"  # Each DeviceClass serves a resource of this name.
_NO_VOLUMES: frozenset[Volume] = frozenset()

PREEMPTION = "preemption, which may evict pods of lower priority to make room"
NAMESPACE_LABELS = "the namespace selectors of pod affinity, since Namespaces were not read"


class Placement:
    def __init__(
        self, fleet: Fleet, newcomers: Iterable[Pod] = (), counts_trials: bool = False, shares_claims: bool = False
    ) -> None:
        """Starts with the fleet's pods where they are.

        `newcomers` are pods that will be asked about, and that the fleet may lack. With `counts_trials`, the
        slots of a learned limit's trial are free. With `shares_claims`, pods stay with the others that have their
        ReadWriteOnce claim, which the scheduler does not see to.
        """
        self.fleet = fleet
        self.nodes = NodeOrder(fleet)
        self.closed: NodeSet = 0  # They take no more pods.
        self.eligibility = Eligibility(fleet, self.nodes)
        self.slots = self.slots_by(lambda limit: limit.usable_with_trial if counts_trials else limit.usable)
        self.requests = RequestsFilter(fleet, self.nodes)
        self.with_pods_below = functools.cache(self._nodes_with_pods_below)

        pods = (*fleet.snapshot.every_pod(), *newcomers)
        constraints = dict.fromkeys(pod.constraints for pod in pods)
        selectors = [selector for constraint in constraints for selector in constraint.pod_selectors]
        self.lacks_namespace_labels = not fleet.snapshot.namespaces and any(
            selector.needs_namespace_labels for selector in selectors
        )
        self._selectors = SelectorIndex(selectors, fleet.snapshot.namespaces)
        self.affinity = PodAffinityFilter(self.nodes)
        self.claims = SharedClaimsFilter(_shared_claims(fleet, pods) if shares_claims else {})
        self.spread = SpreadFilter(
            self.nodes, self.eligibility, {term.pods for constraint in constraints for term in constraint.spread}
        )
        between_pods: list[Filter] = [HostPortsFilter(), self.affinity, self.spread]
        if self.claims.shared:
            between_pods.append(self.claims)
        self._filters: list[Filter] = [self.requests, *between_pods]
        if selectors or self.claims.shared or any(constraint.host_ports for constraint in constraints):
            self._count_the_fleet(between_pods)
        served = {resource for constraint in constraints for resource in constraint.device_resources}
        served.update(fleet.snapshot.device_resources.values())
        requested = {resource for constraint in constraints for resource, _ in constraint.requests}
        self._served_by_dra = {name for name in requested if name in served or name.startswith(_OF_A_DEVICE_CLASS)}

    def _count_the_fleet(self, filters: Collection[Filter]) -> None:
        for name, pods in self.fleet.pods_by_node.items():
            position = self.nodes.positions[name]
            for pod in pods:
                selected_by = self._selectors.selecting(pod)
                may_share_a_claim = self.claims.shared and pod.volumes
                if selected_by or may_share_a_claim or pod.constraints.anti_affinity or pod.constraints.host_ports:
                    for plugin in filters:
                        plugin.count(pod, selected_by, position, 1)

    def slots_by(self, slots_in: Callable[[NodeLimit], float]) -> SlotsFilter:
        """The fleet's free slots, by one reading of each node's limit."""
        slots = SlotsFilter(self.nodes, slots_in)
        for pod in self.fleet.pending_pods:
            self._count_if_nominated(slots, pod, 1)
        return slots

    @contextlib.contextmanager
    def with_slots(self, slots: SlotsFilter) -> Iterator[None]:
        usual, self.slots = self.slots, slots
        yield
        self.slots = usual

    def _count_if_nominated(self, slots: SlotsFilter, pod: Pod, change: int) -> None:
        """The scheduler keeps slots for a nominated pod. The fleet counts them only while volumes are provisioned."""
        if pod.nominated_node in self.nodes.positions and pod.key not in self.fleet.provisioning:
            slots.count(self.fleet.volumes_of(pod), self.nodes.positions[pod.nominated_node], change)

    def _nodes_with_pods_below(self, priority: int) -> NodeSet:
        by_node = self.fleet.pods_by_node
        return self.nodes.named(name for name in by_node if any(pod.priority < priority for pod in by_node[name]))

    def pod_info(self, pod: Pod) -> PodInfo:
        needs = needs_of(self.fleet, pod)
        volumes = frozenset(self.fleet.volumes_of(pod)) if pod.volumes else _NO_VOLUMES
        if pod.is_terminating:
            pod = replace(pod, is_terminating=False)
        if self._served_by_dra:
            pod = self._without_devices(pod)
        demand = demand_of(volumes) if volumes else ()
        eligible, selected_by = self.eligibility.of(needs), self._selectors.selecting(pod)
        shared = tuple([entry.claim for entry in pod.volumes if entry.claim in self.claims.shared])
        return PodInfo(pod, needs, eligible, bool(pod.volumes), volumes, demand, selected_by, shared)

    def _without_devices(self, pod: Pod) -> Pod:
        """The scheduler makes a resource claim of a request that DRA serves."""
        constraints = pod.constraints
        requests = tuple(request for request in constraints.requests if request[0] not in self._served_by_dra)
        if requests == constraints.requests:
            return pod
        unmodelled = tuple(dict.fromkeys((*constraints.unmodelled, RESOURCE_CLAIMS)))
        return replace(pod, constraints=replace(constraints, requests=requests, unmodelled=unmodelled))

    def eligible(self, pod_info: PodInfo) -> NodeSet:
        return pod_info.eligible & ~self.closed

    def wants(self, pod_info: PodInfo) -> list[tuple[Capacity, int]]:
        """How much the pod takes of each resource, and of each CSI driver's slots."""
        resources = [(self.requests.capacity(name), amount) for name, amount in pod_info.pod.constraints.requests]
        return resources + [(self.slots.capacity(driver), count) for driver, count in pod_info.demand]

    def filter_results(self, pod_info: PodInfo) -> Iterator[FilterResult]:
        """Yields the results of all the filters but the one for slots."""
        for plugin in self._filters:
            yield from plugin.filter_results(pod_info)

    def nodes_passing_filters(self, pod_info: PodInfo, but_for: Collection[Reason] = ()) -> NodeSet:
        """The nodes that would take the pod if they had slots for it."""
        nodes = self.eligible(pod_info)
        for plugin in self._filters:
            for reason, passing in plugin.filter_results(pod_info):
                if reason not in but_for:
                    nodes &= passing
        return nodes

    def feasible(self, pod_info: PodInfo) -> NodeSet:
        """The nodes that would take the pod."""
        return self.slots.passing(pod_info, self.nodes_passing_filters(pod_info))

    def assume(self, pod_info: PodInfo, position: int) -> None:
        """Counts the pod on the node, as the scheduler's cache does before a binding."""
        self._count(pod_info, position, 1)

    def forget(self, pod_info: PodInfo, position: int) -> None:
        """Undoes an `assume`."""
        self._count(pod_info, position, -1)

    def _count(self, pod_info: PodInfo, position: int, change: int) -> None:
        if pod_info.volumes:
            self.slots.count(pod_info.volumes, position, change)
        for plugin in self._filters:
            plugin.count(pod_info.pod, pod_info.selected_by, position, change)

    @contextlib.contextmanager
    def with_added(self, places: Places) -> Iterator[None]:
        for pod_info, position in places.items():
            self.assume(pod_info, position)
        yield
        for pod_info, position in places.items():
            self.forget(pod_info, position)

    def remove_pod(self, pod: Pod) -> None:
        """Takes one of the fleet's pods off its node, if it has one. A bound pod's slots stay taken."""
        self._count_on_its_node(pod, -1)

    def _count_on_its_node(self, pod: Pod, change: int) -> None:
        position = self.nodes.positions.get(self.fleet.node_of(pod) or "")
        if position is not None:
            selected_by = self._selectors.selecting(pod)
            for plugin in self._filters:
                plugin.count(pod, selected_by, position, change)
            self._count_if_nominated(self.slots, pod, change)

    @contextlib.contextmanager
    def without_pods(self, pods: Collection[Pod]) -> Iterator[None]:
        for pod in pods:
            self.remove_pod(pod)
        yield
        for pod in pods:
            self._count_on_its_node(pod, 1)


def _shared_claims(fleet: Fleet, pods: Iterable[Pod]) -> dict[str, Access]:
    """The claims for one node or one pod that several pods have. Pods of one name never exist together."""
    first_user: dict[str, str] = {}
    several = {
        entry.claim for pod in pods for entry in pod.volumes if first_user.setdefault(entry.claim, pod.key) != pod.key
    }
    return {claim: access for claim in several if (access := fleet.exclusive_access(claim))}


class Move(Record):
    """The question that `fit` asks: do the drained nodes' pods, and the pods that arrive, find room?"""

    drained: Collection[str] = ()
    closed: Collection[str] = ()  # They keep their pods, and take no more.
    arriving: Sequence[Pod] = ()


@contextlib.contextmanager
def moving(placement: Placement, move: Move) -> Iterator[list[PodInfo]]:
    """Gives all the pods that need a node. The placement must know the arriving ones."""
    with draining(placement, move.drained, move.closed) as replacements:
        yield [*replacements, *map(placement.pod_info, move.arriving)]


def _is_replaced(fleet: Fleet, pod: Pod) -> bool:
    """A dying pod has its replacement already, unless that needs its name. A pod that is not bound is not evicted."""
    return bool(pod.node) and (not pod.is_terminating or fleet.keeps_name(pod))


@contextlib.contextmanager
def draining(placement: Placement, drained: Collection[str], closed: Collection[str] = ()) -> Iterator[list[PodInfo]]:
    """Cordons the nodes, takes all their pods off at once, and gives the replacements.

    The `closed` nodes keep their pods, and take no more.
    """
    pods = (pod for name in drained for pod in placement.fleet.pods_by_node[name] if not pod.belongs_to_its_node)
    leaving = sorted(pods, key=lambda pod: pod.key)
    placement.eligibility.drained = placement.nodes.named(drained)
    placement.closed = placement.eligibility.drained | placement.nodes.named(closed)
    with placement.without_pods(leaving):
        yield [placement.pod_info(pod) for pod in leaving if _is_replaced(placement.fleet, pod)]
    placement.closed = placement.eligibility.drained = 0


def outranks_a_neighbour(placement: Placement, pod_info: PodInfo) -> bool:
    """Whether the pod may preempt, and a node that it could use has a pod of lower priority."""
    pod = pod_info.pod
    return pod.may_preempt and bool(placement.with_pods_below(pod.priority) & placement.eligible(pod_info))


def could_preempt(placement: Placement, pod_info: PodInfo, gone: Container[str] = ()) -> bool:
    """Whether such pods hold slots where the pod could go, or are all that keeps it off a node.

    `gone` has the keys of the pods that have been lifted already.
    """
    pod = pod_info.pod
    if not pod.may_preempt:
        return False
    # A node may not stay closed or tainted, so that does not rule it out here.
    selected = placement.eligibility.selected(pod_info.needs.selectors) & placement.with_pods_below(pod.priority)
    for usage in placement.nodes.usages_in(selected):
        users = (pods for driver in pod_info.needs.drivers for pods in usage.users.get(driver, {}).values())
        if any(other.priority < pod.priority for pods in users for other in pods):
            return True
    with_slots = placement.slots.passing(pod_info, selected & pod_info.eligible)
    return any(_evictions_help(placement, pod_info, position, gone) for position in positions_in(with_slots))


def _evictions_help(placement: Placement, pod_info: PodInfo, position: int, gone: Container[str]) -> bool:
    def passes() -> bool:
        return all(has(passing, position) for _, passing in placement.filter_results(pod_info))

    if passes():
        return False
    pods = placement.fleet.pods_by_node[placement.nodes.usages[position].node.name]
    with placement.without_pods([pod for pod in pods if pod.priority < pod_info.pod.priority and pod.key not in gone]):
        return passes()


def beyond_the_model(placement: Placement, pod_info: PodInfo) -> Iterator[str]:
    """What may keep the pod off a node that the model gives it."""
    pod = pod_info.pod
    yield from pod.constraints.unmodelled
    if (features := pod.constraints.node_features) and not placement.eligibility.declaring(features):
        yield f"whether it needs a node that declares {' and '.join(features)}, as none does"
    if pod.constraints.scheduler != DEFAULT_SCHEDULER:
        yield f"any filters of its own that the scheduler {pod.constraints.scheduler} has"
    if pod.names_its_node and pod.owner:
        yield "a nodeName that the owner sets, which would send the replacement to the same node"


def unknown_to_the_model(pod: Pod) -> Iterator[str]:
    """What may keep the pod off a node, or let it on."""
    return (
        f"the field {field}, which is misspelt or newer than this release" for field in pod.constraints.unknown_fields
    )
