"""What a snapshot keeps of the containers that run Cluster Autoscaler or Karpenter."""

import re

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import Fields
from nodeagent.fleet.model.constraints import Container

CSI_AWARE_FLAG = "--enable-csi-node-aware-scheduling"
PROVIDER_FLAG, PREFIX_FLAG = "--cloud-provider", "--startup-taint-prefix"
OUR_TAINTS = (names.STARTUP_TAINT, names.SWAP_TAINT, names.RESCUE_TAINT)

_AUTOSCALER_IMAGE, _KARPENTER_IMAGE = "cluster-autoscaler", "karpenter"
# RKE2 ships cluster-proportional-autoscaler, which scales DNS, as rancher/hardened-cluster-autoscaler.
_OTHER_PROGRAMS = ("hardened-cluster-autoscaler", "cluster-proportional-autoscaler", "cluster-autoscaler-operator")
_FLAG = re.compile(r"(?<!\S)(--[\w-]+)(?:[= ]+[\"']?([^\s\"'-][^\s\"']*))?")
_GATE_IS_OFF = re.compile(r"NodeOverlay\s*=\s*false", re.IGNORECASE)

Release = tuple[int, int]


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
