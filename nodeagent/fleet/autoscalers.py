"""What each autoscaler believes of a new node's slots, and what to set. This was read in their source, and not run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nodeagent.base import names
from nodeagent.base.objects import Json, key_of
from nodeagent.base.values import value
from nodeagent.fleet.nodes import Node

CLUSTER_AUTOSCALER, KARPENTER = "Cluster Autoscaler", "Karpenter"
CSI_AWARE_FLAG, CSI_AWARE_FROM = "--enable-csi-node-aware-scheduling", (1, 35)
TAINT_FLAGS = (
    f"--startup-taint={names.STARTUP_TAINT}",
    f"--status-taint={names.SWAP_TAINT}",
    f"--status-taint={names.RESCUE_TAINT}",
)
PREFIXED_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/volume-limits"
PREFIXED_SETTING = f"agent.startupTaint: {PREFIXED_TAINT}"
_UNLIMITED = "takes a new node to have no limit, so it adds too few for pods with volumes, and catches up node by node."


@value
class Autoscaler:
    name: str
    found_in: str
    believes: str
    settings: tuple[str, ...]  # Lines to add.


def autoscalers_in(deployment: Json, is_on_aws: bool) -> Iterator[Autoscaler]:
    found_in = f"deployment/{key_of(deployment)}"
    for container in deployment["spec"]["template"]["spec"]["containers"]:
        image, words = container.get("image", ""), [*(container.get("command") or ()), *(container.get("args") or ())]
        if "cluster-autoscaler" in image:
            yield _cluster_autoscaler(found_in, image, words, is_on_aws)
        elif "karpenter" in image:
            yield karpenter(found_in)


def _cluster_autoscaler(found_in: str, image: str, words: list[str], is_on_aws: bool) -> Autoscaler:
    tag = re.search(r":v?(\d+)\.(\d+)", image)
    lacks_flag = tag is not None and (int(tag[1]), int(tag[2])) < CSI_AWARE_FROM
    settings = [flag for flag in TAINT_FLAGS if flag not in words]
    if {CSI_AWARE_FLAG, f"{CSI_AWARE_FLAG}=true"} & set(words):
        believes = "gives a new node the count of another in its group, which is our limit."
    elif lacks_flag:
        believes = f"{_UNLIMITED} From 1.35, {CSI_AWARE_FLAG} changes that."
    else:
        believes = f"{_UNLIMITED} With {CSI_AWARE_FLAG}, it copies the count of another node in the group."
        settings.append(CSI_AWARE_FLAG)
    if is_on_aws and not lacks_flag:
        believes += " On AWS, that flag has kept empty groups from growing: try it first."
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, f"It {believes}", tuple(settings))


def managed_cluster_autoscaler(found_in: str) -> Autoscaler:
    believes = (
        f"By default it {_UNLIMITED} Your provider runs it, so its flags are fixed, and it may copy our taints "
        "into its picture of a new node, which stops a group from growing. Give the start-up taint its prefix:"
    )
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, believes, (PREFIXED_SETTING,))


def karpenter(found_in: str) -> Autoscaler:
    believes = f"It {_UNLIMITED} No setting changes that. Keep pods off a new node, in each NodePool's template:"
    return Autoscaler(
        KARPENTER, found_in, believes, (f"startupTaints: [{{key: {names.STARTUP_TAINT}, effect: NoSchedule}}]",)
    )


def karpenter_of(nodes: Iterable[Node]) -> Autoscaler | None:
    """Where the provider runs it, as in EKS Auto Mode, only its nodes show."""
    return next((karpenter(f"node/{node.name}") for node in nodes if "karpenter.sh/nodepool" in node.labels), None)


def startup_taint_for(autoscalers: Iterable[Autoscaler]) -> str:
    return PREFIXED_TAINT if any(PREFIXED_SETTING in each.settings for each in autoscalers) else names.STARTUP_TAINT


def on_one_taint(autoscalers: Sequence[Autoscaler]) -> list[Autoscaler]:
    """The agent lifts only one key, so all must be told the same."""
    key = startup_taint_for(autoscalers)
    return [
        replace(each, settings=tuple(line.replace(names.STARTUP_TAINT, key) for line in each.settings))
        for each in autoscalers
    ]
