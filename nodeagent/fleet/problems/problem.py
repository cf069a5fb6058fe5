"""Something in a cluster that needs a person: its cause, and its remedy with the risk and the commands."""

import enum
import json
import shlex
import sys
from collections.abc import Sequence

import yaml

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.problems.kinds import WAIT_KINDS, Kind, Severity

USUAL_MOVE_SECONDS = 120  # Until then only its age tells a fault from a step of a healthy move.


class Remedy(Record):
    """What to do about a problem. Its words are all our own, so a page may show its backticks as code."""

    advice: str = ""  # Where there are commands, it leads up to them.
    commands: tuple[str, ...] = ()  # In the order in which to run them.
    risk: str = ""  # What following the advice costs or may destroy. It is said first.
    afterwards: str = ""  # What is left to do after the commands, or another way.

    def __str__(self) -> str:
        fix = f"{self.advice}: {quoted(*self.commands)}" if self.commands else self.advice
        return sentences(self.risk, fix, self.afterwards)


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
    """One thing that needs a person. Warnings are Problems too. Every printer, metric and Event reads this type.

    The text shows the problems that share a kind, a cause and advice as one entry. So `cause` says what several
    subjects may have in common, and `detail` what holds for this subject alone. Each is one or more sentences.
    """

    kind: Kind
    cause: str
    remedy: Remedy = Remedy()
    driver: str | None = None
    subject: str = ""  # As kubectl names it: node/NAME, pod/NAMESPACE/NAME, configmap/NAME and so on.
    node: str | None = None
    rule: OfferedRule | None = None
    detail: str = ""
    only_warns: bool = False  # Whatever its kind: an admin asked for no more, or no pod needs a person yet.
    # The rest is for the WAIT_KINDS.
    held_by: HeldBy = HeldBy()
    ends_by_itself: bool = False
    cause_name: enum.StrEnum | None = None  # Of a failed attach, a failed mount or an unbound claim.
    attachment: str | None = None  # The name of the VolumeAttachment that is in the way.
    due_after: float = USUAL_MOVE_SECONDS  # It is reported once the pod has waited so many seconds.

    @property
    def is_warning(self) -> bool:
        return self.only_warns or self.kind.severity is Severity.WARNING

    @property
    def is_of_a_waiting_pod(self) -> bool:
        return self.kind in WAIT_KINDS and self.subject.startswith("pod/") and not self.is_warning

    @property
    def explanation(self) -> str:
        return sentences(self.cause, self.detail)

    @property
    def message(self) -> str:
        warning = self.rule.warning if self.rule else ""
        return sys.intern(sentences(self.explanation, str(self.remedy), warning))  # Thousands of pods may share it.

    def document(self) -> Json:
        document: Json = {
            "kind": self.kind.value,
            "subject": self.subject,
            "message": self.message,
            "commands": list(self.remedy.commands),
            "node": self.node,
            "driver": self.driver,
            "rule": str(self.rule) if self.rule else None,
        }
        if self.kind in WAIT_KINDS:
            document["heldBy"] = {"node": self.held_by.node, "pod": self.held_by.pod}
            document["endsByItself"] = self.ends_by_itself
        if self.cause_name:
            document["cause"] = self.cause_name.value
        return document


def by_severity(problems: Sequence[Problem]) -> Json:
    """Returns the `problems` and the `warnings` of a report's document."""
    return {
        "problems": [problem.document() for problem in problems if not problem.is_warning],
        "warnings": [problem.document() for problem in problems if problem.is_warning],
    }


def sentences(*parts: str) -> str:
    return ". ".join(filter(None, parts))


def quoted(*commands: str) -> str:
    """Returns the commands as a part of a sentence. Backticks keep each on one line, so that it can be copied."""
    return ", then ".join(f"`{command}`" for command in commands)


def kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def volume_limits(*words: str) -> str:
    return shlex.join([names.PRODUCT, *words])


def explain_command(pod: Pod) -> str:
    return volume_limits("explain", "pod", pod.name, "-n", pod.namespace)


def list_pods_on(node_name: str) -> str:
    return kubectl("get", "pods", "-A", f"--field-selector=spec.nodeName={node_name}")


def delete_pod(pod: Pod) -> str:
    return kubectl("delete", "pod", "-n", pod.namespace, pod.name)


def patch(kind: str, namespace: str, name: str, change: Json) -> str:
    return kubectl("patch", kind, name, "-n", namespace, "-p", json.dumps(change, separators=(",", ":")))


def describe(kind: str, key: str) -> str:
    """The command that describes an object. `key` is its name, or its namespace/name."""
    namespace, _, name = key.rpartition("/")
    return kubectl("describe", kind, "-n", namespace, name) if namespace else kubectl("describe", kind, name)
