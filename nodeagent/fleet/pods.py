"""What a snapshot keeps of a pod."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, is_ready, key_of, labels_of
from nodeagent.fleet.storage import PodVolume, is_live, pod_volumes


@dataclass(frozen=True, slots=True)
class Pod:
    key: str  # namespace/name
    node: str | None
    volumes: tuple[PodVolume, ...]
    is_pending: bool = False
    is_ready_agent: bool = False
    node_selector: Mapping[str, str] = field(default_factory=dict)


def read_pod(pod: Json) -> Pod | None:
    """None for one that has ended, and for one that has no volumes and is no agent."""
    volumes = tuple(pod_volumes(pod))
    is_agent = names.AGENT_LABELS.items() <= labels_of(pod).items()
    if not is_live(pod) or not (volumes or is_agent):
        return None
    return Pod(
        key=key_of(pod),
        node=pod["spec"].get("nodeName"),
        volumes=volumes,
        is_pending=dig(pod, "status", "phase") == "Pending",
        is_ready_agent=is_agent and is_ready(pod),
        node_selector=pod["spec"].get("nodeSelector") or {},
    )
