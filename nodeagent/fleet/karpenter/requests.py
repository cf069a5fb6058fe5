"""The slot request of a new pod: one for each of its volumes that only one node can attach."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.claims import Claim, ClaimObject, StorageClass, read_claim
from nodeagent.fleet.model.constraints import rules_out_linux
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.owners import owner_among
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.selectors import Expression, NodeSelector, selects
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.volumes import Access, PersistentVolume, Volume, access_of

_VIRTUAL_NODE_LABELS = {names.EKS_COMPUTE_LABEL: "fargate", "type": "virtual-kubelet"}
_FARGATE_SCHEDULER = "fargate-scheduler"


class ClaimAndAccess(NamedTuple):
    claim: Claim
    access: Access  # What it asks for. Once it is bound, its volume's counts.


@reader_of(ClaimObject)
def read_claim_and_access(claim: ClaimObject) -> ClaimAndAccess:
    return ClaimAndAccess(read_claim.read(claim), access_of(claim.spec.access_modes))


@dataclass(frozen=True)
class VolumeCounter:
    claim: Callable[[str], ClaimAndAccess | None]  # By namespace/name.
    persistent_volume: Callable[[str], PersistentVolume | None]
    storage_class: Callable[[str], StorageClass | None]
    default_class: str | None

    def by_driver(self, pod: PodObject) -> Counter[str]:
        return Counter(volume.driver for volume in set(self._exclusive_volumes(pod)) if volume.is_counted)

    def topology_of(self, pod: PodObject) -> list[NodeSelector]:
        """Where the pod's volumes can be attached, or else where they can be made."""
        selectors: list[NodeSelector | None] = []
        for _, asked in self._claims_of(pod):
            if bound := self._bound_to(asked.claim):
                selectors += (bound.topology, bound.zones)
            elif storage_class := self._class_of(asked.claim):
                selectors.append(storage_class.topology)
        return [selector for selector in selectors if selector is not None]

    def _exclusive_volumes(self, pod: PodObject) -> Iterator[Volume]:
        yield from (entry.inline for entry in pod.volumes() if entry.inline)
        for entry, asked in self._claims_of(pod):
            volume, access = self._volume_of(entry.claim, asked)
            if volume and access is not Access.MANY_NODES:
                yield volume

    def _claims_of(self, pod: PodObject) -> Iterator[tuple[PodVolume, ClaimAndAccess]]:
        for source in pod.spec.volumes:
            entry, template = source.read(pod.metadata), source.ephemeral.volume_claim_template
            if entry is None or entry.inline:
                continue
            if asked := read_claim_and_access.read(template) if template else self.claim(entry.claim):
                yield entry, asked

    def _volume_of(self, key: str, asked: ClaimAndAccess) -> tuple[Volume | None, Access]:
        if bound := self._bound_to(asked.claim):
            return bound.volume, bound.access
        storage_class = self._class_of(asked.claim)
        return Volume(storage_class.driver, f"claim {key}") if storage_class else None, asked.access

    def _bound_to(self, claim: Claim) -> PersistentVolume | None:
        return self.persistent_volume(claim.volume_name) if claim.volume_name else None

    def _class_of(self, claim: Claim) -> StorageClass | None:
        class_name = self.default_class if claim.storage_class is None else claim.storage_class
        return self.storage_class(class_name) if class_name else None


def is_passed_over(pod: PodObject) -> bool:
    """Whether the pod gets no slot request, whatever its volumes and whatever nodes there are."""
    owner, constraints = owner_among(pod.metadata.owner_references), pod.constraints()
    opts_out = pod.metadata.labels.get(names.SLOT_REQUESTS_LABEL, "").lower() == "false"
    belongs_to_its_node = owner is not None and owner.is_per_node
    is_for_agentless_nodes = (
        constraints.is_for_windows
        or constraints.scheduler == _FARGATE_SCHEDULER
        or any(map(_rules_out_agents, constraints.selectors))
    )
    return bool(pod.spec.node_name) or opts_out or belongs_to_its_node or is_for_agentless_nodes


def _rules_out_agents(selector: NodeSelector) -> bool:
    return all(any(map(_needs_an_agentless_node, term)) for term in selector)


def _needs_an_agentless_node(expression: Expression) -> bool:
    needs_virtual_node = expression.operator == "In" and expression.values == (
        _VIRTUAL_NODE_LABELS.get(expression.key),
    )
    return needs_virtual_node or rules_out_linux(expression)


def is_bound_for_agentless_nodes(
    pod: PodObject, agentless: Collection[Node], others: Collection[Node], topology: Sequence[NodeSelector] = ()
) -> bool:
    """Whether the pod and its volumes' `topology` select only Windows or virtual nodes, by labels of any kind."""
    selectors = (*pod.constraints().selectors, *topology)

    def is_selected(node: Node) -> bool:
        return all(selects(selector, node.name, node.labels) for selector in selectors)

    if any(map(_rules_out_agents, topology)):
        return True
    return any(map(is_selected, agentless)) and not any(map(is_selected, others))


class _SecurityContext(Fields):
    windows_options: dict[str, object] | None = None


class _Secured(Fields):
    security_context: _SecurityContext = _SecurityContext()


class _SecuredSpec(_Secured):
    init_containers: tuple[_Secured, ...] = ()
    containers: tuple[_Secured, ...] = ()


class _SecuredPod(ApiObject):
    spec: _SecuredSpec = _SecuredSpec()


@reader_of(_SecuredPod)
def has_windows_options(pod: _SecuredPod) -> bool:
    """Whether the pod or one of its containers has them. That shows a Windows pod whose pool has no node yet."""
    parts = (pod.spec, *pod.spec.init_containers, *pod.spec.containers)
    return any(part.security_context.windows_options is not None for part in parts)
