"""What a snapshot keeps of an Event. Only the kubelet and a provisioner tell of their failures in no other way."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from nodeagent.base.schema import ApiObject, Fields, reader_of, unix_time
from nodeagent.base.text import brief

POD_KIND, CLAIM_KIND = "Pod", "PersistentVolumeClaim"


class Subject(NamedTuple):
    """An object whose Events are wanted."""

    kind: str
    namespace: str
    name: str
    key: str  # A pod's uid, since its name may have been another pod's. A claim's namespace/name.


class ReportedEvent(msgspec.Struct, frozen=True):
    subject: str  # Its key.
    reason: str
    message: str
    is_warning: bool = True
    first_at: float = 0
    last_at: float = 0

    def __str__(self) -> str:
        return f'{self.reason}: "{brief(self.message)}"'


class _Reference(Fields):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(Fields):
    last_observed_time: datetime | None = None


class EventObject(ApiObject):
    involved_object: _Reference = _Reference()
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    series: _Series = _Series()


@reader_of(EventObject)
def read_event(event: EventObject) -> ReportedEvent:
    about, created = event.involved_object, event.metadata.creation_timestamp
    return ReportedEvent(
        subject=f"{event.metadata.namespace}/{about.name}" if about.kind == CLAIM_KIND else about.uid,
        reason=event.reason,
        message=event.message,
        is_warning=event.type == "Warning",
        first_at=unix_time(event.first_timestamp or created),
        last_at=unix_time(event.series.last_observed_time or event.last_timestamp or created),
    )
