"""Reads the claims, volumes and classes that `usage` needs."""

import functools
from collections.abc import Callable, Iterable

from nodeagent.base.objects import Json, key_of, name_of
from nodeagent.fleet.storage import VOLUME_FIELDS, Claim, Storage, read_claim
from nodeagent.kube.api import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES, Api, in_namespace


def volume_source(persistent_volume: Json) -> Json:
    """All that `usage` reads of a PersistentVolume."""
    spec = persistent_volume["spec"]
    if "csi" in spec:
        return {"spec": {"csi": {"driver": spec["csi"]["driver"], "volumeHandle": spec["csi"]["volumeHandle"]}}}
    return {"spec": {field: spec[field] for field in VOLUME_FIELDS if field in spec}}


def storage_on_demand(api: Api) -> Storage:
    """One GET an object, for a look at one node."""
    find = functools.cache(api.find_named)

    def claim(key: str) -> Claim | None:
        namespace, _, name = key.partition("/")
        return read_claim(found) if (found := find(in_namespace(namespace, "persistentvolumeclaims"), name)) else None

    return Storage(claim, functools.partial(find, PERSISTENT_VOLUMES), functools.partial(find, STORAGE_CLASSES))


def storage_listed(items: Callable[[str], Iterable[Json]], storage_classes: Iterable[Json]) -> Storage:
    """One list of each kind, for a look at the fleet."""
    claims = {key_of(claim): read_claim(claim) for claim in items(CLAIMS)}
    volumes = {name_of(volume): volume_source(volume) for volume in items(PERSISTENT_VOLUMES)}
    classes = {name_of(storage_class): storage_class for storage_class in storage_classes}
    return Storage(claims.get, volumes.get, classes.get)
