"""What a VolumeAttachment says."""

import hashlib
import sys
from dataclasses import dataclass

from nodeagent.base.objects import Json, created_at, dig, name_of, parse_timestamp
from nodeagent.rules.refusals import Refusal, Refusals

HUNG_AFTER_SECONDS = 120  # When Kubernetes itself gives up waiting for an attach.


@dataclass(frozen=True, slots=True)
class AttachError:
    message: str
    code: int | None  # gRPC's. Only newer clusters keep it.
    time: float | None  # By the attacher's clock. It is written anew at each failure.

    @property
    def is_the_attachers_own(self) -> bool:
        """A retry found no entry in the CSINode, as when a registrar restarts. The cloud was not asked."""
        return self.message.startswith("CSINode ") and " does not contain driver " in self.message


@dataclass(frozen=True, slots=True)
class Attachment:
    node: str
    driver: str
    persistent_volume: str | None  # None for an inline volume.
    is_attached: bool  # It says so until the detach has succeeded.
    error: AttachError | None
    created: float = 0
    name: str = ""
    deleted_at: float = 0

    @property
    def is_deleted(self) -> bool:
        return self.deleted_at > 0

    @property
    def failed_at(self) -> float:
        return self.error.time if self.error and self.error.time else 0

    def refusal(self, refusals: Refusals, answer: int | None) -> Refusal | None:
        """What its error says, if that is that the node is full. `answer` is the CSI driver's own limit."""
        if self.is_attached or self.error is None:
            return None
        return refusals.read(self.driver, self.error.message, self.error.code, answer)


def read_attachment(attachment: Json) -> Attachment:
    spec, status = attachment["spec"], attachment.get("status") or {}
    deleted = attachment["metadata"].get("deletionTimestamp")
    return Attachment(
        node=sys.intern(spec["nodeName"]),
        driver=sys.intern(spec["attacher"]),
        persistent_volume=dig(spec, "source", "persistentVolumeName"),
        is_attached=bool(status.get("attached")),
        error=_read_error(status["attachError"]) if status.get("attachError") else None,
        created=created_at(attachment),
        name=name_of(attachment),
        deleted_at=parse_timestamp(deleted) if deleted else 0,
    )


def _read_error(error: Json) -> AttachError:
    time = error.get("time")
    return AttachError(error.get("message", ""), error.get("errorCode"), parse_timestamp(time) if time else None)


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()
