"""What a snapshot keeps of Deployments and their autoscalers, the agents' DaemonSets and PodDisruptionBudgets."""

import re

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, Metadata, reader_of
from nodeagent.fleet.model.constraints import Constraints, Container, SchedulingSpec
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.selectors import (
    LabelSelector,
    PodSelector,
    expressions_in,
    selector_in_namespace,
    selects,
    tolerates,
)
from nodeagent.fleet.model.storage import PodVolumeFields

CSI_AWARE_FLAG = "--enable-csi-node-aware-scheduling"
PROVIDER_FLAG, PREFIX_FLAG = "--cloud-provider", "--startup-taint-prefix"
OUR_TAINTS = (names.STARTUP_TAINT, names.SWAP_TAINT, names.RESCUE_TAINT)

_AUTOSCALER_IMAGE, _KARPENTER_IMAGE = "cluster-autoscaler", "karpenter"
# RKE2 ships cluster-proportional-autoscaler, which scales DNS, as rancher/hardened-cluster-autoscaler.
_OTHER_PROGRAMS = ("hardened-cluster-autoscaler", "cluster-proportional-autoscaler", "cluster-autoscaler-operator")
_FLAG = re.compile(r"(?<!\S)(--[\w-]+)(?:[= ]+[\"']?([^\s\"'-][^\s\"']*))?")
_GATE_IS_OFF = re.compile(r"NodeOverlay\s*=\s*false", re.IGNORECASE)

Release = tuple[int, int]

# The DaemonSet controller has each of its pods tolerate the taints of a node's conditions.
_CONDITION_TAINTS = "node.kubernetes.io/"


class ClusterAutoscalerContainer(Record):
    release: Release | None  # By its image's tag.
    flags: tuple[tuple[str, str], ...]  # The names and values that bear on slots. A flag alone has an empty value.

    def redacted(self) -> Json:
        """Returns a container that is read as this one, and has nothing else."""
        tag = f":v{self.release[0]}.{self.release[1]}" if self.release else ""
        command = [f"{name}={value}" if value else name for name, value in self.flags]
        return {"image": _AUTOSCALER_IMAGE + tag, "command": command}


class KarpenterContainer(Record):
    ignores_overlays: bool

    def redacted(self) -> Json:
        gates = ["--feature-gates=NodeOverlay=false"] if self.ignores_overlays else []
        return {"image": _KARPENTER_IMAGE, "command": gates}


AutoscalerContainer = ClusterAutoscalerContainer | KarpenterContainer


class _Variable(Fields):
    value: str = ""


class DeploymentContainer(Container):
    image: str = ""
    command: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()

    def autoscaler(self) -> AutoscalerContainer | None:
        program = " ".join((self.image, *self.command[:1]))
        if _AUTOSCALER_IMAGE in self.image and not any(name in program for name in _OTHER_PROGRAMS):
            tag, flags = re.search(r":v?1\.(\d+)", self.image), _FLAG.findall(" ".join(self.command + self.args))
            relevant = tuple(flag for flag in flags if _bears_on_slots(*flag))
            return ClusterAutoscalerContainer((1, int(tag[1])) if tag else None, relevant)
        if _KARPENTER_IMAGE in self.image:
            settings = (*self.command, *self.args, *(variable.value for variable in self.env))
            return KarpenterContainer(ignores_overlays=any(map(_GATE_IS_OFF.search, settings)))
        return None


def _bears_on_slots(flag: str, value: str) -> bool:
    if flag == PREFIX_FLAG:
        return any(key.startswith(value) for key in OUR_TAINTS)
    return flag in (PROVIDER_FLAG, CSI_AWARE_FLAG) or value in OUR_TAINTS


class Deployment(Record):
    template: Pod  # It has the Deployment's key, and only the volumes that all its pods share.
    replicas: int = 1
    keeps_an_old_pod: bool = True  # In an update, until a new one is available.
    is_paused: bool = False


class _TemplateSpec(SchedulingSpec):
    node_name: str = ""
    containers: tuple[DeploymentContainer, ...] = ()
    volumes: tuple[PodVolumeFields, ...] = ()


class _Template(Fields):
    spec: _TemplateSpec = _TemplateSpec()


class _RollingUpdate(Fields):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"

    def most_unavailable(self, replicas: int) -> int:
        """As the Deployment controller works it out: rounded down, but 1 where no pod could be added either."""
        unavailable = _hundredths(self.max_unavailable, replicas) // 100
        return unavailable if unavailable or _hundredths(self.max_surge, replicas) else 1


def _hundredths(amount: int | str, replicas: int) -> int:
    if isinstance(amount, int):
        return 100 * amount
    number = amount.removesuffix("%")  # A manifest's numbers come as text.
    return int(number) * (replicas if amount.endswith("%") else 100) if number.isdecimal() and len(number) <= 10 else 0


class Strategy(Fields):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()

    def keeps_an_old_pod(self, replicas: int) -> bool:
        return self.type == "RollingUpdate" and self.rolling_update.most_unavailable(replicas) < replicas


class _DeploymentSpec(Fields):
    replicas: int = 1
    paused: bool = False
    strategy: Strategy = Strategy()
    template: _Template = _Template()


class DeploymentObject(ApiObject):
    spec: _DeploymentSpec = _DeploymentSpec()


@reader_of(DeploymentObject)
def read_deployment(deployment: DeploymentObject) -> Deployment | None:
    """None for a Deployment whose pods share no volume that may take a slot."""
    spec, template = deployment.spec, _template_of(deployment.metadata, deployment.spec.template.spec)
    keeps_an_old_pod = spec.strategy.keeps_an_old_pod(spec.replicas)
    return Deployment(template, spec.replicas, keeps_an_old_pod, spec.paused) if template.volumes else None


@reader_of(DeploymentObject)
def read_autoscalers(deployment: DeploymentObject) -> list[AutoscalerContainer] | None:
    """None for a Deployment that runs no autoscaler."""
    return [
        found for container in deployment.spec.template.spec.containers if (found := container.autoscaler())
    ] or None


def _template_of(metadata: Metadata, spec: _TemplateSpec) -> Pod:
    entries = (source.read(metadata) for source in spec.volumes)
    return Pod(
        key=metadata.key,
        node=None,
        volumes=tuple(entry for entry in entries if entry and not entry.template),
        constraints=spec.constraints(metadata),
        names_its_node=bool(spec.node_name),
    )


class AgentDaemonSet(Record):
    key: str  # namespace/name
    constraints: Constraints
    has_just_changed: bool  # Its controller has not acted on the latest spec yet.

    def selects(self, node: Node) -> bool:
        taints = (taint for taint in node.taints if not taint.key.startswith(_CONDITION_TAINTS))
        is_tolerated = all(tolerates(self.constraints.tolerations, taint) for taint in taints)
        return is_tolerated and all(
            selects(selector, node.name, node.labels) for selector in self.constraints.selectors
        )


class _DaemonSetMetadata(Metadata):
    generation: int = 0


class _DaemonSetTemplate(Fields):
    spec: SchedulingSpec = SchedulingSpec()


class _DaemonSetSpec(Fields):
    template: _DaemonSetTemplate = _DaemonSetTemplate()


class _DaemonSetStatus(Fields):
    observed_generation: int = 0


class DaemonSetObject(ApiObject):
    metadata: _DaemonSetMetadata = _DaemonSetMetadata()
    spec: _DaemonSetSpec = _DaemonSetSpec()
    status: _DaemonSetStatus = _DaemonSetStatus()


@reader_of(DaemonSetObject)
def read_agent_daemon_set(daemon_set: DaemonSetObject) -> AgentDaemonSet | None:
    """None for any other DaemonSet, and for one that is being deleted."""
    metadata = daemon_set.metadata
    if not names.AGENT_LABELS.items() <= metadata.labels.items() or metadata.deletion_timestamp:
        return None
    has_just_changed = daemon_set.status.observed_generation < metadata.generation
    return AgentDaemonSet(metadata.key, daemon_set.spec.template.spec.constraints(metadata), has_just_changed)


class DisruptionBudget(Record):
    pods: PodSelector
    allowed: int = 0  # Evictions, now.
    lets_unready_go: bool = False  # Without using up one of those.


class _BudgetSpec(Fields):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Fields):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class BudgetObject(ApiObject):
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


@reader_of(BudgetObject)
def read_budget(budget: BudgetObject) -> DisruptionBudget:
    spec, status = budget.spec, budget.status
    is_met = status.current_healthy >= status.desired_healthy > 0
    return DisruptionBudget(
        selector_in_namespace(budget.metadata.namespace, expressions_in(spec.selector)),
        status.disruptions_allowed,
        is_met or spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
    )
