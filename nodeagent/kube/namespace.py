"""One namespace's pods and claims, also for a tenant who may read nothing else."""

from dataclasses import dataclass

from nodeagent.base.objects import Json, annotations_of, key_of
from nodeagent.base.schema import Reader, Schema, without_misfits
from nodeagent.base.values import T
from nodeagent.fleet.model.claims import Claim, StorageClass, default_class_among, read_claim, read_class
from nodeagent.fleet.model.pods import PodObject, is_live
from nodeagent.fleet.model.storage import Storage
from nodeagent.fleet.model.volumes import PersistentVolume, Volume, read_volume
from nodeagent.kube.api import PERSISTENT_VOLUMES, STORAGE_CLASSES, Api, in_namespace, noting_forbidden
from nodeagent.kube.long_list import decoder_of

PROVISIONER = "volume.kubernetes.io/storage-provisioner"


@dataclass(frozen=True)
class NamespaceContents:
    pods: list[Json]  # The live ones.
    claims: list[Json]
    storage: Storage
    default_class: str | None
    knows_volumes: bool  # If not, a claim's driver is known only where it was provisioned.


def read_namespace(api: Api, name: str) -> NamespaceContents:
    pods = list(filter(is_live, without_misfits(api.items(in_namespace(name, "pods")), PodObject)))
    claims = list(without_misfits(api.items(in_namespace(name, "persistentvolumeclaims")), read_claim.schema))
    volumes: dict[str, PersistentVolume] = {}
    classes: dict[str, StorageClass] = {}
    by_key: dict[str, Claim] = {}
    for item in claims:
        claim = by_key[key_of(item)] = read_claim(item)
        if driver := annotations_of(item).get(PROVISIONER):
            volumes[claim.volume_name] = PersistentVolume(Volume(driver, claim.volume_name), False, None, name)
            classes[claim.storage_class or ""] = StorageClass(driver, False, "")
    unread: dict[str, str] = {}
    with noting_forbidden("volumes", unread):
        volumes = _listed(api, PERSISTENT_VOLUMES, read_volume)
    with noting_forbidden("classes", unread):
        classes = _listed(api, STORAGE_CLASSES, read_class)
    storage = Storage(by_key.get, volumes.get, classes.get)
    return NamespaceContents(pods, claims, storage, default_class_among(classes), knows_volumes=not unread)


def _listed(api: Api, path: str, reader: Reader[Schema, T]) -> dict[str, T]:
    return {key: reader.read(item) for key, item in api.recent_items(path, decoder_of(reader.schema))}
