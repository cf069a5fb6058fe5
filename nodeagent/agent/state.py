"""All that the agent's metrics are made from. It never changes, so another thread can read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeagent.limits.pending_attaches import AttachOutcome
from nodeagent.limits.report import Report
from nodeagent.limits.volumes import ListedHandles


@dataclass(frozen=True)
class AgentState:
    report: Report | None = None  # None until the first pass has ended.
    volumes: Mapping[str, ListedHandles] = field(default_factory=dict)  # By CSI driver.
    counts: Mapping[str, int | None] = field(default_factory=dict)  # In the CSINode.
    attaches: Mapping[str, AttachOutcome] = field(default_factory=dict)
    sources_up: Mapping[str, bool] = field(default_factory=dict)
    source_durations: Mapping[str, float] = field(default_factory=dict)
    has_device_events: bool = False
    is_observe_only: bool = False
    node_writes: int = 0
    csinode_writes: int = 0
    unreadable_reports: int = 0
    api_errors: Mapping[int, int] = field(default_factory=dict)  # By HTTP status.
