"""The driver interface: what a driver is given, and what it returns. No other module is public."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, Protocol, get_type_hints, runtime_checkable

import msgspec

from nodeagent.base.names import check_driver_name
from nodeagent.base.objects import Json
from nodeagent.base.quantities import Bytes, Count
from nodeagent.rules.rule import Rule

__all__ = [
    "ENTRY_POINT_GROUP",
    "Catalogue",
    "CsiRecord",
    "Device",
    "Driver",
    "Failure",
    "Finding",
    "MachineLimit",
    "NodeView",
    "Reading",
    "RuleSet",
]

ENTRY_POINT_GROUP = "volume_limits.drivers"


class _Checked:
    """A dataclass that checks its fields, so that a driver's mistake is raised inside that driver's `inspect`.

    It also converts them: a list or a generator becomes a tuple, and "16" becomes 16.
    """

    def __post_init__(self) -> None:
        given = {name: tuple(value) if _is_series(value) else value for name, value in vars(self).items()}
        cls: type = type(self)
        try:
            checked = msgspec.convert(given, _schema_of(cls), strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"invalid {cls.__name__}: {error}") from None
        vars(self).update(msgspec.structs.asdict(checked))


def _is_series(value: object) -> bool:
    """True for a generator, a view of a dict and their like, which msgspec does not take for a tuple."""
    return hasattr(value, "__iter__") and not isinstance(value, (str, tuple, bytes, Mapping))


@functools.cache
def _schema_of(cls: type) -> type[msgspec.Struct]:
    """A Struct with the fields of a dataclass. Converting to the dataclass itself would run its check without end."""
    types = get_type_hints(cls, include_extras=True)
    return msgspec.defstruct(cls.__name__, [(declared.name, types[declared.name]) for declared in fields(cls)])


@dataclass(frozen=True)
class Device(_Checked):
    """Something attached to the machine. The agent works out whose it is.

    A disk that no volume explains counts as foreign. With a whole `handle`, it does so as soon as it is found to have
    no VolumeAttachment. With a pattern, it first gets --disk-grace. Disks with no `handle` can only be counted.
    """

    kind: Literal["disk", "interface"]
    name: str
    id: str = ""
    handle: str = ""  # The CSI volume handle, with `*` for any part that the host cannot know.
    takes_slot: bool = True
    generation: int = 0  # For a disk with no handle: any number that tells it from an earlier disk of its name.
    likely_handles: tuple[str, ...] = ()  # Whole handles that a `handle` with `*` probably stands for.


@dataclass(frozen=True)
class Finding(_Checked):
    """What one source knows about one CSI driver's limit. `origin` says how the agent uses it:

    host       The limit is `slots` less the foreign devices.
    csi        `slots` is the limit that the CSI driver reports.
    deduction  Where no host finding has `slots`, the foreign devices come off the limit that the CSI driver reports.
               If the deduction has `slots`, foreign disks first take the slots that this limit leaves unused.
    """

    driver: str
    slots: Count | None = None  # Before foreign devices come off. None is no opinion.
    basis: str = "slots"  # Where `slots` came from, in a few words.
    origin: Literal["host", "csi", "deduction"] = "host"
    devices: tuple[Device, ...] = ()  # Every attached device, those of Kubernetes too.
    included_disks: Count = 0  # Foreign disks that `slots` already allows for. The first interface always is.
    max_interfaces: Count | None = None  # Set only where interfaces take slots.
    capacity_bytes: Bytes | None = None
    machine_type: str = ""
    unknown_type: bool = False  # The driver knows the platform, but not this machine type. Never guess `slots`.
    notes: tuple[str, ...] = ()
    memo: Mapping[str, str | int | bool] | None = None  # Kept in the report for the driver's own use.
    part: str = ""  # Names a piece of the driver that can fail alone, such as one socket.
    is_in_answer: bool = False  # For a deduction: the CSI answer allows for every foreign disk, so none comes off it.
    root_takes_slot: bool | None = None  # If so, it is among the devices. See `includes_root` for the default.
    # Globs for the driver's volumes that have no disk. Not compared, since the report does not keep them.
    diskless_handles: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_driver_name(self.driver)
        msgspec.json.encode(self)  # Raises for text that no report can hold, such as a file name that is not UTF-8.

    @property
    def includes_root(self) -> bool:
        if self.root_takes_slot is None:
            return self.origin == "host" or self.included_disks > 0
        return self.root_takes_slot


@dataclass(frozen=True)
class RuleSet:
    """The rules in one key of one ConfigMap."""

    config_map: str
    key: str
    rules: Sequence[Rule]

    @property
    def part(self) -> str:
        return f"{self.config_map}/{self.key}"


@dataclass(frozen=True)
class Failure(_Checked):
    """A part that could not be read. Its last good input stays in force."""

    message: str
    part: str = ""  # Empty means the whole driver.
    absent: bool = False  # Nothing is there to answer. If that lasts, the part is gone.
    may_lower_a_limit: bool | None = None  # So a new node waits for it. Unless given, true of the whole driver only.


Reading = Finding | RuleSet | Failure


@dataclass(frozen=True)
class CsiRecord:
    """What the cluster says of one CSI driver's own answer on this node."""

    count: int | None = None  # The last that anyone but the agent wrote. -1 is an unset count, and None no record.
    is_registered: bool = False
    is_shown: bool = False  # It stands in the CSINode's entry, and is not just saved behind the agent's count.
    is_from_kubelet: bool = False
    lowered_from: int | None = None  # The answer that someone else's count replaced before any socket was heard.
    ask_every: float | None = None  # Seconds. Set only for a driver that expects to be asked again.


@dataclass(frozen=True)
class NodeView:
    """What a driver may know about the node."""

    host_root: Path = Path("/")
    kubelet_dir: Path = Path("/var/lib/kubelet")  # As the host names it: resolve it with `on_host`.
    instance_type: str = ""  # From --instance-type only.
    labels: Mapping[str, str] = field(default_factory=dict)
    boot_id: str = ""
    config_maps: Sequence[Json] | None = ()  # None while they cannot be read.
    cloud_api: bool = False
    timeout: float = 15.0  # Seconds that `inspect` may take.
    previous: Sequence[Finding] = ()  # This driver's last good findings, also after a restart.
    provider_id: str = ""  # From the Node's spec.
    csi_records: Mapping[str, CsiRecord] | None = None  # By CSI driver. None where the CSINode cannot be read.
    present_drivers: frozenset[str] = frozenset()  # The CSI drivers with an entry or a socket, or between two.
    uncounted_drivers: frozenset[str] = frozenset()  # CSI drivers with a rule's `slots`, whose disks no driver lists.
    signatures: Path | None = None  # From --signatures.
    csi_sockets: bool = True  # False with --no-csi-sockets.

    def on_host(self, path: str | Path) -> Path:
        return self.host_root / str(path).lstrip("/")


class Driver(Protocol):
    """A plugin that looks at a node and returns findings. Two class attributes are optional.

    `reads_sysfs = False` lets it go on while sysfs is emptied or unreadable, which otherwise counts as its failure.
    `may_lower_a_limit = False` says that a new node need not wait for it while it fails.

    `inspect` runs in a thread of its own at each scan. A logger named after the driver's module follows --log-level.
    """

    def inspect(self, node: NodeView) -> Iterable[Reading]:
        """Looks and never writes. Returns nothing where it does not apply, and raises where it cannot tell."""


@dataclass(frozen=True)
class MachineLimit:
    """What a table says of a machine type that has only its root disk and its first interface."""

    driver: str
    limit: int
    notes: tuple[str, ...] = ()
    details: Mapping[str, object] = field(default_factory=dict)  # Further fields for `lookup -o json`.
    least: int | None = None  # With every network interface, where those take slots.
    by_disk_type: Mapping[str, int] = field(default_factory=dict)  # Lower limits, by a StorageClass's `type`.
    other_drivers: tuple[str, ...] = ()  # Other names under which the CSI driver may run.
    override_label: str = ""  # On a Node with this label, the table does not hold.
    highest_safe_count: int | None = None  # Where `limit` keeps a margin: the most that the platform does allow.
    driver_setting: str = ""  # What sets the CSI driver's own limit, for nodes that can run no agent.

    @property
    def with_every_interface(self) -> int:
        return self.limit if self.least is None else self.least

    @property
    def most(self) -> int:
        """The highest count that hangs no pod."""
        return self.limit if self.highest_safe_count is None else self.highest_safe_count


@runtime_checkable
class Catalogue(Protocol):
    """What a driver with a table of machine types may offer as well."""

    def lookup(self, machine_type: str) -> MachineLimit | None:
        """The limit of a machine type, or None for a type that the table does not know.

        It may raise LookupError to say where the figure is to be had.
        """

    def machine_types(self, like: str) -> Iterable[str]:
        """The table's machine types. With no list of them, the types that resemble `like`, a name or a glob."""
