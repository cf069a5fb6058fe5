"""What a VolumeAttachment says."""

import hashlib
import sys
from dataclasses import dataclass

from nodeagent.base.objects import Json, dig, parse_timestamp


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


def read_attachment(attachment: Json) -> Attachment:
    spec, status = attachment["spec"], attachment.get("status") or {}
    return Attachment(
        node=sys.intern(spec["nodeName"]),
        driver=sys.intern(spec["attacher"]),
        persistent_volume=dig(spec, "source", "persistentVolumeName"),
        is_attached=bool(status.get("attached")),
        error=_read_error(status["attachError"]) if status.get("attachError") else None,
    )


def _read_error(error: Json) -> AttachError:
    time = error.get("time")
    return AttachError(error.get("message", ""), error.get("errorCode"), parse_timestamp(time) if time else None)


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()
