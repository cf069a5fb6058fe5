"""Whose Events a diagnosis needs. A cluster has very many, so they are read only where no object shows the cause."""

from collections.abc import Iterator

from nodeagent.fleet.model.events import CLAIM_KIND, POD_KIND, Subject
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.waits.mounts import awaits_only_mounts
from nodeagent.fleet.problems.waits.wait import USUAL_MOVE_SECONDS, waiting_since


def subjects_in(fleet: Fleet) -> Iterator[Subject]:
    """Of the pods that have waited long: those that await only their mounts, and the claims that have no volume."""
    long_ago = fleet.snapshot.taken_at - USUAL_MOVE_SECONDS
    attaching = _pods_with_a_pending_attach(fleet)
    for pod in fleet.pending_pods:
        if pod.key not in attaching and waiting_since(pod) <= long_ago and pod.is_yet_to_mount:
            if awaits_only_mounts(fleet, pod):
                yield Subject(POD_KIND, pod.namespace, pod.name, pod.uid)
            yield from unbound_claims_of(fleet, pod)


def unbound_claims_of(fleet: Fleet, pod: Pod) -> list[Subject]:
    claims = fleet.snapshot.claims
    keys = [entry.claim for entry in pod.volumes if entry.claim in claims and not claims[entry.claim].volume_name]
    return [Subject(CLAIM_KIND, pod.namespace, key.partition("/")[2], key) for key in keys]


def _pods_with_a_pending_attach(fleet: Fleet) -> set[str]:
    """Their VolumeAttachments show a cause. When an attacher is down, they are all the pods that wait."""
    return {
        pod.key
        for usage in fleet.nodes.values()
        for volume, attachment in usage.attachments.items()
        if not attachment.is_attached
        for pod in usage.pods_with(volume)
    }
