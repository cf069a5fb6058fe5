"""What a VolumeAttachment says."""

import hashlib
import sys
from dataclasses import dataclass

from nodeagent.base.objects import Json, dig


@dataclass(frozen=True, slots=True)
class AttachError:
    message: str
    code: int | None  # gRPC's. Only newer clusters keep it.
    time: str  # The attacher writes it anew at each failure.


@dataclass(frozen=True, slots=True)
class Attachment:
    node: str
    driver: str
    persistent_volume: str | None  # None for an inline volume.
    is_attached: bool  # It says so until the detach has succeeded.
    error: AttachError | None


def read_attachment(attachment: Json) -> Attachment:
    spec, status = attachment["spec"], attachment.get("status") or {}
    error = status.get("attachError")
    return Attachment(
        node=sys.intern(spec["nodeName"]),
        driver=sys.intern(spec["attacher"]),
        persistent_volume=dig(spec, "source", "persistentVolumeName"),
        is_attached=bool(status.get("attached")),
        error=AttachError(error.get("message", ""), error.get("errorCode"), error.get("time", "")) if error else None,
    )


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()
