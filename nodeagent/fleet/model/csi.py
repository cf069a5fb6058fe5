"""What a snapshot keeps of a CSINode and of a CSIDriver."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.limits.csinode import pinned_drivers


class CsiNode(msgspec.Struct, frozen=True):
    counts: Mapping[str, int | None] = msgspec.field(default_factory=dict)  # Of the registered drivers.
    pinned_drivers: frozenset[str] = frozenset()
    changed_drivers: frozenset[str] = frozenset()  # Those whose count an agent has set, with a pin or without.


class _Allocatable(Fields):
    count: int | None = None


class _Entry(Fields):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Fields):
    drivers: tuple[_Entry, ...] | None = None


class CsiNodeObject(ApiObject):
    spec: _CsiNodeSpec = _CsiNodeSpec()


@reader_of(CsiNodeObject)
def read_csinode(csinode: CsiNodeObject) -> CsiNode:
    counts = {entry.name: entry.allocatable.count for entry in csinode.spec.drivers or ()}
    annotations = csinode.metadata.annotations
    if not annotations:
        return CsiNode(counts)
    pinned = pinned_drivers(annotations)
    return CsiNode(counts, pinned, pinned | {name for name in counts if names.ANSWER_PREFIX + name in annotations})


class CsiDriverSpec(NamedTuple):
    needs_attach: bool
    has_update_period: bool


class _CsiDriverFields(Fields):
    attach_required: bool = True
    node_allocatable_update_period_seconds: int = 0


class CsiDriverObject(ApiObject):
    spec: _CsiDriverFields = _CsiDriverFields()


@reader_of(CsiDriverObject)
def read_csidriver(csidriver: CsiDriverObject) -> CsiDriverSpec:
    return CsiDriverSpec(csidriver.spec.attach_required, bool(csidriver.spec.node_allocatable_update_period_seconds))
