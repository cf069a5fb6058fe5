"""Kubernetes Events."""

from dataclasses import dataclass
from typing import Literal

from nodeagent.base import names
from nodeagent.base.objects import Json, timestamp
from nodeagent.base.text import brief
from nodeagent.kube.api import Api, in_namespace


@dataclass(frozen=True)
class Event:
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


def post_event(api: Api, about: Json, event: Event) -> None:
    """Posts an Event. `about` is an object reference. Events about a cluster-scoped object live in `default`."""
    now = timestamp()
    body = {
        "metadata": {"generateName": f"{about['name'][:200].rstrip('.-')}-"},
        "involvedObject": about,
        "type": event.type,
        "reason": event.reason,
        "message": brief(event.message),
        "source": {"component": names.PRODUCT},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.create(in_namespace(about.get("namespace", "default"), "events"), body)
