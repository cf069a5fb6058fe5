"""What each autoscaler believes of a new node's slots, and what to set. docs/autoscalers.md has the evidence."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields, typed
from nodeagent.base.text import some_of
from nodeagent.fleet.karpenter.overlays import is_switched_on
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.autoscalers import (
    CLUSTER_AUTOSCALER,
    KARPENTER,
    lacks_startup_taint,
    paused_drivers,
    pods_that_no_new_node_holds,
    startup_taint_of,
)
from nodeagent.fleet.problems.kinds import Kind, Problem

CSI_AWARE_FLAG = "--enable-csi-node-aware-scheduling"
CSI_AWARE_FROM, CSI_AWARE_BY_DEFAULT_FROM = (1, 36), (1, 37)
# It has the flag too, but fails on an empty group unless the provider describes its CSINode, as only Cluster API does.
CSI_AWARE_BROKEN_IN = (1, 35)
KINDS_OF_TAINT_FROM = (1, 29)  # Before that, one flag and one prefix serve for all.
TAINT_KINDS = {
    names.STARTUP_TAINT: "startup-taint",
    names.SWAP_TAINT: "status-taint",
    names.RESCUE_TAINT: "status-taint",
}
OLD_TAINT_KIND = "ignore-taint"
_AUTOSCALER_IMAGE, _KARPENTER_IMAGE = "cluster-autoscaler", "karpenter"
# RKE2 ships cluster-proportional-autoscaler, which scales DNS, as rancher/hardened-cluster-autoscaler.
_OTHER_PROGRAMS = ("hardened-cluster-autoscaler", "cluster-proportional-autoscaler", "cluster-autoscaler-operator")
_PROVIDER_FLAG, _PREFIX_FLAG = "--cloud-provider", "--startup-taint-prefix"
_TAINT_SETTING = "agent.startupTaint: "
_FLAG = re.compile(r"(?<!\S)(--[\w-]+)(?:[= ]+[\"']?([^\s\"'-][^\s\"']*))?")
_TRUE = ("", "1", "t", "true")
_UNLIMITED = "takes a new node to have no limit, so it adds too few for pods with volumes, and catches up node by node."
_FROM_ZERO = "A group with no node still grows node by node, so keep one node in each."
_COPIES = f"It gives a new node the count of another in its group, which is our limit. {_FROM_ZERO}"
_GATE_IS_OFF = re.compile(r"NodeOverlay\s*=\s*false", re.IGNORECASE)
POOLS_NAMED = 5

Release = tuple[int, int]


class Autoscaler(Record):
    name: str
    found_in: str
    believes: str
    settings: tuple[str, ...]  # Lines to add.
    warnings: tuple[str, ...] = ()  # Of what is set already.
    knows_new_limits: bool = False


class _Variable(Fields):
    value: str = ""


class _Container(Fields):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()

    def flags(self) -> list[tuple[str, str]]:
        return _FLAG.findall(" ".join(self.command + self.args))

    def is_cluster_autoscaler(self) -> bool:
        program = " ".join((self.image, *self.command[:1]))
        return _AUTOSCALER_IMAGE in self.image and not any(name in program for name in _OTHER_PROGRAMS)

    def turns_overlays_off(self) -> bool:
        settings = (*self.command, *self.args, *(variable.value for variable in self.env))
        return any(map(_GATE_IS_OFF.search, settings))


class _PodSpec(Fields):
    containers: tuple[_Container, ...] = ()


class _Template(Fields):
    spec: _PodSpec = _PodSpec()


class _DeploymentSpec(Fields):
    template: _Template = _Template()


class DeploymentObject(ApiObject):
    spec: _DeploymentSpec = _DeploymentSpec()


def autoscalers_in(item: Json, cluster: Release, fleet: Fleet) -> Iterator[Autoscaler]:
    """The autoscalers that a Deployment runs."""
    deployment = typed(item, DeploymentObject)
    found_in = f"deployment/{deployment.metadata.key}"
    for container in deployment.spec.template.spec.containers:
        if container.is_cluster_autoscaler():
            # Each of its releases is made for the Kubernetes of the same number.
            yield _cluster_autoscaler(found_in, _release_in(container.image) or cluster, container.flags())
        elif _KARPENTER_IMAGE in container.image:
            yield karpenter(found_in, fleet, ignores_overlays=container.turns_overlays_off())


def telling_parts_of(item: Json) -> list[Json]:
    """For each of a Deployment's containers, no more than `autoscalers_in` needs to give the same answer."""
    return [_telling_parts(container) for container in typed(item, DeploymentObject).spec.template.spec.containers]


def _telling_parts(container: _Container) -> Json:
    if container.is_cluster_autoscaler():
        release = _release_in(container.image)
        image = f"{_AUTOSCALER_IMAGE}:v{release[0]}.{release[1]}" if release else _AUTOSCALER_IMAGE
        kept = [f"{name}={value}" if value else name for name, value in container.flags() if _is_telling(name, value)]
        return {"image": image, "command": kept}
    if _KARPENTER_IMAGE in container.image:
        gates = ["--feature-gates=NodeOverlay=false"] if container.turns_overlays_off() else []
        return {"image": _KARPENTER_IMAGE, "command": gates}
    return {}


def _is_telling(flag: str, value: str) -> bool:
    if flag == _PREFIX_FLAG:
        return any(key.startswith(value) for key in TAINT_KINDS)
    return flag in (_PROVIDER_FLAG, CSI_AWARE_FLAG) or value in TAINT_KINDS


def _release_in(image: str) -> Release | None:
    tag = re.search(r":v?1\.(\d+)", image)
    return (1, int(tag[1])) if tag else None


def _is_csi_aware(release: Release, flags: Sequence[tuple[str, str]]) -> bool:
    given = dict(flags).get(CSI_AWARE_FLAG)
    return release >= CSI_AWARE_BY_DEFAULT_FROM if given is None else given.lower() in _TRUE


def _taint_kind(key: str, release: Release) -> str:
    """The name of the flag for that taint, which also begins the prefix that does the same."""
    return TAINT_KINDS[key] if release >= KINDS_OF_TAINT_FROM else OLD_TAINT_KIND


def _cluster_autoscaler(found_in: str, release: Release, flags: Sequence[tuple[str, str]]) -> Autoscaler:
    """What a Cluster Autoscaler with these flags believes, and what to set.

    `flags` are names and values. A flag that stands alone has an empty value.
    """
    settings = []
    prefixes = tuple(value for name, value in flags if name == _PREFIX_FLAG and value)
    for key in TAINT_KINDS:
        flag = f"--{_taint_kind(key, release)}"
        if (flag, key) not in flags and (f"--{OLD_TAINT_KIND}", key) not in flags and not key.startswith(prefixes):
            settings.append(f"{flag}={key}")

    is_csi_aware = _is_csi_aware(release, flags)
    if is_csi_aware:
        believes = _COPIES
    elif release < CSI_AWARE_FROM:
        believes = f"It {_UNLIMITED} From 1.36, {CSI_AWARE_FLAG} changes that."
    else:
        believes = (
            f"It {_UNLIMITED} With {CSI_AWARE_FLAG}, it copies the count of another node in the group. {_FROM_ZERO}"
        )
        settings.append(CSI_AWARE_FLAG)

    warnings = []
    if is_csi_aware and release == CSI_AWARE_BROKEN_IN and dict(flags).get(_PROVIDER_FLAG) != "clusterapi":
        warnings.append(
            f"On 1.35, {CSI_AWARE_FLAG} keeps a group with no nodes from growing. Remove the flag, or upgrade to 1.36."
        )
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, believes, tuple(settings), tuple(warnings), is_csi_aware)


def managed_cluster_autoscaler(found_in: str, cluster: Release) -> Autoscaler:
    is_csi_aware = _is_csi_aware(cluster, ())
    by_default = _COPIES if is_csi_aware else f"By default it {_UNLIMITED}"
    believes = (
        f"{by_default} Your provider runs it, so its flags are fixed, and it may copy our taints "
        "into its picture of a new node, which stops a group from growing. Give the start-up taint its prefix:"
    )
    key = f"{_taint_kind(names.STARTUP_TAINT, cluster)}.cluster-autoscaler.kubernetes.io/volume-limits"
    return Autoscaler(CLUSTER_AUTOSCALER, found_in, believes, (_TAINT_SETTING + key,), knows_new_limits=is_csi_aware)


def karpenter(found_in: str, fleet: Fleet, ignores_overlays: bool = False) -> Autoscaler:
    """What Karpenter believes, and what its NodePools lack. Where those were not read, they may all lack it."""
    is_on, settings, warnings = is_switched_on(fleet.snapshot), [], []
    knows_new_limits = is_on and not ignores_overlays and not paused_drivers(fleet.snapshot)
    if knows_new_limits:
        believes = "For pods with a slot request, it takes a new node's limit from our NodeOverlays."
    elif is_on:
        believes = f"While slot requests do not work, it {_UNLIMITED}"
    else:
        believes = f"It {_UNLIMITED} karpenter.enabled changes that, at a cost: see docs/karpenter.md."
    if is_on and ignores_overlays:
        warnings.append("Its feature gate NodeOverlay is off, so it launches no node for a pod with a slot request.")

    pools = fleet.snapshot.node_pools or {}
    lacking = sorted(name for name, pool in pools.items() if lacks_startup_taint(fleet, pool))
    if lacking or not pools:
        where = f"the template of {some_of(lacking, POOLS_NAMED)}" if lacking else "each NodePool's template"
        believes += f" Keep pods off a new node, in {where}:"
        settings.append(f"startupTaints: [{{key: {startup_taint_of(fleet)}, effect: NoSchedule}}]")
    return Autoscaler(KARPENTER, found_in, believes, tuple(settings), tuple(warnings), knows_new_limits)


def karpenter_of(fleet: Fleet) -> Autoscaler | None:
    """Karpenter, if a node has its label or there is a NodePool.

    Where the provider runs Karpenter, as in EKS Auto Mode, only those show.
    """
    nodes = (f"node/{name}" for name, node in fleet.snapshot.nodes.items() if names.NODE_POOL_LABEL in node.labels)
    pools = (f"nodepool/{name}" for name in fleet.snapshot.node_pools or ())
    found_in = next(nodes, None) or next(pools, None)
    return karpenter(found_in, fleet) if found_in else None


def cluster_autoscaler_problems(fleet: Fleet, autoscalers: Sequence[Autoscaler]) -> Iterator[Problem]:
    """The problems that only `audit` can give, since only it looks for Cluster Autoscaler."""
    found = next((each for each in autoscalers if each.name == CLUSTER_AUTOSCALER), None)
    if found is None:
        return
    if is_switched_on(fleet.snapshot):
        message = (
            "a pod with a slot request does not make a group of Cluster Autoscaler grow from zero. Keep one node in "
            f"each group, or give those pods the label {names.SLOT_REQUESTS_LABEL}=false"
        )
        yield Problem(Kind.AUTOSCALER_MISLED, found.found_in, message, only_warns=True)
    is_alone = all(each.name == CLUSTER_AUTOSCALER for each in autoscalers)
    if is_alone and not found.knows_new_limits:
        yield from pods_that_no_new_node_holds(fleet, CLUSTER_AUTOSCALER, fleet.nodes.values())


def startup_taint_for(autoscalers: Iterable[Autoscaler]) -> str:
    lines = (line for each in autoscalers for line in each.settings if line.startswith(_TAINT_SETTING))
    return next(lines, names.STARTUP_TAINT).removeprefix(_TAINT_SETTING)


def without_the_chart(autoscaler: Autoscaler) -> Autoscaler:
    """What is left to say of it where no agent will run. A start-up taint would never be lifted there."""
    if autoscaler.knows_new_limits:
        return replace(autoscaler, believes=f"It gives a new node the count of another. {_FROM_ZERO}", settings=())
    settings = tuple(line for line in autoscaler.settings if line == CSI_AWARE_FLAG)
    return replace(autoscaler, believes=f"It {_UNLIMITED}", settings=settings)


def on_one_taint(autoscalers: Sequence[Autoscaler]) -> list[Autoscaler]:
    """The autoscalers, with the same start-up taint in all their settings.

    The agent lifts only one key, so all must be told the same.
    """
    key = startup_taint_for(autoscalers)
    return [
        replace(each, settings=tuple(line.replace(names.STARTUP_TAINT, key) for line in each.settings))
        for each in autoscalers
    ]
