"""What a VolumeAttachment says."""

import hashlib
import sys
from dataclasses import dataclass

from nodeagent.base.objects import Json, dig, is_terminating, name_of, parse_timestamp
from nodeagent.rules.refusals import Refusals

HUNG_AFTER_SECONDS = 120  # When Kubernetes itself gives up waiting for an attach.


@dataclass(frozen=True, slots=True)
class AttachError:
    message: str
    code: int | None  # gRPC's. Only newer clusters keep it.
    time: float | None  # By the attacher's clock. It is written anew at each failure.


@dataclass(frozen=True, slots=True)
class Attachment:
    node: str
    driver: str
    persistent_volume: str | None  # None for an inline volume.
    is_attached: bool  # It says so until the detach has succeeded.
    error: AttachError | None
    is_deleted: bool = False
    created: float = 0
    name: str = ""

    def is_refused_as_full(self, refusals: Refusals) -> bool:
        error = None if self.is_attached else self.error
        return error is not None and refusals.mean_full(self.driver, error.message, error.code)


def read_attachment(attachment: Json) -> Attachment:
    spec, status = attachment["spec"], attachment.get("status") or {}
    return Attachment(
        node=sys.intern(spec["nodeName"]),
        driver=sys.intern(spec["attacher"]),
        persistent_volume=dig(spec, "source", "persistentVolumeName"),
        is_attached=bool(status.get("attached")),
        error=_read_error(status["attachError"]) if status.get("attachError") else None,
        is_deleted=is_terminating(attachment),
        created=parse_timestamp(attachment["metadata"]["creationTimestamp"]),
        name=name_of(attachment),
    )


def _read_error(error: Json) -> AttachError:
    time = error.get("time")
    return AttachError(error.get("message", ""), error.get("errorCode"), parse_timestamp(time) if time else None)


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()
