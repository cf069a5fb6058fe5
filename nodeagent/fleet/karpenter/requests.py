"""The slot request of a new pod: one for each of its volumes that only one node can attach."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.schema import reader_of
from nodeagent.fleet.model.claims import Claim, ClaimObject, StorageClass, read_claim
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.owners import owner_among
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.selectors import NodeSelector, selects
from nodeagent.fleet.model.volumes import Access, PersistentVolume, Volume, access_of

_WINDOWS_BUILD_LABEL = "node.kubernetes.io/windows-build"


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

    def _exclusive_volumes(self, pod: PodObject) -> Iterator[Volume]:
        for source in pod.spec.volumes:
            entry, template = source.read(pod.metadata), source.ephemeral.volume_claim_template
            if entry and entry.inline:
                yield entry.inline
            elif entry and (asked := read_claim_and_access.read(template) if template else self.claim(entry.claim)):
                volume, access = self._volume_of(entry.claim, asked)
                if volume and access is not Access.MANY_NODES:
                    yield volume

    def _volume_of(self, key: str, asked: ClaimAndAccess) -> tuple[Volume | None, Access]:
        claim = asked.claim
        if claim.volume_name and (bound := self.persistent_volume(claim.volume_name)):
            return bound.volume, bound.access
        class_name = self.default_class if claim.storage_class is None else claim.storage_class
        storage_class = self.storage_class(class_name) if class_name else None
        return Volume(storage_class.driver, f"claim {key}") if storage_class else None, asked.access


def is_passed_over(pod: PodObject) -> bool:
    """Whether the pod gets no slot request, whatever its volumes and whatever nodes there are."""
    owner, constraints = owner_among(pod.metadata.owner_references), pod.constraints()
    opts_out = pod.metadata.labels.get(names.SLOT_REQUESTS_LABEL, "").lower() == "false"
    is_of_a_daemon_set = owner is not None and owner.kind.partition(".")[0] == "DaemonSet"
    is_for_windows = constraints.operating_system == "windows" or any(map(_rules_out_linux, constraints.selectors))
    return bool(pod.spec.node_name) or opts_out or is_of_a_daemon_set or is_for_windows


def _rules_out_linux(selector: NodeSelector) -> bool:
    on_linux = {names.OS_LABEL: "linux", _WINDOWS_BUILD_LABEL: None}
    return all(any(each.key in on_linux and not each.accepts(on_linux[each.key]) for each in term) for term in selector)


def is_bound_for_agentless_nodes(pod: PodObject, agentless: Collection[Node], others: Collection[Node]) -> bool:
    """Whether the pod selects only Windows or virtual nodes, by labels of any kind."""
    selectors = pod.constraints().selectors

    def is_selected(node: Node) -> bool:
        return all(selects(selector, node.name, node.labels) for selector in selectors)

    return any(map(is_selected, agentless)) and not any(map(is_selected, others))
