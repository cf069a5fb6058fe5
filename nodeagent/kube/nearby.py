"""Reads only the pods of a few nodes, with their storage. In a large cluster the whole lists take most of the time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor

from nodeagent.base.objects import Json, dig, key_of
from nodeagent.base.schema import ApiObject, Schema, typed
from nodeagent.base.timing import in_background
from nodeagent.fleet.model.pods import PodObject
from nodeagent.fleet.model.storage import ClaimObject
from nodeagent.fleet.model.volumes import VolumeObject, read_volume
from nodeagent.kube.api import CLAIMS, PERSISTENT_VOLUMES, PODS, REQUESTS_AT_ONCE, VOLUME_ATTACHMENTS, Api
from nodeagent.kube.lists import decoder_of
from nodeagent.kube.lookups import claims_in
from nodeagent.limits.volume_attachment import AttachmentObject, attachment_name

ITEMS_FOR_A_GET = 40  # Getting one object costs as much as listing so many.


class Nearby:
    """The objects that bear on one namespace and on its nodes. Each kind is read as soon as its names are known."""

    def __init__(self, api: Api, namespace: str, nodes: Set[str], product_namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._nodes = nodes
        self._pods = in_background(lambda: self._read_pods(product_namespace))
        self._claims = in_background(self._read_claims)
        self._claimed_volumes = in_background(self._read_claimed_volumes)
        self._attachments = in_background(self._read_attachments)

    def lists(self) -> dict[str, Callable[[], Mapping[str, ApiObject]]]:
        """By the path of a whole list, the function that returns the objects to take in its place."""
        return {
            PODS: self._pods,
            CLAIMS: self._claims,
            PERSISTENT_VOLUMES: self._read_volumes,
            VOLUME_ATTACHMENTS: self._attachments,
        }

    def _read_pods(self, product_namespace: str) -> dict[str, PodObject]:
        """The nodes' pods, the pods with no node, and all agents: other nodes' agents can show a rollout."""
        nodes, decode = {"", *self._nodes}, decoder_of(PodObject)
        selectors = [*(f"spec.nodeName={node}" for node in sorted(nodes)), f"metadata.namespace={product_namespace}"]
        pods = self._api.cached_selections(PODS, decode, selectors)
        if pods is None:
            every = (pod for _, pod in self._api.recent_items(PODS, decode))
            pods = [
                pod
                for pod in every
                if (pod.spec.node_name or "") in nodes or pod.metadata.namespace == product_namespace
            ]
        return {pod.metadata.key: pod for pod in pods}

    def _read_claims(self) -> dict[str, ClaimObject]:
        """All claims of the namespace, since a Deployment may have no pod, and the claims of the other pods."""
        own = {
            claim.metadata.key: claim for claim in self._api.items(claims_in(self._namespace), decoder_of(ClaimObject))
        }
        return own | self._by_key(CLAIMS, ClaimObject, _claims_of(self._pods().values()) - own.keys())

    def _read_claimed_volumes(self) -> dict[str, VolumeObject]:
        names = {claim.spec.volume_name for claim in self._claims().values() if claim.spec.volume_name}
        return self._by_key(PERSISTENT_VOLUMES, VolumeObject, names)

    def _read_volumes(self) -> dict[str, VolumeObject]:
        claimed = self._claimed_volumes()
        attached = {name for item in self._attachments().values() if (name := item.spec.source.persistent_volume_name)}
        return claimed | self._by_key(PERSISTENT_VOLUMES, VolumeObject, attached - claimed.keys())

    def _read_attachments(self) -> dict[str, AttachmentObject]:
        """The nodes' VolumeAttachments, and those of the claimed volumes. The API server can select by neither."""
        every = dict(self._api.recent_items(VOLUME_ATTACHMENTS, decoder_of(AttachmentObject)))
        volume_names = {None, *self._claimed_volumes()}  # An inline volume has no name.
        of_awaited_disks = self._names_for_awaited_disks(every.values())
        return {
            name: item
            for name, item in every.items()
            if item.spec.node_name in self._nodes
            or item.spec.source.persistent_volume_name in volume_names
            or name in of_awaited_disks
        }

    def _names_for_awaited_disks(self, attachments: Collection[AttachmentObject]) -> set[str]:
        """The names that a Pending pod's disk would have on each node, since two PersistentVolumes may name one disk.

        Kubernetes begins no attach while another node has the disk, so a disk whose attach goes well is left out.
        """
        claims, volumes = self._claims(), self._claimed_volumes()
        own_pods = (pod for pod in self._pods().values() if pod.metadata.namespace == self._namespace)
        keys = _claims_of(pod for pod in own_pods if pod.status.phase == "Pending")
        awaited = {claims[key].spec.volume_name for key in keys & claims.keys()}
        going_well = (
            item for item in attachments if item.spec.node_name in self._nodes and not item.status.attach_error
        )
        awaited -= {item.spec.source.persistent_volume_name for item in going_well}
        disks = filter(None, (read_volume.read(volume).volume for name, volume in volumes.items() if name in awaited))
        nodes = {item.spec.node_name for item in attachments}
        return {attachment_name(disk.handle, disk.driver, node) for disk in disks for node in nodes}

    def _by_key(self, path: str, schema: type[Schema], keys: Set[str]) -> dict[str, Schema]:
        """The claims or PersistentVolumes that have those keys, one by one where that is cheaper than their list."""
        if not keys:
            return {}
        if (dig(self._api.get(path, limit="1"), "metadata", "remainingItemCount") or 0) < ITEMS_FOR_A_GET * len(keys):
            return {key: item for key, item in self._api.recent_items(path, decoder_of(schema)) if key in keys}

        def find(key: str) -> Json | None:
            namespace, _, name = key.partition("/")
            return (
                self._api.find_named(claims_in(namespace), name) if path == CLAIMS else self._api.find_named(path, key)
            )

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return {key_of(item): typed(item, schema) for item in threads.map(find, keys) if item}


def _claims_of(pods: Iterable[PodObject]) -> set[str]:
    return {entry.claim for pod in pods for entry in pod.volumes() if entry.claim}
