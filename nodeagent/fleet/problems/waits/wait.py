"""A pod's wait for a volume, and the values from which it is worked out."""

from collections.abc import Sequence

from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import HeldBy, Problem, Remedy
from nodeagent.limits.volume_attachment import Attachment

SETTLE_SECONDS = 10  # For a state that a healthy move has only between two writes of a controller.
DOES_NOT_END = "It does not end by itself"


class WantedVolume(Record):
    """One volume of one pod."""

    pod: Pod
    entry: PodVolume
    volume: Volume
    access: Access

    def __str__(self) -> str:
        claim = self.entry.claim.partition("/")[2]
        return brief(f"the volume of its claim {claim}" if claim else f"its volume {self.volume.handle}")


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


def delayed(wanted: WantedVolume, step: str, held_by: HeldBy | None = None) -> Problem:
    """The wait of a pod whose volume is in a step that has not yet taken longer than usual."""
    return Problem(
        Kind.VOLUME_DELAYED,
        f"{wanted} {step}. That should end by itself within two minutes",
        Remedy("Wait"),
        wanted.volume.driver,
        held_by=held_by or HeldBy(),
        ends_by_itself=True,
        shared_cause=wanted.volume.driver,
        only_warns=True,
    )
