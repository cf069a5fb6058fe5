"""The table of the kinds of problem. kinds.yaml explains each, for a reader who has not met it."""

import enum
import functools
from collections.abc import Mapping
from importlib.resources import files
from typing import Self

import msgspec

from nodeagent.base.records import Record


class Severity(enum.Enum):
    PROBLEM = enum.auto()  # `--check` exits with 1.
    WARNING = enum.auto()  # Worth knowing. `--check` passes over it.


class Kind(enum.StrEnum):
    """A kind of problem: the name that users see and script against, with its severity."""

    severity: Severity

    def __new__(cls, name: str, severity: Severity) -> Self:
        kind = str.__new__(cls, name)
        kind._value_, kind.severity = name, severity
        return kind

    # A pod
    POD_STUCK = "PodStuck", Severity.PROBLEM
    ATTACH_FAILING = "AttachFailing", Severity.PROBLEM
    PODS_FAILED_AT_LIMIT = "PodsFailedAtLimit", Severity.PROBLEM
    POD_FITS_NOWHERE = "PodFitsNowhere", Severity.PROBLEM

    # A volume that a pod waits for, or would
    VOLUME_HELD_BY_POD = "VolumeHeldByPod", Severity.PROBLEM
    VOLUME_HELD_BY_DEAD_NODE = "VolumeHeldByDeadNode", Severity.PROBLEM
    UNMOUNT_STUCK = "UnmountStuck", Severity.PROBLEM
    DETACH_FAILING = "DetachFailing", Severity.PROBLEM
    ATTACHMENT_ORPHANED = "AttachmentOrphaned", Severity.PROBLEM
    ATTACHER_DOWN = "AttacherDown", Severity.PROBLEM
    DRIVER_MISSING = "DriverMissing", Severity.PROBLEM
    MOUNT_FAILING = "MountFailing", Severity.PROBLEM
    CLAIM_UNBOUND = "ClaimUnbound", Severity.PROBLEM
    VOLUME_HAS_NO_NODE = "VolumeHasNoNode", Severity.PROBLEM
    WAIT_UNEXPLAINED = "WaitUnexplained", Severity.PROBLEM
    VOLUME_DELAYED = "VolumeDelayed", Severity.PROBLEM
    ROLLOUT_WILL_HANG = "RolloutWillHang", Severity.WARNING

    # A node's agent
    NO_AGENT = "NoAgent", Severity.PROBLEM
    NO_REPORT = "NoReport", Severity.PROBLEM
    SOURCE_FAILING = "SourceFailing", Severity.PROBLEM
    UNKNOWN_TYPE = "UnknownType", Severity.PROBLEM

    # A node's limit and slots
    NOT_ENFORCED = "NotEnforced", Severity.PROBLEM
    HOLDER_MISSING = "HolderMissing", Severity.PROBLEM
    PIN_LEFTOVER = "PinLeftover", Severity.PROBLEM
    LIMIT_LEARNED = "LimitLearned", Severity.PROBLEM
    LIMIT_DEPENDS_ON_DISK_TYPE = "LimitDependsOnDiskType", Severity.PROBLEM
    LIMIT_BELOW_USE = "LimitBelowUse", Severity.WARNING
    SLOTS_STRANDED = "SlotsStranded", Severity.WARNING
    NODE_FULL = "NodeFull", Severity.WARNING
    ATTACHMENT_LEFTOVER = "AttachmentLeftover", Severity.WARNING

    # A pool
    SLOTS_RUN_OUT_FIRST = "SlotsRunOutFirst", Severity.WARNING

    # An autoscaler
    AUTOSCALER_MISLED = "AutoscalerMisled", Severity.PROBLEM
    SLOT_REQUESTS_PAUSED = "SlotRequestsPaused", Severity.WARNING
    SLOT_REQUEST_LEFTOVER = "SlotRequestLeftover", Severity.PROBLEM

    # A count, beside the tables
    COUNT_TOO_HIGH = "CountTooHigh", Severity.PROBLEM
    COUNT_AT_RISK = "CountAtRisk", Severity.WARNING
    COUNT_MISSING = "CountMissing", Severity.WARNING

    # Override rules
    RULES_BROKEN = "RulesBroken", Severity.PROBLEM
    RULES_UNLABELLED = "RulesUnlabelled", Severity.PROBLEM
    RULE_MATCHES_NO_NODE = "RuleMatchesNoNode", Severity.PROBLEM
    RULE_DRIVER_MISSPELT = "RuleDriverMisspelt", Severity.PROBLEM
    RULE_LEAVES_NO_SLOTS = "RuleLeavesNoSlots", Severity.PROBLEM
    RULE_ABOVE_DISCOVERED = "RuleAboveDiscovered", Severity.WARNING

    # Quota, and the report itself
    CONTROLLER_DOWN = "ControllerDown", Severity.PROBLEM
    QUOTA_EXCEEDED = "QuotaExceeded", Severity.PROBLEM
    QUOTA_KEY_MISSPELT = "QuotaKeyMisspelt", Severity.PROBLEM
    NOT_CHECKED = "NotChecked", Severity.PROBLEM


# These are about a volume that a pod waits for, or would. Their JSON says what holds it, and whether that ends.
WAIT_KINDS = {
    Kind.POD_STUCK,
    Kind.ATTACH_FAILING,
    Kind.POD_FITS_NOWHERE,
    Kind.VOLUME_HELD_BY_POD,
    Kind.VOLUME_HELD_BY_DEAD_NODE,
    Kind.UNMOUNT_STUCK,
    Kind.DETACH_FAILING,
    Kind.ATTACHMENT_ORPHANED,
    Kind.ATTACHER_DOWN,
    Kind.DRIVER_MISSING,
    Kind.MOUNT_FAILING,
    Kind.CLAIM_UNBOUND,
    Kind.VOLUME_HAS_NO_NODE,
    Kind.WAIT_UNEXPLAINED,
    Kind.VOLUME_DELAYED,
    Kind.ROLLOUT_WILL_HANG,
}


class GlossaryEntry(Record, forbid_unknown_fields=True):
    summary: str
    means: str
    do: str
    notes: str = ""


@functools.cache
def glossary() -> Mapping[Kind, GlossaryEntry]:
    text = files("nodeagent.fleet.problems").joinpath("kinds.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[Kind, GlossaryEntry])
