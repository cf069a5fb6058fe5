"""A pod's wait for a volume, and the values from which it is worked out."""

from collections.abc import Sequence

from nodeagent.base.names import is_dns_name
from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import REPLICA_SET, STATEFUL_SET, Pod
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import USUAL_MOVE_SECONDS, HeldBy, Problem, Remedy
from nodeagent.limits.volume_attachment import Attachment

SETTLE_SECONDS = 10  # For a state that a healthy move has only between two writes of a controller.
DOES_NOT_END = "The wait does not end by itself"
START_THE_PLUGIN = Remedy(
    "Install the CSI driver, or let its node plugin's DaemonSet select the node and tolerate its taints. If the plugin "
    "has a pod there, read its log"
)
_SCALABLE = {REPLICA_SET: "replicaset", STATEFUL_SET: "statefulset"}


class WantedVolume(Record):
    """One volume of one pod."""

    pod: Pod
    entry: PodVolume
    volume: Volume
    access: Access

    def delayed(self, step: str, held_by: HeldBy | None = None) -> Problem:
        return delayed(f"{self} {step}", self.volume.driver, held_by)

    def __str__(self) -> str:
        """Its name at the start of a sentence."""
        return brief(f"Claim {self.entry.claim_name}" if self.entry.claim else f"Volume {self.volume.handle}")


class VolumeLocation(Record):
    """A node that has a volume, with its pods that use the volume."""

    node_name: str
    node: Node | None  # None if it is gone.
    pods: Sequence[Pod]
    attachment: Attachment | None  # None for a volume that needs no attach.

    @property
    def pod(self) -> Pod | None:
        """The pod that will keep the volume longest."""
        return max(self.pods, key=_staying_power, default=None)

    @property
    def held_by(self) -> HeldBy:
        return HeldBy(self.node_name, self.pod.key if self.pod else None)

    @property
    def attachment_name(self) -> str | None:
        return self.attachment.name if self.attachment else None


def _staying_power(pod: Pod) -> tuple[bool, bool, float, str]:
    return not pod.is_terminating, pod.has_running_container, pod.grace_ends_at, pod.key


def waiting_since(pod: Pod) -> float:
    """When its wait for volumes began. The time in which it had no node is not that."""
    return pod.bound_at or pod.created


def delayed(
    step: str, driver: str | None, held_by: HeldBy | None = None, due_after: float = USUAL_MOVE_SECONDS
) -> Problem:
    """The wait of a pod whose volume is in a step that has not yet taken longer than usual."""
    return Problem(
        Kind.VOLUME_DELAYED,
        "The pod has waited long for its volume, but the present step has only just begun",
        Remedy("Wait. The step should end by itself within two minutes"),
        driver,
        detail=step,
        held_by=held_by or HeldBy(),
        ends_by_itself=True,
        due_after=due_after,
    )


def workload_of(pod: Pod) -> tuple[str, str, str] | None:
    """The kind, namespace and name of its workload, where kubectl can scale and patch that."""
    if pod.owner is None or pod.owner.kind not in _SCALABLE or not is_dns_name(pod.owner.name):
        return None
    if pod.deployment:
        return "deployment", pod.namespace, pod.deployment
    return _SCALABLE[pod.owner.kind], pod.namespace, pod.owner.name
