"""What a snapshot keeps of a Deployment."""

import msgspec

from nodeagent.base.schema import ApiObject, Fields, Metadata, reader_of
from nodeagent.fleet.model.constraints import SchedulingSpec
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.storage import PodVolumeFields


class Deployment(msgspec.Struct, frozen=True):
    template: Pod  # It has the Deployment's key, and only the volumes that all its pods share.
    replicas: int = 1
    keeps_an_old_pod: bool = True  # In an update, until a new one is available.
    is_paused: bool = False


class _TemplateSpec(SchedulingSpec):
    node_name: str = ""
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
    percent = amount.removesuffix("%")
    return int(percent) * replicas if percent.isdecimal() else 0


class _Strategy(Fields):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _DeploymentSpec(Fields):
    replicas: int = 1
    paused: bool = False
    strategy: _Strategy = _Strategy()
    template: _Template = _Template()

    def keeps_an_old_pod(self) -> bool:
        is_rolling = self.strategy.type == "RollingUpdate"
        return is_rolling and self.strategy.rolling_update.most_unavailable(self.replicas) < self.replicas


class DeploymentObject(ApiObject):
    spec: _DeploymentSpec = _DeploymentSpec()


@reader_of(DeploymentObject)
def read_deployment(deployment: DeploymentObject) -> Deployment | None:
    """None for a Deployment whose pods share no volume that may take a slot."""
    spec, template = deployment.spec, _template_of(deployment.metadata, deployment.spec.template.spec)
    return Deployment(template, spec.replicas, spec.keeps_an_old_pod(), spec.paused) if template.volumes else None


def _template_of(metadata: Metadata, spec: _TemplateSpec) -> Pod:
    entries = (source.read(metadata) for source in spec.volumes)
    return Pod(
        key=metadata.key,
        node=None,
        volumes=tuple(entry for entry in entries if entry and not entry.template),
        constraints=spec.constraints(metadata),
        names_its_node=bool(spec.node_name),
    )
