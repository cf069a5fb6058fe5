"""What a snapshot keeps of a pod."""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodeagent.base import names
from nodeagent.base.objects import (
    Json,
    annotations_of,
    created_at,
    dig,
    is_terminating,
    key_of,
    labels_of,
    ready_status,
)
from nodeagent.fleet.model.selectors import (
    NodeSelector,
    Toleration,
    read_selector,
    read_toleration,
    selector_of_labels,
    shared,
)
from nodeagent.fleet.model.storage import PodVolume, is_live, pod_volumes


class Owner(NamedTuple):
    kind: str  # With its API group, but for the core's.
    name: str
    uid: str


STATEFUL_SET, REPLICA_SET, JOB, DAEMON_SET = "StatefulSet.apps", "ReplicaSet.apps", "Job.batch", "DaemonSet.apps"
LIMIT_EXCEEDED = "VolumeAttachmentLimitExceeded"  # The kubelet's reason for failing a pod whose attach was refused.


class Constraints(NamedTuple):
    selectors: tuple[NodeSelector, ...] = ()  # All must select the node.
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True, slots=True)
class Pod:
    key: str  # namespace/name
    node: str | None
    volumes: tuple[PodVolume, ...]
    uid: str = ""
    version: str = ""
    owner: Owner | None = None
    constraints: Constraints = Constraints()  # noqa: RUF009
    created: float = 0
    revision: str = ""  # Of its StatefulSet.
    priority: int = 0
    may_preempt: bool = True
    is_pending: bool = False
    is_ready: bool = False
    has_started: bool = False  # Any container, at any time.
    is_terminating: bool = False
    is_short_of_slots: bool = False  # By the scheduler's word, on some node.
    is_ready_agent: bool = False
    is_observing_agent: bool = False  # It writes nothing, not even a report.
    opts_out_of_rescue: bool = False
    vouches_for_owner: bool = False  # Its author says that its owner would make it again.
    follows_other_pods: bool = False  # It must share a node with them.
    names_its_node: bool = False  # Its creator set nodeName, so no scheduler had a say.

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def ordinal(self) -> int:
        """Its number in a StatefulSet, or -1 where its name ends in none."""
        number = self.name.rpartition("-")[2]
        return int(number) if number.isdecimal() else -1

    def is_but_for_its_version(self, other: "Pod") -> bool:
        return replace(self, version=other.version) == other


def read_pod(pod: Json) -> Pod | None:
    """None for one that has ended, and for one that has no volumes and is no agent."""
    volumes = tuple(pod_volumes(pod))
    is_agent = names.AGENT_LABELS.items() <= labels_of(pod).items()
    if not is_live(pod) or not (volumes or is_agent):
        return None
    is_pending, is_ready = dig(pod, "status", "phase") == "Pending", ready_status(pod) == "True"
    marks = rescue_marks(pod)
    return Pod(
        key=key_of(pod),
        node=pod["spec"].get("nodeName"),
        volumes=volumes,
        uid=pod["metadata"]["uid"],
        version=pod["metadata"]["resourceVersion"],
        owner=read_owner(pod),
        constraints=_read_constraints(pod["spec"]),
        created=created_at(pod),
        revision=sys.intern(labels_of(pod).get("controller-revision-hash", "")),
        priority=pod["spec"].get("priority", 0),
        may_preempt=pod["spec"].get("preemptionPolicy") != "Never",
        is_pending=is_pending,
        is_ready=is_ready,
        has_started=not is_pending or _any_container_started(pod["status"]),
        is_terminating=is_terminating(pod),
        is_short_of_slots=is_pending and "exceed max volume count" in scheduler_says(pod),
        is_ready_agent=is_agent and is_ready,
        is_observing_agent=is_agent and "--dry-run" in (pod["spec"]["containers"][0].get("args") or ()),
        opts_out_of_rescue="false" in marks,
        vouches_for_owner="true" in marks,
        follows_other_pods=_follows_other_pods(pod["spec"]),
        names_its_node=_names_its_node(pod),
    )


def read_failed_pod(pod: Json) -> Pod | None:
    """None unless the kubelet failed it because its node was full."""
    if is_live(pod) or pod["status"].get("reason") != LIMIT_EXCEEDED:
        return None
    return Pod(key_of(pod), pod["spec"].get("nodeName"), tuple(pod_volumes(pod)), owner=read_owner(pod))


def scheduler_says(pod: Json) -> str:
    conditions = dig(pod, "status", "conditions") or ()
    return next((each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), "")


def rescue_marks(item: Json) -> set[str]:
    """What the label and the annotation of a pod or a namespace say."""
    return {marks.get(names.RESCUE_MARK, "").strip().lower() for marks in (labels_of(item), annotations_of(item))}


def read_owner(pod: Json) -> Owner | None:
    for reference in pod["metadata"].get("ownerReferences") or ():
        if reference.get("controller"):
            group = reference["apiVersion"].rpartition("/")[0]
            return shared(Owner(f"{reference['kind']}.{group}".rstrip("."), reference["name"], reference["uid"]))
    return None


def _read_constraints(spec: Json) -> Constraints:
    selectors = []
    if labels := spec.get("nodeSelector"):
        selectors.append(selector_of_labels(labels))
    if system := dig(spec, "os", "name"):
        selectors.append(selector_of_labels({names.OS_LABEL: system}))
    affinity = read_selector(dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"))
    if affinity is not None:
        selectors.append(affinity)
    return shared(Constraints(tuple(selectors), tuple(map(read_toleration, spec.get("tolerations") or ()))))


def _follows_other_pods(spec: Json) -> bool:
    terms = dig(spec, "affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution") or ()
    return any(term["topologyKey"] == names.HOSTNAME_LABEL for term in terms)


def _names_its_node(pod: Json) -> bool:
    """A binding leaves no manager of that field."""
    records = pod["metadata"].get("managedFields") or ()
    return any(dig(record, "fieldsV1", "f:spec", "f:nodeName") is not None for record in records)


def _any_container_started(status: Json) -> bool:
    """A pod is also Pending while its init containers run."""
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    for container in (container for kind in kinds for container in status.get(kind) or ()):
        states = {*(container.get("state") or ()), *(container.get("lastState") or ())}
        if states & {"running", "terminated"} or container.get("restartCount") or container.get("containerID"):
            return True
    return False
