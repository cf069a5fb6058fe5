"""What a snapshot keeps of Karpenter's NodePools and NodeOverlays."""

import re
from collections.abc import Collection, Iterable, Mapping

from nodeagent.base import names
from nodeagent.base.names import SLOT_RESOURCE_PREFIX, is_slot_resource
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Condition, Fields, Metadata, OwnedMetadata, TaintFields, reader_of
from nodeagent.base.text import brief
from nodeagent.fleet.model.constraints import Quantity, amounts_of
from nodeagent.fleet.model.selectors import RequirementFields
from nodeagent.rules.rule import Expression

OTHER_TYPES = "other"
PROBE_OVERLAY = f"{names.PRODUCT}-probe"  # It gives no machine type anything.
PAUSE_ANNOTATION = f"{names.SLOT_REQUESTS_LABEL}-paused"
_OUR_NAMES = re.compile(rf"{names.PRODUCT}-.+-(\d+|{OTHER_TYPES})|{PROBE_OVERLAY}")


class NodePool(Record):
    name: str
    labels: Mapping[str, str]  # The labels that all its nodes have.
    machine_types: frozenset[str] = frozenset()  # The types that it allows by name. Most pools name none.
    startup_taints: frozenset[str] = frozenset()
    lasting_taints: frozenset[str] = frozenset()
    may_consolidate: bool = True  # Whether Karpenter may move its running pods onto fewer or cheaper nodes.

    @property
    def is_windows(self) -> bool:
        return self.labels.get(names.OS_LABEL) == "windows"


class _TemplateSpec(Fields):
    requirements: tuple[RequirementFields, ...] = ()
    startup_taints: tuple[TaintFields, ...] = ()
    taints: tuple[TaintFields, ...] = ()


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
    replicas: int | None = None  # Set for a static pool, which Karpenter neither grows nor consolidates.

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
    allowed = {
        requirement.key: requirement.values
        for requirement in template.spec.requirements
        if requirement.operator == "In"
    }
    labels = {key: values[0] for key, values in allowed.items() if len(values) == 1} | template.metadata.labels
    return NodePool(
        name=pool.metadata.name,
        labels=labels | {names.NODE_POOL_LABEL: pool.metadata.name},
        machine_types=frozenset(allowed.get(names.INSTANCE_TYPE_LABEL, ())),
        startup_taints=_keys_that_keep_pods_off(template.spec.startup_taints),
        lasting_taints=_keys_that_keep_pods_off(template.spec.taints),
        may_consolidate=pool.spec.may_consolidate(),
    )


def _keys_that_keep_pods_off(taints: tuple[TaintFields, ...]) -> frozenset[str]:
    return frozenset(taint.key for taint in taints if taint.effect != "PreferNoSchedule")


def overlay_name(resource: str, ending: int | str) -> str:
    """The name of one of our overlays. It ends in its amount, or in OTHER_TYPES."""
    return f"{names.PRODUCT}-{resource.removeprefix(SLOT_RESOURCE_PREFIX).lower()}-{ending}"


class MachineTypes(Record):
    """The listed machine types, or all but those."""

    listed: frozenset[str] = frozenset()
    is_all_but: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.listed and not self.is_all_but

    def common_with(self, other: "MachineTypes") -> "MachineTypes":
        if self.is_all_but and other.is_all_but:
            return MachineTypes(self.listed | other.listed, is_all_but=True)
        return MachineTypes(
            frozenset(name for name in self.listed | other.listed if self.has(name) and other.has(name))
        )

    def has(self, name: str) -> bool:
        return (name in self.listed) != self.is_all_but

    def as_requirement(self) -> Expression:
        if not self.listed:
            return Expression(names.INSTANCE_TYPE_LABEL, "Exists", ())
        return Expression(names.INSTANCE_TYPE_LABEL, "NotIn" if self.is_all_but else "In", tuple(sorted(self.listed)))


class Overlay(Record):
    name: str
    amounts: Mapping[str, int]  # By slot resource.
    types: MachineTypes | None  # None where it selects by more than the names of types, and pools left out.
    pools: frozenset[str] = frozenset()  # Where it selects by nothing but the names of NodePools.
    pools_left_out: frozenset[str] = frozenset()
    is_ours: bool = True
    has_weight: bool = False
    is_ready: bool = True
    rejection: str | None = None  # Karpenter's words, where it has dropped the overlay.
    owner_uids: tuple[str, ...] = ()
    version: str = ""
    pause: str | None = None  # On the probe overlay: why the controller has paused slot requests.

    @property
    def requirements(self) -> list[Expression]:
        """The requirements to write, for one of our overlays."""
        by_pool = Expression(names.NODE_POOL_LABEL, "NotIn", tuple(sorted(self.pools_left_out)))
        by_type = [self.types.as_requirement()] if self.types else []
        return [*by_type, by_pool] if self.pools_left_out else by_type


class _OverlayMetadata(OwnedMetadata):
    generation: int = 0
    resource_version: str = ""


class _OverlaySpec(Fields):
    requirements: tuple[RequirementFields, ...] = ()
    capacity: dict[str, Quantity | int] = {}
    weight: int = 0

    def types(self) -> MachineTypes | None:
        others = [requirement for requirement in self.requirements if not _leaves_out_pools(requirement)]
        if len(others) != 1 or others[0].key != names.INSTANCE_TYPE_LABEL:
            return None
        operator, listed = others[0].operator, frozenset(others[0].values)
        return MachineTypes(listed, is_all_but=operator != "In") if operator in ("In", "NotIn", "Exists") else None

    def pools(self) -> frozenset[str]:
        is_by_pool = [(requirement.key, requirement.operator) for requirement in self.requirements] == [
            (names.NODE_POOL_LABEL, "In")
        ]
        return frozenset(self.requirements[0].values if is_by_pool else ())

    def pools_left_out(self) -> frozenset[str]:
        return frozenset(
            name for requirement in filter(_leaves_out_pools, self.requirements) for name in requirement.values
        )


def _leaves_out_pools(requirement: RequirementFields) -> bool:
    return (requirement.key, requirement.operator) == (names.NODE_POOL_LABEL, "NotIn")


class _OverlayCondition(Condition):
    observed_generation: int | None = None


class _OverlayStatus(Fields):
    conditions: tuple[_OverlayCondition, ...] = ()


class OverlayObject(ApiObject):
    metadata: _OverlayMetadata = _OverlayMetadata()
    spec: _OverlaySpec = _OverlaySpec()
    status: _OverlayStatus = _OverlayStatus()

    def current_conditions(self) -> list[_OverlayCondition]:
        return [
            condition
            for condition in self.status.conditions
            if condition.observed_generation in (None, self.metadata.generation)
        ]

    def rejection(self) -> str | None:
        failing = [condition for condition in self.current_conditions() if condition.status == "False"]
        # Ready only repeats that another condition is false, and that one has the cause.
        cause = min(failing, key=lambda each: each.type == "Ready", default=None)
        return brief(cause.message or cause.reason or "no reason given") if cause else None


@reader_of(OverlayObject)
def read_overlay(overlay: OverlayObject) -> Overlay:
    metadata, spec = overlay.metadata, overlay.spec
    # An admin's copy of one of ours may still have the label, so the name must be ours too.
    has_our_label = metadata.labels.get(names.MANAGED_BY_LABEL) == names.PRODUCT
    return Overlay(
        name=metadata.name,
        amounts=amounts_of({name: str(amount) for name, amount in spec.capacity.items() if is_slot_resource(name)}),
        types=spec.types(),
        pools=spec.pools(),
        pools_left_out=spec.pools_left_out(),
        is_ours=has_our_label and bool(_OUR_NAMES.fullmatch(metadata.name)),
        has_weight=bool(spec.weight),
        is_ready=any(
            (condition.type, condition.status) == ("Ready", "True") for condition in overlay.current_conditions()
        ),
        rejection=overlay.rejection(),
        owner_uids=tuple(owner.uid for owner in metadata.owner_references),
        version=metadata.resource_version,
        pause=metadata.annotations.get(PAUSE_ANNOTATION),
    )


def largest_amount(resource: str, overlays: Iterable[Overlay], pools: Collection[NodePool]) -> int | None:
    """The most that any overlay gives a machine type which the pools allow. None where none gives the resource."""
    allowed = MachineTypes(is_all_but=True)
    if pools and all(pool.machine_types for pool in pools):
        allowed = MachineTypes(frozenset().union(*(pool.machine_types for pool in pools)))
    applying = (
        overlay for overlay in overlays if overlay.types is None or not overlay.types.common_with(allowed).is_empty
    )
    return max((overlay.amounts[resource] for overlay in applying if resource in overlay.amounts), default=None)
