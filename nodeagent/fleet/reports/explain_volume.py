"""What `explain pvc` and `explain pv` show: where the volume is, who uses it, and who waits for it."""

from collections.abc import Sequence

from msgspec import to_builtins

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.problems.problem import Problem, by_severity
from nodeagent.fleet.problems.volumes import volume_problems
from nodeagent.limits.volume_attachment import Attachment

_ACCESS = {Access.MANY_NODES: "manyNodes", Access.ONE_NODE: "oneNode", Access.ONE_POD: "onePod"}


class Place(Record):
    """One VolumeAttachment."""

    node: str
    node_state: str  # ready, unready or gone
    state: str  # attached, attaching, failing or detaching
    attachment: str
    error: str | None


class User(Record):
    pod: str
    node: str | None
    state: str  # running, starting, terminating or waiting


class VolumeExplanation(Record):
    claim: str | None
    persistent_volume: str | None  # None while the claim has none.
    volume: Volume | None  # None also for a kind that no CSI driver serves.
    access: str | None
    needs_attach: bool
    places: Sequence[Place]
    users: Sequence[User]
    waiting: Sequence[User]
    problems: Sequence[Problem]
    finalizers: Sequence[str] | None  # The claim's, if it is being deleted.

    def document(self) -> Json:
        return {
            "claim": self.claim,
            "deleting": self.finalizers is not None,
            "finalizers": list(self.finalizers or ()),
            "persistentVolume": self.persistent_volume,
            "driver": self.volume and self.volume.driver,
            "handle": self.volume and self.volume.handle,
            "access": self.access,
            "needsAttach": self.needs_attach,
            "attachments": to_builtins(self.places),
            "users": to_builtins(self.users),
            "waiting": to_builtins(self.waiting),
        } | by_severity(self.problems)


def explain_claim(fleet: Fleet, key: str) -> VolumeExplanation:
    name = fleet.snapshot.claims[key].volume_name
    return _explained(fleet, key, name if name in fleet.snapshot.volumes else None)


def explain_persistent_volume(fleet: Fleet, name: str) -> VolumeExplanation:
    keys = (key for key, claim in fleet.snapshot.claims.items() if claim.volume_name == name)
    return _explained(fleet, min(keys, default=None), name)


def _explained(fleet: Fleet, claim: str | None, name: str | None) -> VolumeExplanation:
    source = fleet.snapshot.volumes[name] if name else None
    volume = source.volume if source else None
    attachments = fleet.attachments.of(volume) if volume else ()
    needs_attach = volume is not None and fleet.needs_attach(volume.driver)
    attached_to = {
        attachment.node for attachment in attachments if attachment.is_attached and not attachment.is_deleted
    }

    def has_it(pod: Pod) -> bool:
        is_there = pod.node in attached_to if needs_attach else source is not None and pod.node is not None
        return pod.has_started or is_there

    pods = _pods_with(fleet, claim, volume)
    subjects = {
        *(f"pod/{pod.key}" for pod in pods),
        *(f"volumeattachment/{attachment.name}" for attachment in attachments),
    }
    subjects |= {f"deployment/{pod.namespace}/{pod.deployment}" for pod in pods if pod.deployment}
    return VolumeExplanation(
        claim,
        name,
        volume,
        _ACCESS[source.access] if source else None,
        needs_attach,
        places=[_place(fleet, attachment) for attachment in attachments],
        users=[User(pod.key, pod.node, _state_of(pod)) for pod in pods if has_it(pod)],
        waiting=[User(pod.key, pod.node, "waiting") for pod in pods if not has_it(pod) and not pod.is_terminating],
        problems=[problem for problem in volume_problems(fleet) if problem.subject in subjects],
        finalizers=fleet.snapshot.deleted_claims.get(claim or ""),
    )


def _pods_with(fleet: Fleet, claim: str | None, volume: Volume | None) -> list[Pod]:
    """The pods that name the claim, or the same disk by another road."""
    pods = {pod.key: pod for pod in fleet.pods_with_claim(claim or "")}
    lingering = fleet.snapshot.lingering_pods.items()
    pods |= {key: pod for key, pod in lingering if any(entry.claim == claim for entry in pod.volumes)}
    if volume:
        pods |= {pod.key: pod for usage in fleet.nodes.values() for pod in usage.pods_with(volume)}
    return [pods[key] for key in sorted(pods)]


def _state_of(pod: Pod) -> str:
    if pod.is_terminating:
        return "terminating"
    return "starting" if pod.is_pending else "running"


def _place(fleet: Fleet, attachment: Attachment) -> Place:
    node = fleet.snapshot.nodes.get(attachment.node)
    node_state = "gone" if node is None else "unready" if node.is_unready else "ready"
    if attachment.is_deleted:
        state, error = "detaching", attachment.detach_error or None
    elif attachment.is_attached:
        state, error = "attached", None
    else:
        state, error = ("failing", attachment.error.message) if attachment.error else ("attaching", None)
    return Place(attachment.node, node_state, state, attachment.name, error)
