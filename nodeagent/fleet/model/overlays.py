"""What a snapshot keeps of Karpenter's NodeOverlay, which adds resources to its picture of a machine type."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from nodeagent.base import names
from nodeagent.base.keys import SLOT_RESOURCE_PREFIX, is_slot_resource
from nodeagent.base.schema import ApiObject, Condition, Fields, reader_of
from nodeagent.base.text import brief
from nodeagent.fleet.model.owners import OwnedMetadata
from nodeagent.fleet.model.resources import Quantity, amounts_of
from nodeagent.fleet.model.selectors import Expression, Requirement

OVERLAYS_UNREAD = "Karpenter's NodeOverlays"
OTHER_TYPES = "other"
_OUR_NAMES = re.compile(rf"{names.PRODUCT}-.+-(\d+|{OTHER_TYPES})")


def overlay_name(resource: str, ending: int | str) -> str:
    """The name of one of our overlays. It ends in its amount, or in OTHER_TYPES."""
    return f"{names.PRODUCT}-{resource.removeprefix(SLOT_RESOURCE_PREFIX).lower()}-{ending}"


class MachineTypes(NamedTuple):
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


class Overlay(msgspec.Struct, frozen=True):
    name: str
    amounts: Mapping[str, int]  # Of slot resources.
    types: MachineTypes | None  # None where it selects by more than the names of types.
    is_ours: bool = True
    has_weight: bool = False
    why_not_ready: str | None = None
    owner_uids: tuple[str, ...] = ()
    version: str = ""


class _OverlayMetadata(OwnedMetadata):
    generation: int = 0
    resource_version: str = ""


class _OverlaySpec(Fields):
    requirements: tuple[Requirement, ...] = ()
    capacity: dict[str, Quantity | int] = msgspec.field(default_factory=dict)
    weight: int = 0

    def types(self) -> MachineTypes | None:
        if len(self.requirements) != 1:
            return None
        (only,) = self.requirements
        if only.key != names.INSTANCE_TYPE_LABEL or only.operator not in ("In", "NotIn", "Exists"):
            return None
        return MachineTypes(frozenset(only.values), is_all_but=only.operator != "In")


class _OverlayCondition(Condition):
    observed_generation: int | None = None


class _OverlayStatus(Fields):
    conditions: tuple[_OverlayCondition, ...] = ()


class OverlayObject(ApiObject):
    metadata: _OverlayMetadata = _OverlayMetadata()
    spec: _OverlaySpec = _OverlaySpec()
    status: _OverlayStatus = _OverlayStatus()

    def why_not_ready(self) -> str | None:
        current = [
            each for each in self.status.conditions if each.observed_generation in (None, self.metadata.generation)
        ]
        if any(each.type == "Ready" and each.status == "True" for each in current):
            return None
        # Ready only repeats that another condition is false, and that one has the cause.
        failing = sorted((each for each in current if each.status == "False"), key=lambda each: each.type == "Ready")
        if not failing:
            return "Karpenter has not looked at it. See that Karpenter runs, with the feature gate NodeOverlay=true"
        return f'Karpenter says "{brief(failing[0].message or failing[0].reason)}"'


@reader_of(OverlayObject)
def read_overlay(overlay: OverlayObject) -> Overlay:
    metadata, spec = overlay.metadata, overlay.spec
    # An admin's copy of one of ours may still have the label, so the name must be ours too.
    has_our_label = metadata.labels.get(names.MANAGED_BY_LABEL) == names.PRODUCT
    return Overlay(
        name=metadata.name,
        amounts=amounts_of({name: str(amount) for name, amount in spec.capacity.items() if is_slot_resource(name)}),
        types=spec.types(),
        is_ours=has_our_label and bool(_OUR_NAMES.fullmatch(metadata.name)),
        has_weight=bool(spec.weight),
        why_not_ready=overlay.why_not_ready(),
        owner_uids=tuple(owner.uid for owner in metadata.owner_references),
        version=metadata.resource_version,
    )
