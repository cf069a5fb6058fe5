"""What the API server says of itself: its release, and the kinds that it serves."""

from nodeagent.base.objects import Json, dig
from nodeagent.kube.reader import ApiReader


def release_of(version: Json) -> tuple[int, int]:
    return int(version["major"]), int(version["minor"].rstrip("+"))


def emulated_release_of(version: Json) -> tuple[int, int]:
    """The release whose feature gates are on by default. With --emulated-version that is not the binary's."""
    if not version.get("emulationMinor"):
        return release_of(version)
    return int(version.get("emulationMajor") or version["major"]), int(version["emulationMinor"].rstrip("+"))


def is_served(api: ApiReader, collection: str) -> bool:
    """Whether the cluster has that kind of object. Anyone may ask, while a list gives 403 before it gives 404."""
    group_version, _, resource = collection.rpartition("/")
    return any(each["name"] == resource for each in dig(api.find(group_version), "resources") or ())


def scheduler_reads_keys(api: ApiReader) -> bool:
    """Whether the scheduler reads a Node's `attachable-volumes-*` keys, as it does up to Kubernetes 1.31."""
    return release_of(api.get("/version")) < (1, 32)
