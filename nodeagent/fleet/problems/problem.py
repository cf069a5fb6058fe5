"""Something in a cluster that needs a person: its cause, and its remedy with the risk and the commands."""

import json
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import yaml

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import some_of
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.problems.kinds import WAIT_KINDS, Kind, Severity
from nodeagent.rules.attach_errors import AttachCause

USUAL_MOVE_SECONDS = 120  # Until then only its age tells a fault from a step of a healthy move.
MOST_OF_A_KIND = 20


class Remedy(Record):
    advice: str = ""  # It quotes the commands.
    commands: tuple[str, ...] = ()  # In the order in which to run them.
    risk: str = ""  # What following the advice costs or may destroy. It is said first.

    def __str__(self) -> str:
        return sentences(self.risk, self.advice)


class OfferedRule(Record):
    """An override rule that would settle a problem. It selects one machine type in one pool, or else one node."""

    driver: str
    field: str
    value: int | str
    machine_type: str
    node_name: str = ""  # Only where the machine type is not known.
    pool_labels: tuple[tuple[str, str], ...] = ()
    absent_labels: tuple[str, ...] = ()  # Labels that would put a node into another pool.
    warning: str = ""  # Where the rule would harm a node that it selects.

    def as_json(self) -> Json:
        rule: Json = {"driver": self.driver}
        if self.absent_labels:
            expressions = [{"key": key, "operator": "DoesNotExist"} for key in self.absent_labels]
            labels = {"matchLabels": dict(self.pool_labels)} if self.pool_labels else {}
            rule["nodeSelector"] = labels | {"matchExpressions": expressions}
        elif self.pool_labels:
            rule["nodeSelector"] = dict(self.pool_labels)
        rule |= {"instanceTypes": [self.machine_type]} if self.machine_type else {"nodes": [self.node_name]}
        return rule | {self.field: self.value}

    def as_list_item(self) -> list[str]:
        """Returns its lines as an item of the chart's `overrides.rules`."""
        return yaml.safe_dump([self.as_json()], sort_keys=False, default_flow_style=None).splitlines()

    def __str__(self) -> str:
        """Returns one line of YAML. Labels and names are users' text, and so get quotes."""
        fields = self.as_json().items()
        texts = (f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in fields)
        return f"{{{', '.join(texts)}}}"


class HeldBy(Record):
    node: str | None = None
    pod: str | None = None  # namespace/name


class Problem(Record):
    """One thing that needs a person. Warnings are Problems too. Every printer, metric and Event reads this type."""

    kind: Kind
    cause: str
    remedy: Remedy = Remedy()
    driver: str | None = None
    subject: str = ""  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME, configmap/NAME and so on.
    node: str | None = None
    rule: OfferedRule | None = None
    only_warns: bool = False  # Whatever its kind: an admin asked for no more, or no pod needs a person yet.
    shared_cause: Hashable = None  # The text joins problems of a kind that share it. By default it is the message.
    is_repeated: bool = False  # Another problem names its cause, so the text leaves it out.
    # The rest is for the WAIT_KINDS.
    held_by: HeldBy = HeldBy()
    ends_by_itself: bool = False
    attach_cause: AttachCause | None = None
    attachment: str | None = None  # The name of the VolumeAttachment that is in the way.
    due_after: int = USUAL_MOVE_SECONDS  # It is reported once the pod has waited so many seconds.

    @property
    def is_warning(self) -> bool:
        return self.only_warns or self.kind.severity is Severity.WARNING

    @property
    def message(self) -> str:
        warning = self.rule.warning if self.rule else ""
        return sys.intern(sentences(self.cause, str(self.remedy), warning))  # Thousands of pods may share it.

    def document(self) -> Json:
        document: Json = {
            "kind": self.kind.value,
            "subject": self.subject,
            "message": self.message,
            "node": self.node,
            "driver": self.driver,
            "rule": str(self.rule) if self.rule else None,
        }
        if self.kind in WAIT_KINDS:
            document["heldBy"] = {"node": self.held_by.node, "pod": self.held_by.pod}
            document["endsByItself"] = self.ends_by_itself
        if self.attach_cause:
            document["cause"] = self.attach_cause.value
        return document


def by_severity(problems: Sequence[Problem]) -> Json:
    """Returns the `problems` and the `warnings` of a report's document."""
    return {
        "problems": [problem.document() for problem in problems if not problem.is_warning],
        "warnings": [problem.document() for problem in problems if problem.is_warning],
    }


class ProblemGroup(Record):
    """Problems that share a cause, which people read as one entry."""

    problems: Sequence[Problem]  # The gravest first.

    @property
    def first(self) -> Problem:
        return self.problems[0]

    def subjects(self, most: int = 3) -> str:
        subjects = [problem.subject for problem in self.problems]
        is_many_pods = len(subjects) > most and all(subject.startswith("pod/") for subject in subjects)
        return f"{len(subjects)} pods: {some_of(subjects, most)}" if is_many_pods else some_of(subjects, most)

    @property
    def message(self) -> str:
        is_an_example = any(_text_of(problem) != _text_of(self.first) for problem in self.problems)
        return f"The first of them: {self.first.message}" if is_an_example else self.first.message


def groups_of(problems: Iterable[Problem]) -> tuple[list[ProblemGroup], Counter[Kind]]:
    """Returns the groups to show, the gravest first, and by kind how many problems are in the groups beyond those."""
    by_cause = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: (problem.is_warning, problem.ends_by_itself)):
        if not problem.is_repeated:
            cause = problem.shared_cause or (problem.message, problem.rule, problem.is_warning)
            by_cause[problem.kind, cause].append(problem)
    groups: list[ProblemGroup] = []
    seen: Counter[Kind] = Counter()
    left_out: Counter[Kind] = Counter()
    for (kind, _), alike in by_cause.items():
        seen[kind] += 1
        if seen[kind] > MOST_OF_A_KIND:
            left_out[kind] += len(alike)
        else:
            groups.append(ProblemGroup(alike))
    return groups, left_out


def _text_of(problem: Problem) -> tuple[str, Remedy]:
    return problem.cause, problem.remedy


def sentences(*parts: str) -> str:
    return ". ".join(filter(None, parts))


def quoted(*commands: str) -> str:
    """Returns the commands as a part of a sentence. Backticks keep each on one line, so that it can be copied."""
    return ", then ".join(f"`{command}`" for command in commands)


def kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def delete_pod(pod: Pod) -> str:
    return kubectl("delete", "pod", "-n", pod.namespace, pod.name)


def patch(kind: str, namespace: str, name: str, change: Json) -> str:
    return kubectl("patch", kind, name, "-n", namespace, "-p", json.dumps(change, separators=(",", ":")))
