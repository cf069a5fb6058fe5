"""What a VolumeAttachment says."""

import hashlib
import sys
from datetime import datetime

from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, Metadata, reader_of, unix_time
from nodeagent.rules.attach_errors import AttachCause, Refusal, Refusals, cause_in

HUNG_AFTER_SECONDS = 120  # When Kubernetes itself gives up waiting for an attach.
# By default external-attacher waits 15 s for an answer. A healthy cloud can take longer.
_TIMEOUT, SLOW_SECONDS = "code = DeadlineExceeded", 10


class AttachError(Record):
    message: str
    code: int | None  # gRPC's. Only newer clusters keep it.
    time: float | None  # By the attacher's clock. It is written anew at each failure.

    @property
    def is_the_attachers_own(self) -> bool:
        """Whether the cloud was not asked: a retry found no entry in the CSINode, as when a registrar restarts."""
        if self.message.startswith("csinode.storage.k8s.io "):
            return self.message.endswith(" not found")
        return self.message.startswith("CSINode ") and " does not contain driver " in self.message


class Attachment(Record, gc=False):
    node: str
    driver: str
    persistent_volume: str | None  # None for an inline volume.
    is_attached: bool  # It says so until the detach has succeeded.
    error: AttachError | None
    created: float = 0
    name: str = ""
    deleted_at: float = 0
    detach_error: str = ""
    has_finalizer: bool = True  # external-attacher puts one on before it asks the cloud.
    attached_at: float = 0  # When its status was last written, if it is attached. 0 is unknown.

    @property
    def is_deleted(self) -> bool:
        return self.deleted_at > 0

    @property
    def failed_at(self) -> float:
        return self.error.time if self.error and self.error.time else 0

    @property
    def cause(self) -> AttachCause:
        """Why the attach fails, if it does and the node is not full."""
        return cause_in(self.driver, self.error.message) if self.error else AttachCause.HUNG

    @property
    def has_timed_out(self) -> bool:
        """Whether its error only says that the attacher stopped waiting. The cloud goes on with the attach."""
        return (
            self.error is not None and _TIMEOUT in self.error.message and self.failed_at >= self.created + SLOW_SECONDS
        )

    def is_detach_failing(self, now: float) -> bool:
        has_failed = bool(self.detach_error) and _TIMEOUT not in self.detach_error
        return self.is_deleted and (has_failed or now >= self.deleted_at + HUNG_AFTER_SECONDS)

    def refusal(self, refusals: Refusals, answer: int | None) -> Refusal | None:
        """What its error says, if that is that the node is full. `answer` is the limit that the CSI driver reports."""
        if self.is_attached or self.error is None:
            return None
        return refusals.read(self.driver, self.error.message, self.error.code, answer)


class _Manager(Fields):
    subresource: str = ""
    time: datetime | None = None


class _AttachmentMetadata(Metadata):
    finalizers: tuple[str, ...] = ()
    managed_fields: tuple[_Manager, ...] = ()

    def status_written_at(self) -> float:
        managers = (manager for manager in self.managed_fields if manager.subresource == "status")
        return max((unix_time(manager.time) for manager in managers), default=0)


class _Source(Fields):
    persistent_volume_name: str | None = None


class _Spec(Fields):
    node_name: str = ""
    attacher: str = ""
    source: _Source = _Source()


class _Error(Fields):
    message: str = ""
    error_code: int | None = None
    time: datetime | None = None

    def read(self) -> AttachError:
        return AttachError(self.message, self.error_code, unix_time(self.time) or None)


class _Status(Fields):
    attached: bool = False
    attach_error: _Error | None = None
    detach_error: _Error = _Error()


class AttachmentObject(ApiObject):
    metadata: _AttachmentMetadata = _AttachmentMetadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


@reader_of(AttachmentObject)
def read_attachment(attachment: AttachmentObject) -> Attachment:
    metadata, spec, status = attachment.metadata, attachment.spec, attachment.status
    return Attachment(
        node=sys.intern(spec.node_name),
        driver=sys.intern(spec.attacher),
        persistent_volume=spec.source.persistent_volume_name,
        is_attached=status.attached,
        error=status.attach_error.read() if status.attach_error else None,
        created=unix_time(metadata.creation_timestamp),
        name=metadata.name,
        deleted_at=unix_time(metadata.deletion_timestamp),
        detach_error=status.detach_error.message,
        has_finalizer=bool(metadata.finalizers),
        attached_at=metadata.status_written_at() if status.attached else 0,
    )


def attachment_name(handle: str, driver: str, node_name: str) -> str:
    return "csi-" + hashlib.sha256(f"{handle}{driver}{node_name}".encode()).hexdigest()
