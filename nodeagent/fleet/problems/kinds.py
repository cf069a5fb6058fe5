"""Something in a cluster that needs a person, and the table of its kinds. kinds.yaml explains each."""

import enum
import functools
import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Self

import msgspec
import yaml

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import some_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.rules.attach_errors import AttachCause

MOST_OF_A_KIND = 20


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


class HeldBy(Record):
    node: str | None = None
    pod: str | None = None  # namespace/name


class Blockage(Record):
    """What a problem says beside its message, where it is about a volume that a pod waits for, or would."""

    held_by: HeldBy = HeldBy()
    ends_by_itself: bool = False
    attach_cause: AttachCause | None = None

    def document(self) -> Json:
        held_by = {"node": self.held_by.node, "pod": self.held_by.pod}
        document = {"heldBy": held_by, "endsByItself": self.ends_by_itself}
        return document | {"cause": self.attach_cause.value} if self.attach_cause else document


class Problem(Record):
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


class GlossaryEntry(Record, forbid_unknown_fields=True):
    means: str
    do: str
    page: str


@functools.cache
def glossary() -> Mapping[Kind, GlossaryEntry]:
    text = files("nodeagent.fleet.problems").joinpath("kinds.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[Kind, GlossaryEntry])


class Entry(Record):
    problems: Sequence[Problem]  # The gravest first.

    @property
    def first(self) -> Problem:
        return self.problems[0]

    def subjects(self, most: int) -> str:
        named = some_of([each.subject for each in self.problems], most)
        is_many_pods = len(self.problems) > most and all(each.subject.startswith("pod/") for each in self.problems)
        return f"{len(self.problems)} pods: {named}" if is_many_pods else named

    @property
    def message(self) -> str:
        is_an_example = any(each.message != self.first.message for each in self.problems)
        return f"The first of them: {self.first.message}" if is_an_example else self.first.message

    @property
    def rule_lines(self) -> list[str]:
        """The rule that is its remedy, as an item of the chart's `overrides.rules`."""
        if not self.first.rule:
            return []
        return yaml.safe_dump([yaml.safe_load(self.first.rule)], sort_keys=False, default_flow_style=None).splitlines()


def entries_of(problems: Iterable[Problem]) -> tuple[list[Entry], Counter[Kind]]:
    """The entries to show, the gravest first. And by kind, how many problems are in the entries beyond those."""
    by_cause = defaultdict(list)
    for each in sorted(problems, key=_mildness):
        if not each.is_repeated:
            by_cause[each.kind, each.shared_cause or (each.message, each.rule, each.is_warning)].append(each)
    entries: list[Entry] = []
    seen: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for (kind, _), alike in by_cause.items():
        seen[kind] += 1
        if seen[kind] > MOST_OF_A_KIND:
            left_out[kind] += len(alike)
        else:
            entries.append(Entry(alike))
    return entries, left_out


def _mildness(problem: Problem) -> tuple[bool, bool]:
    return problem.is_warning, problem.blockage is not None and problem.blockage.ends_by_itself


def kubectl(*words: str) -> str:
    return f"`{shlex.join(['kubectl', *words])}`"


def delete_pod(pod: Pod) -> str:
    return kubectl("delete", "pod", "-n", pod.namespace, pod.name)


def patch(kind: str, namespace: str, name: str, change: Json) -> str:
    return kubectl("patch", kind, name, "-n", namespace, "-p", json.dumps(change, separators=(",", ":")))
