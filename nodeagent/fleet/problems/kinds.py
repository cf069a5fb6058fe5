"""Something in a cluster that needs a person, and the table of its kinds. docs/troubleshooting.md explains each."""

import enum
from collections.abc import Sequence
from typing import Self

import msgspec

from nodeagent.base.objects import Json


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

    # A node's agent
    NO_AGENT = "NoAgent", Severity.PROBLEM
    NO_REPORT = "NoReport", Severity.PROBLEM
    SOURCE_FAILING = "SourceFailing", Severity.PROBLEM
    UNKNOWN_TYPE = "UnknownType", Severity.PROBLEM

    # A node's limit and slots
    NOT_ENFORCED = "NotEnforced", Severity.PROBLEM
    HOLDER_MISSING = "HolderMissing", Severity.PROBLEM
    LIMIT_LEARNED = "LimitLearned", Severity.PROBLEM
    LIMIT_DEPENDS_ON_DISK_TYPE = "LimitDependsOnDiskType", Severity.PROBLEM
    LIMIT_BELOW_USE = "LimitBelowUse", Severity.WARNING
    SLOTS_STRANDED = "SlotsStranded", Severity.WARNING
    NODE_FULL = "NodeFull", Severity.WARNING
    ATTACHMENT_LEFTOVER = "AttachmentLeftover", Severity.WARNING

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


class Problem(msgspec.Struct, frozen=True):
    """One thing that needs a person. Warnings are Problems too."""

    kind: Kind
    subject: str  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME or configmap/NAME.
    message: str
    node: str | None = None
    driver: str | None = None
    rule: str | None = None  # For overrides.rules, where a rule is the remedy.
    rule_warning: str | None = None  # The message ends with it too.
    is_meant: bool = False  # An admin asked for no more, which makes it a warning whatever its kind.

    @property
    def is_warning(self) -> bool:
        return self.is_meant or self.kind.severity is Severity.WARNING

    def document(self) -> Json:
        return {
            "kind": self.kind.value,
            "subject": self.subject,
            "message": self.message,
            "node": self.node,
            "driver": self.driver,
            "rule": self.rule,
        }


def has_a_problem(problems: Sequence[Problem]) -> bool:
    """Whether any is more than a warning."""
    return not all(each.is_warning for each in problems)


def by_severity(problems: Sequence[Problem]) -> Json:
    """The `problems` and the `warnings` of a report's document."""
    return {
        "problems": [each.document() for each in problems if not each.is_warning],
        "warnings": [each.document() for each in problems if each.is_warning],
    }
