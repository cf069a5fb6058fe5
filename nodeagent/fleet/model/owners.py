"""The workload that controls an object."""

import functools

from nodeagent.base.records import Record
from nodeagent.base.schema import Fields, Metadata

STATEFUL_SET, REPLICA_SET, JOB = "StatefulSet.apps", "ReplicaSet.apps", "Job.batch"


class Owner(Record):
    kind: str  # With its API group, but for the core's.
    name: str
    uid: str

    @property
    def is_per_node(self) -> bool:
        """True for a Node, which owns its static pods, and for a DaemonSet of any API group, as in `kubectl drain`."""
        return self.kind == "Node" or self.kind.partition(".")[0] == "DaemonSet"


class OwnerReference(Fields):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class OwnedMetadata(Metadata):
    owner_references: tuple[OwnerReference, ...] = ()


@functools.lru_cache(maxsize=4096)  # So that one owner's pods share a copy.
def owner_among(references: tuple[OwnerReference, ...]) -> Owner | None:
    for reference in references:
        if reference.controller:
            group = reference.api_version.rpartition("/")[0]
            return Owner(f"{reference.kind}.{group}".rstrip("."), reference.name, reference.uid)
    return None
