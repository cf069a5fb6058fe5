"""The slot request of a new pod: one for each of its volumes that only one node can attach.

Karpenter has no setting for volume limits, but it does plan with extended resources. Pods that share a claim each
request a slot for it, so Karpenter may launch more nodes than they need.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from nodeagent.base import names
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.constraints import rules_out_linux
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import PodObject, owner_among
from nodeagent.fleet.model.selectors import NodeSelector, selects
from nodeagent.fleet.model.storage import Claim, ClaimObject, PodVolume, Storage, StorageClass, read_claim
from nodeagent.fleet.model.volumes import Access, PersistentVolume, access_of
from nodeagent.rules.rule import Expression

_VIRTUAL_NODE_LABELS = {names.EKS_COMPUTE_LABEL: "fargate", "type": "virtual-kubelet"}
_FARGATE_SCHEDULER = "fargate-scheduler"


class ClaimAndAccess(Record):
    claim: Claim
    access: Access  # What it asks for. Once it is bound, its volume's counts.


@reader_of(ClaimObject)
def read_claim_and_access(claim: ClaimObject) -> ClaimAndAccess:
    return ClaimAndAccess(read_claim.read(claim), access_of(claim.spec.access_modes))


class NewPodVolumes:
    """The volumes of a pod that is being admitted. For an ephemeral volume, its template stands for its claim."""

    def __init__(
        self,
        pod: PodObject,
        find_claim: Callable[[str], ClaimAndAccess | None],
        find_volume: Callable[[str], PersistentVolume | None],
        find_class: Callable[[str], StorageClass | None],
        default_class: str | None,
    ) -> None:
        self._entries = pod.volumes()
        self._asked = dict(_claims_of(pod, find_claim))
        claims = {key: asked.claim.with_default_class(default_class) for key, asked in self._asked.items()}
        self._storage = Storage(claims.get, find_volume, find_class)

    def exclusive_by_driver(self) -> Counter[str]:
        """By CSI driver, the number of volumes that only one node can attach."""
        volumes = self._storage.volumes_of(entry for entry in self._entries if not self._is_shared(entry))
        return Counter(volume.driver for volume in volumes if volume.is_counted)

    def topology(self) -> list[NodeSelector]:
        """Where the volumes can be attached, or else where they can be made."""
        return [selector for entry in self._entries for selector in self._storage.topology_of(entry, False)]

    def _is_shared(self, entry: PodVolume) -> bool:
        if (asked := self._asked.get(entry.claim)) is None:
            return False
        return (self._storage.bound_to(asked.claim) or asked).access is Access.MANY_NODES


def _claims_of(
    pod: PodObject, find_claim: Callable[[str], ClaimAndAccess | None]
) -> Iterator[tuple[str, ClaimAndAccess]]:
    for source in pod.spec.volumes:
        entry, template = source.read(pod.metadata), source.ephemeral.volume_claim_template
        if entry is None or entry.inline:
            continue
        if asked := read_claim_and_access.read(template) if template else find_claim(entry.claim):
            yield entry.claim, asked


def is_exempt(pod: PodObject) -> bool:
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
