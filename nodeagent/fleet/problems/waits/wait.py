"""A pod's wait for a volume, and the values from which it is worked out."""

import sys
from collections.abc import Hashable, Sequence

from nodeagent.base.records import Record
from nodeagent.base.text import brief
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import PodVolume
from nodeagent.fleet.model.volumes import Access, Volume
from nodeagent.fleet.problems.kinds import Blockage, HeldBy, Kind, Problem
from nodeagent.limits.volume_attachment import Attachment

USUAL_MOVE_SECONDS = 120  # Until then only its age tells a fault from a step of a healthy move.
SETTLE_SECONDS = 10  # For a state that a healthy move has only between two writes of a controller.
DOES_NOT_END = "It does not end by itself"


class Wait(Record):
    kind: Kind
    cause: str  # With whether it ends by itself, and about when.
    advice: str  # Its cost comes first.
    driver: str | None = None
    blockage: Blockage = Blockage()
    shared_cause: Hashable = None  # The same for all the pods that one remedy frees.
    attachment: str | None = None  # The name of the VolumeAttachment that is in the way.
    only_warns: bool = False
    patience: int = USUAL_MOVE_SECONDS  # It is reported once the pod has waited so many seconds.

    def as_problem(self, subject: str, node: str | None) -> Problem:
        message = sys.intern(f"{self.cause}. {self.advice}" if self.advice else self.cause)  # Thousands may share it.
        return Problem(
            self.kind,
            subject,
            message,
            node,
            self.driver,
            only_warns=self.only_warns,
            blockage=self.blockage,
            shared_cause=self.shared_cause,
        )


class Wanted(Record):
    """One volume of one pod."""

    pod: Pod
    entry: PodVolume
    volume: Volume
    access: Access

    def __str__(self) -> str:
        claim = self.entry.claim.partition("/")[2]
        return brief(f"the volume of its claim {claim}" if claim else f"its volume {self.volume.handle}")


class Holder(Record):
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


def delayed(wanted: Wanted, step: str, held_by: HeldBy | None = None) -> Wait:
    """The wait of a pod whose volume is in a step that has not yet taken longer than usual."""
    return Wait(
        Kind.VOLUME_DELAYED,
        f"{wanted} {step}. That should end by itself within two minutes",
        "Wait",
        wanted.volume.driver,
        Blockage(held_by or HeldBy(), ends_by_itself=True),
        shared_cause=wanted.volume.driver,
        only_warns=True,
    )
