"""The snapshot as it would be once the manifests' storage exists and their old pods are gone."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject
from nodeagent.fleet.manifests.changes import Change
from nodeagent.fleet.manifests.files import Manifest, objects_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import NAMESPACE_NAME_LABEL
from nodeagent.fleet.model.snapshot import CLAIM_KIND, Snapshot
from nodeagent.fleet.model.storage import (
    ClaimObject,
    ClassObject,
    default_class_among,
    read_claim,
    read_class,
    read_wanted_access,
)
from nodeagent.fleet.model.volumes import VolumeObject, read_volume

_NEWEST = "~"  # It sorts after any time.


class Applied(Record):
    snapshot: Snapshot
    changes: Sequence[Change]
    declared_claims: Mapping[str, ClaimObject]  # Those that stand among the manifests.
    new_claims: Mapping[str, ClaimObject]  # Declared, or made for a pod.


def applied_to(snapshot: Snapshot, manifests: Sequence[Manifest], changes: Sequence[Change]) -> Applied:
    leaving = {pod.key: pod for change in changes for pod in change.leaving}
    snapshot = _with_cluster_objects(_without_pods(snapshot, leaving), manifests)
    declared = objects_of(manifests, CLAIM_KIND, ClaimObject)
    wanted = {key: claim for change in changes for key, claim in change.claims.items()} | declared
    ephemeral = {entry.claim for pod in leaving.values() for entry in pod.volumes if entry.template}
    new = {key: claim for key, claim in wanted.items() if key not in snapshot.claims or key in ephemeral}

    default_class = default_class_among(snapshot.classes)
    claims = {key: read_claim.read(claim).with_default_class(default_class) for key, claim in new.items()}
    access = {key: own for key, claim in new.items() if (own := read_wanted_access.read(claim))}
    snapshot = replace(
        snapshot,
        claims={**snapshot.claims, **claims},
        wanted_access={**snapshot.wanted_access, **access},
        claim_owners={key: owner for key, owner in snapshot.claim_owners.items() if key not in new},
        selected_nodes={key: node for key, node in snapshot.selected_nodes.items() if key not in new},
    )
    return Applied(snapshot, changes, declared, new)


def _without_pods(snapshot: Snapshot, leaving: Mapping[str, Pod]) -> Snapshot:
    """Their volumes are detached too."""
    if not leaving:
        return snapshot
    claims = ((pod.node, snapshot.claims.get(entry.claim)) for pod in leaving.values() for entry in pod.volumes)
    detached = {(node, claim.volume_name) for node, claim in claims if claim}
    attachments = snapshot.attachments.items()
    return replace(
        snapshot,
        pods={key: pod for key, pod in (snapshot.pods or {}).items() if key not in leaving},
        other_pods={key: pod for key, pod in snapshot.other_pods.items() if key not in leaving},
        attachments={name: each for name, each in attachments if (each.node, each.persistent_volume) not in detached},
    )


def _with_cluster_objects(snapshot: Snapshot, manifests: Sequence[Manifest]) -> Snapshot:
    classes, volumes, namespaces = dict(snapshot.classes), dict(snapshot.volumes), dict(snapshot.namespaces)
    for name, item in objects_of(manifests, "StorageClass.storage.k8s.io", ClassObject).items():
        classes[name] = replace(read_class.read(item), created=classes[name].created if name in classes else _NEWEST)
    for name, volume in objects_of(manifests, "PersistentVolume", VolumeObject).items():
        volumes.setdefault(name, read_volume.read(volume))
    for name, namespace in objects_of(manifests, "Namespace", ApiObject).items() if namespaces else ():
        namespaces[name] = {**namespaces.get(name, {}), **namespace.metadata.labels, NAMESPACE_NAME_LABEL: name}
    return replace(snapshot, classes=classes, volumes=volumes, namespaces=namespaces)
