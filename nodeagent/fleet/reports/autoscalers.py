"""What each autoscaler believes of a new node's slots, and what to set. This was read in their source, and not run."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, Fields, typed
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.reports.parts import Item

CLUSTER_AUTOSCALER, KARPENTER = "Cluster Autoscaler", "Karpenter"
CSI_AWARE_FLAG = "--enable-csi-node-aware-scheduling"
CSI_AWARE_FROM = (1, 36)
# It has the flag too, but fails on an empty group unless the provider describes its CSINode, as only Cluster API does.
CSI_AWARE_BROKEN_IN = (1, 35)
KINDS_OF_TAINT_FROM = (1, 29)  # Before that, one flag and one prefix serve for all.
TAINT_KINDS = {
    names.STARTUP_TAINT: "startup-taint",
    names.SWAP_TAINT: "status-taint",
    names.RESCUE_TAINT: "status-taint",
}
OLD_TAINT_KIND = "ignore-taint"
_TAINT_SETTING = "agent.startupTaint: "
_FLAG = re.compile(r"(?<!\S)(--[\w-]+)(?:[= ]+[\"']?([^\s\"'-][^\s\"']*))?")
_TRUE = ("", "1", "t", "true")
_UNLIMITED = "takes a new node to have no limit, so it adds too few for pods with volumes, and catches up node by node."

Release = tuple[int, int]


class Autoscaler(Item):
    name: str
    found_in: str
    believes: str
    settings: tuple[str, ...]  # Lines to add.
    warnings: tuple[str, ...] = ()  # Of what is set already.


class _Container(Fields):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _PodSpec(Fields):
    containers: tuple[_Container, ...] = ()


class _Template(Fields):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Fields):
    template: _Template = _Template()


class DeploymentObject(ApiObject):
    spec: _DeploymentSpec = _DeploymentSpec()


def autoscalers_in(item: Json, cluster: Release) -> Iterator[Autoscaler]:
    """The autoscalers that a Deployment runs."""
    deployment = typed(item, DeploymentObject)
    found_in = f"deployment/{deployment.metadata.key}"
    for container in deployment.spec.template.spec.containers:
        image, words = container.image, container.command + container.args
        if "cluster-autoscaler" in image:
            # Each of its releases is made for the Kubernetes of the same number.
            yield _cluster_autoscaler(found_in, _release_in(image) or cluster, _FLAG.findall(" ".join(words)))
        elif "karpenter" in image:
            yield karpenter(found_in)


def _release_in(image: str) -> Release | None:
    tag = re.search(r":v?1\.(\d+)", image)
    return (1, int(tag[1])) if tag else None


def _taint_kind(key: str, release: Release) -> str:
    """The name of the flag for that taint, which also begins the prefix that does the same."""
    return TAINT_KINDS[key] if release >= KINDS_OF_TAINT_FROM else OLD_TAINT_KIND


def _cluster_autoscaler(found_in: str, release: Release, flags: Sequence[tuple[str, str]]) -> Autoscaler:
    """What a Cluster Autoscaler with these flags believes, and what to set.

    `flags` are names and values. A flag that stands alone has an empty value.
    """
    settings = []
    for key in TAINT_KINDS:
        flag = f"--{_taint_kind(key, release)}"
        if (flag, key) not in flags and (f"--{OLD_TAINT_KIND}", key) not in flags:
            settings.append(f"{flag}={key}")

    last_values = dict(flags)
    is_csi_aware = last_values.get(CSI_AWARE_FLAG, "false").lower() in _TRUE
    if is_csi_aware:
        believes = "gives a new node the count of another in its group, which is our limit."
    elif release < CSI_AWARE_FROM:
        believes = f"{_UNLIMITED} From 1.36, {CSI_AWARE_FLAG} changes that."
    else:
        believes = f"{_UNLIMITED} With {CSI_AWARE_FLAG}, it copies the count of another node in the group."
        settings.append(CSI_AWARE_FLAG)

    warnings = []
    if is_csi_aware and release == CSI_AWARE_BROKEN_IN and last_values.get("--cloud-provider") != "clusterapi":
        warnings.append(
            f"On 1.35, {CSI_AWARE_FLAG} keeps a group with no nodes from growing. Remove the flag, or upgrade to 1.36."
        )
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, f"It {believes}", tuple(settings), tuple(warnings))


def managed_cluster_autoscaler(found_in: str, cluster: Release) -> Autoscaler:
    believes = (
        f"By default it {_UNLIMITED} Your provider runs it, so its flags are fixed, and it may copy our taints "
        "into its picture of a new node, which stops a group from growing. Give the start-up taint its prefix:"
    )
    key = f"{_taint_kind(names.STARTUP_TAINT, cluster)}.cluster-autoscaler.kubernetes.io/volume-limits"
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, believes, (_TAINT_SETTING + key,))


def karpenter(found_in: str) -> Autoscaler:
    believes = f"It {_UNLIMITED} No setting changes that. Keep pods off a new node, in each NodePool's template:"
    return Autoscaler(
        KARPENTER, found_in, believes, (f"startupTaints: [{{key: {names.STARTUP_TAINT}, effect: NoSchedule}}]",)
    )


def karpenter_of(nodes: Iterable[Node]) -> Autoscaler | None:
    """Karpenter, if a node has its label.

    Where the provider runs Karpenter, as in EKS Auto Mode, only its nodes show.
    """
    return next((karpenter(f"node/{node.name}") for node in nodes if "karpenter.sh/nodepool" in node.labels), None)


def startup_taint_for(autoscalers: Iterable[Autoscaler]) -> str:
    lines = (line for each in autoscalers for line in each.settings if line.startswith(_TAINT_SETTING))
    return next(lines, names.STARTUP_TAINT).removeprefix(_TAINT_SETTING)


def on_one_taint(autoscalers: Sequence[Autoscaler]) -> list[Autoscaler]:
    """The autoscalers, with the same start-up taint in all their settings.

    The agent lifts only one key, so all must be told the same.
    """
    key = startup_taint_for(autoscalers)
    return [
        replace(each, settings=tuple(line.replace(names.STARTUP_TAINT, key) for line in each.settings))
        for each in autoscalers
    ]
