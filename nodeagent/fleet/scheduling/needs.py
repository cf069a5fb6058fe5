"""What a pod asks of a node, whichever other pods are there."""

from collections.abc import Callable
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NodeSelector, Taint, Term, Toleration, selector_of_labels, tolerates
from nodeagent.fleet.model.usage import Fleet
from nodeagent.rules.labels import NAME_FIELD, Expression

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
TAINTED = "tainted"


class Needs(NamedTuple):
    """Many pods have the same."""

    selectors: tuple[NodeSelector, ...] = ()  # Its own, and those of its volumes.
    tolerations: tuple[Toleration, ...] = ()
    drivers: frozenset[str] = frozenset()
    is_windows: bool = False
    slot_resources: tuple[str, ...] = ()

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
    if not pod.volumes:
        return Needs(selectors, pod.constraints.tolerations, is_windows=is_windows)

    for entry in pod.volumes:
        selectors += tuple(fleet.snapshot.storage.topology_of(entry, bool(pod.node)))
    if not pod.node and (selected := fleet.snapshot.selected_node_of(pod)):
        selectors += (((Expression(NAME_FIELD, "In", (selected,)),),),)
    drivers = frozenset(volume.driver for volume in fleet.volumes_of(pod))
    # The webhook gives a replacement the request only while the nodes have the resource.
    slot_resources = () if pod.node else pod.constraints.slot_resources
    return Needs(tuple(dict.fromkeys(selectors)), pod.constraints.tolerations, drivers, is_windows, slot_resources)


def is_tied_to(fleet: Fleet, pod: Pod, node: Node) -> bool:
    """Whether no other node will do, not even a new one."""
    own_names = {NAME_FIELD: node.name, names.HOSTNAME_LABEL: node.labels.get(names.HOSTNAME_LABEL, node.name)}
    return _is_tied(fleet, pod, lambda each: set(each.values) == {own_names.get(each.key)})


def is_tied_to_any_node(fleet: Fleet, pod: Pod) -> bool:
    return _is_tied(fleet, pod, lambda each: each.key in (NAME_FIELD, names.HOSTNAME_LABEL) and len(each.values) == 1)


def _is_tied(fleet: Fleet, pod: Pod, names_the_node: Callable[[Expression], bool]) -> bool:
    def ties(term: Term) -> bool:
        return any(each.operator == "In" and names_the_node(each) for each in term)

    if pod.names_its_node or pod.constraints.follows_other_pods:
        return True
    return any(all(map(ties, selector)) for selector in needs_of(fleet, pod).selectors)
