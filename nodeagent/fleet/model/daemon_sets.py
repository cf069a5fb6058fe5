"""What a snapshot keeps of the agents' DaemonSet."""

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, Metadata, reader_of
from nodeagent.fleet.model.constraints import Constraints, SchedulingSpec
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.selectors import selects, tolerates

# The DaemonSet controller has each of its pods tolerate the taints of a node's conditions.
_CONDITION_TAINTS = "node.kubernetes.io/"


class AgentDaemonSet(msgspec.Struct, frozen=True):
    key: str  # namespace/name
    constraints: Constraints
    has_just_changed: bool  # Its controller has not acted on the latest spec yet.

    def selects(self, node: Node) -> bool:
        taints = (taint for taint in node.taints if not taint.key.startswith(_CONDITION_TAINTS))
        is_tolerated = all(tolerates(self.constraints.tolerations, taint) for taint in taints)
        return is_tolerated and all(selects(each, node.name, node.labels) for each in self.constraints.selectors)


class _DaemonSetMetadata(Metadata):
    generation: int = 0


class _DaemonSetTemplate(Fields):
    spec: SchedulingSpec = SchedulingSpec()


class _DaemonSetSpec(Fields):
    template: _DaemonSetTemplate = _DaemonSetTemplate()


class _DaemonSetStatus(Fields):
    observed_generation: int = 0


class DaemonSetObject(ApiObject):
    metadata: _DaemonSetMetadata = _DaemonSetMetadata()
    spec: _DaemonSetSpec = _DaemonSetSpec()
    status: _DaemonSetStatus = _DaemonSetStatus()


@reader_of(DaemonSetObject)
def read_agent_daemon_set(daemon_set: DaemonSetObject) -> AgentDaemonSet | None:
    """None for any other DaemonSet, and for one that is being deleted."""
    metadata = daemon_set.metadata
    if not names.AGENT_LABELS.items() <= metadata.labels.items() or metadata.deletion_timestamp:
        return None
    has_just_changed = daemon_set.status.observed_generation < metadata.generation
    return AgentDaemonSet(metadata.key, daemon_set.spec.template.spec.constraints(metadata), has_just_changed)
