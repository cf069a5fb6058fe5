"""Version 1 of the report annotation. It is a stored format, so it changes only by gaining optional keys.

During a rolling upgrade, release 0.2 reads it too. That release skips keys that it does not know.
"""

from collections.abc import Mapping
from dataclasses import field
from typing import Annotated

import pydantic

from nodeagent.base.dns import DriverName
from nodeagent.base.quantities import MAX_COUNT, Bytes, Count
from nodeagent.base.values import value

VERSION = 1


@value
class StoredDevice:
    kind: str
    name: str
    id: str = ""
    handle: str = ""
    takes_slot: bool = True
    generation: int = 0
    likely_handles: tuple[str, ...] = ()


@value
class StoredFinding:
    driver: DriverName
    slots: Count | None = None
    basis: str = "slots"
    origin: str = "host"
    devices: tuple[StoredDevice, ...] = ()
    included_disks: Count = 0
    max_interfaces: Count | None = None
    capacity_bytes: Bytes | None = None
    machine_type: str = ""
    unknown_type: bool = False
    notes: tuple[str, ...] = ()
    memo: Mapping[str, str | int | bool] | None = None
    part: str = ""
    is_in_answer: bool = False
    root_takes_slot: bool | None = None


@value
class StoredSetting:
    driver: DriverName
    field: str
    value: Bytes | str
    config_map: str
    key: str
    position: int


@value
class StoredInput:
    findings: tuple[StoredFinding, ...] = ()
    settings: tuple[StoredSetting, ...] = ()


@value
class StoredStep:
    amount: int
    text: str


@value
class StoredOpinion:
    source: str
    origin: str
    limit: Count | None
    steps: tuple[StoredStep, ...] = ()


@value
class StoredVerdict:
    enforced: bool
    reason: str
    message: str = ""


@value
class StoredDecision:
    driver: DriverName
    limit: Count | None
    capacity_bytes: Bytes | None = None
    opinions: tuple[StoredOpinion, ...] = ()
    chosen: str | None = None
    steps: tuple[StoredStep, ...] = ()
    rules: tuple[StoredSetting, ...] = ()
    foreign_slots: Mapping[str, int] | None = None
    stranded: int = 0
    unknown_type: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    learned: Count | None = None
    enforcement: StoredVerdict | None = None


_UnixTime = Annotated[int, pydantic.Field(ge=0, lt=2**53)]


@value
class StoredCeiling:
    volumes: Annotated[int, pydantic.Field(ge=1, lt=MAX_COUNT)]
    machine_type: str  # Written even if empty, or the ceiling would be read as one of release 0.1.
    foreign_slots: Count = 0
    wait: Count = 3600
    quiet_since: _UnixTime | None = None
    is_on_trial: bool = False  # Release 0.2 ignores `trial` without it.
    trial: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0  # The trial's width.
    widened_at: _UnixTime | None = None
    failed_trials: Count = 0
    suspect: str = ""
    has_suspect: bool = False
    suspect_refused_at: _UnixTime | None = None
    is_suspect_roaming: bool = False
    interrupted_trial: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0
    maximum: Count | None = None
    disk_type: str = ""
    most_of_type: Count | None = None
    answer: Count | None = None
    replaced: "StoredCeiling | None" = None


@value
class StoredReport:
    version: int
    keys: tuple[str, ...]
    drivers: tuple[StoredDecision, ...]
    machine_type: str = ""
    inputs: Mapping[str, StoredInput] = field(default_factory=dict)
    problems: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[DriverName, Count] = field(default_factory=dict)
    recorded: tuple[StoredFinding, ...] = ()
    unheld_pins: tuple[DriverName, ...] = ()
    ceilings: Mapping[DriverName, StoredCeiling] = field(default_factory=dict)
    forgotten: str = ""
    uncounted: Mapping[DriverName, Count] = field(default_factory=dict)
    present_drivers: tuple[DriverName, ...] = ()
    landmarks: tuple[str, ...] = ()
    is_observe_only: bool = False
