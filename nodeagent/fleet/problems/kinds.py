"""Something in a cluster that needs a person, and the table of its kinds. kinds.yaml explains each."""

import enum
from collections.abc import Hashable, Sequence
from typing import Self

import msgspec

from nodeagent.base.objects import Json
from nodeagent.rules.attach_errors import AttachCause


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
    VOLUME_DELAYED = "VolumeDelayed", Severity.WARNING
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
    QUOTA_KEY_MISSPELT = "QuotaKeyMisspelt", Severity.PROBLEM
    NOT_CHECKED = "NotChecked", Severity.PROBLEM


class HeldBy(msgspec.Struct, frozen=True):
    node: str | None = None
    pod: str | None = None  # namespace/name


class Blockage(msgspec.Struct, frozen=True):
    """What a problem says beside its message, where it is about a volume that a pod waits for, or would."""

    held_by: HeldBy = HeldBy()
    ends_by_itself: bool = False
    attach_cause: AttachCause | None = None

    def document(self) -> Json:
        held_by = {"node": self.held_by.node, "pod": self.held_by.pod}
        document = {"heldBy": held_by, "endsByItself": self.ends_by_itself}
        return document | {"cause": self.attach_cause.value} if self.attach_cause else document


class Problem(msgspec.Struct, frozen=True):
    """One thing that needs a person. Warnings are Problems too."""

    kind: Kind
    subject: str  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME, configmap/NAME and so on.
    message: str
    node: str | None = None
    driver: str | None = None
    rule: str | None = None  # For overrides.rules, where a rule is the remedy.
    rule_warning: str | None = None  # The message ends with it too.
    only_warns: bool = False  # Whatever its kind: an admin asked for no more, or no pod needs a person yet.
    blockage: Blockage | None = None
    shared_cause: Hashable = None  # The text joins those of a kind that have the same. By default that is the message.
    is_repeated: bool = False  # Another problem names its cause, so the text leaves it out.

    @property
    def is_warning(self) -> bool:
        return self.only_warns or self.kind.severity is Severity.WARNING

    def document(self) -> Json:
        document = {
            "kind": self.kind.value,
            "subject": self.subject,
            "message": self.message,
            "node": self.node,
            "driver": self.driver,
            "rule": self.rule,
        }
        return document | self.blockage.document() if self.blockage else document


def by_severity(problems: Sequence[Problem]) -> Json:
    """The `problems` and the `warnings` of a report's document."""
    return {
        "problems": [each.document() for each in problems if not each.is_warning],
        "warnings": [each.document() for each in problems if each.is_warning],
    }
