"""What a pod asks of a node whichever other pods are there, and the nodes that meet those needs."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Labels, Pod
from nodeagent.fleet.model.selectors import (
    NamespaceLabels,
    NodeSelector,
    PodSelector,
    Taint,
    Term,
    Toleration,
    selector_of_labels,
    tolerates,
)
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.node_sets import NodeOrder, NodeSet, first_in
from nodeagent.rules.rule import NAME_FIELD, Expression

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
TAINTED = "tainted"

Demand = tuple[tuple[str, int], ...]  # How many volumes of each CSI driver.

_ANY = ""  # In the index, for a namespace or a label that a selector does not name.


class Needs(Record):
    """Many pods have the same."""

    selectors: tuple[NodeSelector, ...] = ()  # Its own, and those of its volumes.
    tolerations: tuple[Toleration, ...] = ()
    drivers: frozenset[str] = frozenset()
    is_windows: bool = False
    slot_resources: tuple[str, ...] = ()
    node_features: tuple[str, ...] = ()
    foreign_claim: str = ""  # It has the name of one of the pod's ephemeral volumes, so no node will do.

    def obstacle_on(self, node: Node) -> str | None:
        """What keeps the pod off a node that it selects."""
        if node.is_windows != self.is_windows:
            return "Windows" if node.is_windows else "Linux"
        if node.is_cordoned and not tolerates(self.tolerations, CORDON):
            return "cordoned"
        if node.is_unready:
            return "not ready"
        return None if all(tolerates(self.tolerations, taint) for taint in node.taints) else TAINTED


def needs_of(fleet: Fleet, pod: Pod) -> Needs:
    """What the pod asks of a node. For a pod that has a node, these are the needs of its replacement."""
    selectors = pod.constraints.selectors
    if system := pod.constraints.operating_system:
        selectors += (selector_of_labels({names.OS_LABEL: system}),)
    node = fleet.snapshot.nodes.get(pod.node or "")
    is_windows = node.is_windows if node else pod.constraints.is_for_windows
    tolerations, features, foreign_claim = pod.constraints.tolerations, pod.constraints.node_features, ""
    if not pod.volumes:
        return Needs(selectors, tolerations, is_windows=is_windows, node_features=features)

    for entry in pod.volumes:
        selectors += tuple(fleet.snapshot.storage.topology_of(entry, bool(pod.node)))
        if entry.template and fleet.snapshot.is_anothers_claim(pod, entry):
            foreign_claim = entry.claim_name
    if not pod.node and (selected := fleet.snapshot.selected_node_of(pod)):
        selectors += (((Expression(NAME_FIELD, "In", (selected,)),),),)
    drivers = frozenset(volume.driver for volume in fleet.volumes_of(pod))
    # The webhook gives a replacement the request only while the nodes have the resource.
    slot_resources = () if pod.node else pod.constraints.slot_resources
    distinct = tuple(dict.fromkeys(selectors))
    return Needs(distinct, tolerations, drivers, is_windows, slot_resources, features, foreign_claim)


def is_tied_to(fleet: Fleet, pod: Pod, node: Node) -> bool:
    """Whether no other node will do, not even a new one."""
    own_names = {NAME_FIELD: node.name, names.HOSTNAME_LABEL: node.labels.get(names.HOSTNAME_LABEL, node.name)}
    return _is_tied(fleet, pod, lambda each: set(each.values) == {own_names.get(each.key)})


def is_tied_to_any_node(fleet: Fleet, pod: Pod) -> bool:
    return _is_tied(fleet, pod, lambda each: each.key in (NAME_FIELD, names.HOSTNAME_LABEL) and len(each.values) == 1)


def _is_tied(fleet: Fleet, pod: Pod, names_the_node: Callable[[Expression], bool]) -> bool:
    def ties(term: Term) -> bool:
        return any(expression.operator == "In" and names_the_node(expression) for expression in term)

    if pod.names_its_node or pod.constraints.follows_other_pods:
        return True
    return any(all(map(ties, selector)) for selector in needs_of(fleet, pod).selectors)


class PodInfo(Record, eq=False):
    """A pod that wants a node. For a pod that has a node, it is the replacement."""

    pod: Pod
    needs: Needs
    eligible: NodeSet  # The nodes that meet its needs, however full they are.
    has_volumes: bool  # Also one that takes no slot, as a local volume.
    volumes: frozenset[Volume]  # The volumes that take a slot.
    demand: Demand
    selected_by: tuple[PodSelector, ...]  # The affinity and spread selectors, of any pod, that match it.
    shared_claims: tuple[str, ...] = ()  # Those for one node or one pod, which another pod has too.


def demand_of(volumes: Iterable[Volume]) -> Demand:
    return tuple(sorted(Counter(volume.driver for volume in volumes).items()))


def _state_of(usage: NodeUsage) -> Hashable:
    node = usage.node
    return node.taints, node.is_cordoned, node.is_unready, node.is_windows


class Eligibility:
    def __init__(self, fleet: Fleet, nodes: NodeOrder) -> None:
        self.drained: NodeSet = 0  # They have a cordon's taint, on paper.
        self._nodes = nodes
        self._by_driver: defaultdict[str, NodeSet] = defaultdict(int)
        self._may_run_any = nodes.named(usage.node.name for usage in nodes.usages if not usage.csinode.is_known)
        for position, usage in enumerate(nodes.usages):
            for driver in usage.csinode.counts:
                self._by_driver[driver] |= 1 << position
        # One node stands for all that are in its state.
        self._alike = [(nodes.usages[first_in(alike)].node, alike) for alike in nodes.grouped(_state_of).values()]
        self.of = functools.cache(self._eligible)
        self._selected_by = functools.cache(lambda selector: nodes.named(fleet.index.selected(selector)))
        self._tolerated_now = functools.cache(self._tolerated)
        self.obstacles = functools.cache(self._obstacles)
        self.advertising = functools.cache(self._advertising)
        self.declaring = functools.cache(self._declaring)

    def selected(self, selectors: Iterable[NodeSelector]) -> NodeSet:
        nodes = self._nodes.every
        for selector in selectors:
            nodes &= self._selected_by(selector)
        return nodes

    def is_running(self, driver: str) -> bool:
        return driver in self._by_driver

    def running(self, drivers: Iterable[str]) -> NodeSet:
        """The nodes that run the CSI drivers, leaving aside a driver that no node runs.

        The scheduler would also use a node that lacks the driver, and the pod would hang there.
        """
        nodes = self._nodes.every
        for driver in drivers:
            nodes &= self._by_driver.get(driver, nodes) | self._may_run_any
        return nodes

    def _advertising(self, slot_resources: tuple[str, ...]) -> NodeSet:
        if not slot_resources:
            return self._nodes.every
        nodes = (usage.node for usage in self._nodes.usages)
        return self._nodes.named(node.name for node in nodes if all(map(node.allocatable.get, slot_resources)))

    def _declaring(self, features: tuple[str, ...]) -> NodeSet:
        nodes = (usage.node for usage in self._nodes.usages)
        return self._nodes.named(node.name for node in nodes if node.features.issuperset(features))

    def supporting(self, features: tuple[str, ...]) -> NodeSet:
        """The nodes that declare the features. Where none does, the scheduler may not ask for them either."""
        return self.declaring(features) or self._nodes.every

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> NodeSet:
        """The nodes with no taint against the pod."""
        nodes = self._tolerated_now(tolerations)
        return nodes if tolerates(tolerations, CORDON) else nodes & ~self.drained

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> NodeSet:
        return sum(nodes for node, nodes in self._alike if all(tolerates(tolerations, taint) for taint in node.taints))

    def _obstacles(self, tolerations: tuple[Toleration, ...], is_windows: bool) -> dict[str | None, NodeSet]:
        """The nodes by what keeps a pod off them, which may be nothing."""
        needs = Needs(tolerations=tolerations, is_windows=is_windows)
        by_obstacle: dict[str | None, NodeSet] = {None: 0}
        for node, nodes in self._alike:
            obstacle = needs.obstacle_on(node)
            by_obstacle[obstacle] = by_obstacle.get(obstacle, 0) | nodes
        return by_obstacle

    def _eligible(self, needs: Needs) -> NodeSet:
        if needs.foreign_claim:
            return 0
        unobstructed = self.obstacles(needs.tolerations, needs.is_windows)[None]
        equipped = self.running(needs.drivers) & self.advertising(needs.slot_resources)
        return self.selected(needs.selectors) & equipped & self.supporting(needs.node_features) & unobstructed


class SelectorIndex:
    """Files each selector under its namespaces and under its rarest label."""

    def __init__(self, selectors: Iterable[PodSelector], namespaces: NamespaceLabels) -> None:
        distinct = dict.fromkeys(selectors)
        self._namespaces = namespaces
        self._keys = {expression.key for selector in distinct for expression in selector.labels}
        self._filed: defaultdict[str, dict[tuple[str, str], list[PodSelector]]] = defaultdict(dict)
        self._found: dict[tuple[str, Labels], tuple[PodSelector, ...]] = {}
        uses = Counter(expression for selector in distinct for expression in selector.labels)
        for selector in distinct:
            listing = [expression for expression in selector.labels if expression.operator == "In"]
            rarest = min(listing, key=uses.__getitem__, default=None)
            labels = {(rarest.key, value) for value in rarest.values} if rarest else {(_ANY, _ANY)}
            scope = selector.namespaces[0]
            for namespace in set(scope.names) if scope.labels is None else [_ANY]:
                for label in labels:
                    self._filed[namespace].setdefault(label, []).append(selector)

    def selecting(self, pod: Pod) -> tuple[PodSelector, ...]:
        namespace, labels = pod.namespace, pod.labels
        for label in pod.passing_labels:
            if label[0] in self._keys:
                labels += (label,)
        found = self._found.get((namespace, labels))
        if found is None:
            found = self._found[namespace, labels] = self._search(namespace, labels)
        return found

    def _search(self, namespace: str, labels: Labels) -> tuple[PodSelector, ...]:
        files = [self._filed[name] for name in (namespace, _ANY) if name in self._filed]
        candidates = (
            selector for filed in files for label in (*labels, (_ANY, _ANY)) for selector in filed.get(label, ())
        )
        by_key = dict(labels)
        return tuple([candidate for candidate in candidates if candidate.selects(namespace, by_key, self._namespaces)])
