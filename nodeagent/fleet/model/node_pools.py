"""What a snapshot keeps of Karpenter's NodePool."""

from collections.abc import Mapping

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, Metadata, reader_of
from nodeagent.fleet.model.selectors import Requirement

NODE_POOLS_UNREAD = "Karpenter's NodePools"


class NodePool(msgspec.Struct, frozen=True):
    name: str
    labels: Mapping[str, str]  # Those that all its nodes have.
    machine_types: frozenset[str] = frozenset()  # Those that it allows by name. Most pools name none.
    startup_taints: frozenset[str] = frozenset()
    lasting_taints: frozenset[str] = frozenset()
    may_consolidate: bool = True  # Whether Karpenter may move its running pods onto fewer or cheaper nodes.

    @property
    def is_windows(self) -> bool:
        return self.labels.get(names.OS_LABEL) == "windows"


class _Taint(Fields):
    key: str = ""
    effect: str = ""


class _TemplateSpec(Fields):
    requirements: tuple[Requirement, ...] = ()
    startup_taints: tuple[_Taint, ...] = ()
    taints: tuple[_Taint, ...] = ()


class _Template(Fields):
    metadata: Metadata = Metadata()
    spec: _TemplateSpec = _TemplateSpec()


class _Budget(Fields):
    nodes: str = ""
    reasons: tuple[str, ...] = ()
    schedule: str = ""

    def forbids_consolidation(self) -> bool:
        return self.nodes in ("0", "0%") and not self.schedule and (not self.reasons or "Underutilized" in self.reasons)


class _Disruption(Fields):
    consolidation_policy: str = ""
    consolidate_after: str = ""
    budgets: tuple[_Budget, ...] = ()


class _NodePoolSpec(Fields):
    template: _Template = _Template()
    disruption: _Disruption = _Disruption()
    replicas: int | None = None  # Of a static pool, which Karpenter neither grows nor consolidates.

    def may_consolidate(self) -> bool:
        disruption = self.disruption
        is_off = disruption.consolidation_policy == "WhenEmpty" or disruption.consolidate_after == "Never"
        return not (is_off or self.replicas is not None or any(map(_Budget.forbids_consolidation, disruption.budgets)))


class NodePoolObject(ApiObject):
    spec: _NodePoolSpec = _NodePoolSpec()


@reader_of(NodePoolObject)
def read_node_pool(pool: NodePoolObject) -> NodePool | None:
    """None for a pool of Windows nodes, which run no agent."""
    kept = _kept_of(pool)
    return None if kept.is_windows else kept


@reader_of(NodePoolObject)
def read_windows_pool(pool: NodePoolObject) -> NodePool | None:
    """The pools that `read_node_pool` leaves out."""
    kept = _kept_of(pool)
    return kept if kept.is_windows else None


def _kept_of(pool: NodePoolObject) -> NodePool:
    template = pool.spec.template
    allowed = {each.key: each.values for each in template.spec.requirements if each.operator == "In"}
    labels = {key: values[0] for key, values in allowed.items() if len(values) == 1} | template.metadata.labels
    return NodePool(
        name=pool.metadata.name,
        labels=labels | {names.NODE_POOL_LABEL: pool.metadata.name},
        machine_types=frozenset(allowed.get(names.INSTANCE_TYPE_LABEL, ())),
        startup_taints=_keys_that_keep_pods_off(template.spec.startup_taints),
        lasting_taints=_keys_that_keep_pods_off(template.spec.taints),
        may_consolidate=pool.spec.may_consolidate(),
    )


def _keys_that_keep_pods_off(taints: tuple[_Taint, ...]) -> frozenset[str]:
    return frozenset(taint.key for taint in taints if taint.effect != "PreferNoSchedule")
