"""What each autoscaler believes of a new node's slots, and what to set."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.text import some_of
from nodeagent.fleet.karpenter.overlays import is_switched_on
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.workloads import (
    CSI_AWARE_FLAG,
    OUR_TAINTS,
    PREFIX_FLAG,
    PROVIDER_FLAG,
    KarpenterContainer,
    Release,
)
from nodeagent.fleet.problems.autoscalers import (
    CLUSTER_AUTOSCALER,
    KARPENTER,
    lacks_startup_taint,
    misled,
    paused_drivers,
    pods_that_no_new_node_holds,
    startup_taint_of,
)
from nodeagent.fleet.problems.problem import Problem, Remedy, kubectl

CSI_AWARE_FROM, CSI_AWARE_BY_DEFAULT_FROM = (1, 36), (1, 37)
# It has the flag too, but fails on an empty group unless the provider describes its CSINode, as only Cluster API does.
CSI_AWARE_BROKEN_IN = (1, 35)
KINDS_OF_TAINT_FROM = (1, 29)  # Before that, one flag and one prefix serve for all.
OLD_TAINT_KIND = "ignore-taint"
POOLS_NAMED = 5

_TRUE = ("", "1", "t", "true")
_UNLIMITED = "assumes that a new node has no volume limit, so it adds too few nodes at a time."
_FROM_ZERO = "An empty group still grows one node at a time, so keep one node in each group."
_COPIES = f"It gives a new node the CSINode count of another node in the same group. {_FROM_ZERO}"


class Autoscaler(Record):
    name: str
    found_in: str
    believes: str
    taint_settings: tuple[str, ...] = ()  # Lines to add, so that it knows the taints of volume-limits.
    lacks_csi_flag: bool = False
    problems: tuple[Problem, ...] = ()  # Warnings about what is set already.
    knows_new_limits: bool = False
    startup_taint: str = names.STARTUP_TAINT  # The key that it needs the agents to lift.

    @property
    def settings(self) -> tuple[str, ...]:
        return (*self.taint_settings, CSI_AWARE_FLAG) if self.lacks_csi_flag else self.taint_settings

    def without_the_chart(self) -> "Autoscaler":
        """Returns what is left to say where no agent will run. A start-up taint would never be lifted there."""
        return replace(self, believes=_COPIES if self.knows_new_limits else f"It {_UNLIMITED}", taint_settings=())

    def document(self) -> Json:
        return {
            "name": self.name,
            "foundIn": self.found_in,
            "believes": self.believes,
            "settings": self.settings,
            "warnings": [problem.message for problem in self.problems],
            "knowsNewLimits": self.knows_new_limits,
        }


def autoscalers_of(fleet: Fleet, cluster: Release, status_config_map: str | None = None) -> list[Autoscaler]:
    """The fleet's autoscalers. Where the provider runs one, only its status ConfigMap or its nodes show it."""
    deployed = [(f"deployment/{key}", found) for key, own in fleet.snapshot.autoscalers.items() for found in own]
    has_only_karpenter = all(isinstance(container, KarpenterContainer) for _, container in deployed)
    managed = (
        [managed_cluster_autoscaler(status_config_map, cluster)] if status_config_map and has_only_karpenter else []
    )
    # The agent lifts only one key, so all must be told the same.
    key = startup_taint_of(fleet)
    if managed and key == names.STARTUP_TAINT:
        key = managed[0].startup_taint

    autoscalers = []
    for found_in, container in deployed:
        if isinstance(container, KarpenterContainer):
            autoscalers.append(_karpenter(found_in, fleet, key, container.ignores_overlays))
        else:  # Each of its releases is made for the Kubernetes of the same number.
            autoscalers.append(_cluster_autoscaler(found_in, container.release or cluster, container.flags))
    autoscalers += managed
    if all(found.name != KARPENTER for found in autoscalers) and (sign := _sign_of_karpenter(fleet)):
        autoscalers.append(_karpenter(sign, fleet, key))
    return autoscalers


def _is_csi_aware(release: Release, flags: Sequence[tuple[str, str]]) -> bool:
    given = dict(flags).get(CSI_AWARE_FLAG)
    return release >= CSI_AWARE_BY_DEFAULT_FROM if given is None else given.lower() in _TRUE


def _taint_kind(key: str, release: Release) -> str:
    """The name of the flag for that taint, which also begins the prefix that does the same."""
    if release < KINDS_OF_TAINT_FROM:
        return OLD_TAINT_KIND
    return "startup-taint" if key == names.STARTUP_TAINT else "status-taint"


def _cluster_autoscaler(found_in: str, release: Release, flags: Sequence[tuple[str, str]]) -> Autoscaler:
    """What a Cluster Autoscaler with these flags believes, and what to set."""
    settings = []
    prefixes = tuple(value for name, value in flags if name == PREFIX_FLAG and value)
    for key in OUR_TAINTS:
        flag = f"--{_taint_kind(key, release)}"
        if (flag, key) not in flags and (f"--{OLD_TAINT_KIND}", key) not in flags and not key.startswith(prefixes):
            settings.append(f"{flag}={key}")

    is_csi_aware = _is_csi_aware(release, flags)
    if is_csi_aware:
        believes = _COPIES
    elif release < CSI_AWARE_FROM:
        believes = f"It {_UNLIMITED} From 1.36, {CSI_AWARE_FLAG} changes that."
    else:
        believes = f"It {_UNLIMITED} With {CSI_AWARE_FLAG}, it copies another node's CSINode count. {_FROM_ZERO}"

    warnings = []
    if is_csi_aware and release == CSI_AWARE_BROKEN_IN and dict(flags).get(PROVIDER_FLAG) != "clusterapi":
        cause = f"On Cluster Autoscaler 1.35, the flag {CSI_AWARE_FLAG} keeps a group with no nodes from growing"
        warnings.append(misled(found_in, cause, Remedy("Upgrade to 1.36, or remove the flag", (_edit(found_in),))))
    lacks_flag = not is_csi_aware and release >= CSI_AWARE_FROM
    return Autoscaler(
        CLUSTER_AUTOSCALER, found_in, believes, tuple(settings), lacks_flag, tuple(warnings), is_csi_aware
    )


def _edit(found_in: str) -> str:
    """The command that edits the Deployment in which an autoscaler was found."""
    namespace, _, name = found_in.removeprefix("deployment/").rpartition("/")
    return kubectl("edit", "deployment", "-n", namespace, name)


def managed_cluster_autoscaler(found_in: str, cluster: Release) -> Autoscaler:
    is_csi_aware = _is_csi_aware(cluster, ())
    by_default = _COPIES if is_csi_aware else f"By default it {_UNLIMITED}"
    believes = (
        f"{by_default} Your provider fixes its flags. So that the start-up taint does not keep a group from growing, "
        "give the taint this key in the chart's values:"
    )
    key = f"{_taint_kind(names.STARTUP_TAINT, cluster)}.cluster-autoscaler.kubernetes.io/volume-limits"
    settings = (f"agent.startupTaint: {key}",)
    return Autoscaler(
        CLUSTER_AUTOSCALER, found_in, believes, settings, knows_new_limits=is_csi_aware, startup_taint=key
    )


def _karpenter(found_in: str, fleet: Fleet, startup_taint: str, ignores_overlays: bool = False) -> Autoscaler:
    """What Karpenter believes, and what its NodePools lack. Where those were not read, they may all lack it."""
    is_on, settings, warnings = is_switched_on(fleet.snapshot), [], []
    knows_new_limits = is_on and not ignores_overlays and not paused_drivers(fleet.snapshot)
    if knows_new_limits:
        believes = "For pods with a slot request, it takes a new node's limit from the controller's NodeOverlays."
    elif is_on:
        believes = f"While slot requests are paused, it {_UNLIMITED}"
    else:
        believes = f"It {_UNLIMITED} For a fix, see docs/tasks/tell-an-autoscaler.md."
    if is_on and ignores_overlays:
        cause = "Karpenter's feature gate NodeOverlay is off, so it launches no node for a pod with a slot request"
        warnings.append(misled(found_in, cause, Remedy("Set the feature gate NodeOverlay=true", (_edit(found_in),))))

    pools = fleet.snapshot.node_pools or {}
    lacking = sorted(name for name, pool in pools.items() if lacks_startup_taint(fleet, pool))
    if lacking or not pools:
        pool_or_pools = "NodePool" if len(lacking) == 1 else "NodePools"
        where = f"the {pool_or_pools} {some_of(lacking, POOLS_NAMED)}" if lacking else "each NodePool"
        believes += f" To keep pods off a new node until it has a limit, add this to {where}:"
        settings.append(f"startupTaints: [{{key: {startup_taint}, effect: NoSchedule}}]")
    return Autoscaler(KARPENTER, found_in, believes, tuple(settings), False, tuple(warnings), knows_new_limits)


def _sign_of_karpenter(fleet: Fleet) -> str | None:
    """A node with Karpenter's label, or a NodePool. In EKS Auto Mode, nothing else shows Karpenter."""
    nodes = (f"node/{name}" for name, node in fleet.snapshot.nodes.items() if names.NODE_POOL_LABEL in node.labels)
    pools = (f"nodepool/{name}" for name in fleet.snapshot.node_pools or ())
    return next(nodes, None) or next(pools, None)


def cluster_autoscaler_problems(fleet: Fleet, autoscalers: Sequence[Autoscaler]) -> Iterator[Problem]:
    """The problems that only `audit` can give, since only it looks for Cluster Autoscaler."""
    found = next((autoscaler for autoscaler in autoscalers if autoscaler.name == CLUSTER_AUTOSCALER), None)
    if found is None:
        return
    if is_switched_on(fleet.snapshot):
        cause = "A pod with a slot request does not make a group of Cluster Autoscaler grow from zero"
        remedy = Remedy(f"Keep one node in each group, or give those pods the label {names.SLOT_REQUESTS_LABEL}=false")
        yield misled(found.found_in, cause, remedy)
    is_alone = all(autoscaler.name == CLUSTER_AUTOSCALER for autoscaler in autoscalers)
    if is_alone and not found.knows_new_limits:
        yield from pods_that_no_new_node_holds(fleet, CLUSTER_AUTOSCALER, fleet.nodes.values())
