"""What a cluster needs so that the product can enforce its limits there, as far as reading can tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.kinds import Kind, Problem

MUTABLE_BY_DEFAULT_FROM = (1, 35)
# The rules of other problems raise a limit, or give up slots, which is for an admin to choose.
TAKEN_UNASKED = (Kind.LIMIT_DEPENDS_ON_DISK_TYPE,)


@dataclass(frozen=True)
class ControlPlane:
    version: tuple[int, int]
    emulated_version: tuple[int, int]  # The defaults of feature gates follow this one.
    serves_holder_policy: bool
    build: str = ""  # The whole version, which names some distributions.


@dataclass(frozen=True)
class Setup:
    is_count_mutable: bool
    advice: str
    values: Json  # For the chart.


def setup_for(fleet: Fleet, plane: ControlPlane, problems: Sequence[Problem], startup_taint: str) -> Setup:
    # An API server with an immutable count drops the update period.
    has_update_period = any(spec.has_update_period for spec in fleet.snapshot.csidrivers.values())
    is_mutable = plane.emulated_version >= MUTABLE_BY_DEFAULT_FROM or has_update_period
    needs_webhook = not plane.serves_holder_policy and (has_update_period or not is_mutable)
    rules = {problem.rule for problem in problems if problem.rule and problem.kind in TAKEN_UNASKED}
    agent: Json = {"allowSwap": not is_mutable, "waitForDrivers": _drivers_on_every_node(fleet)}
    if kubelet_dir := _kubelet_dir(fleet, plane):
        agent["kubeletDir"] = kubelet_dir
    if startup_taint != names.STARTUP_TAINT:
        agent["startupTaint"] = startup_taint
    values = {
        "agent": agent,
        "controller": {"enabled": needs_webhook},
        "overrides": {"rules": [yaml.safe_load(rule) for rule in sorted(rules)]},
    }
    return Setup(is_mutable, _advice(plane, is_mutable, needs_webhook), values)


def _advice(plane: ControlPlane, is_mutable: bool, needs_webhook: bool) -> str:
    runs = "runs" if plane.build else "is taken to run"  # Saved objects may not tell.
    cluster = f"This cluster {runs} Kubernetes {plane.version[0]}.{plane.version[1]}"
    if plane.emulated_version != plane.version:
        cluster += f" and emulates {plane.emulated_version[0]}.{plane.emulated_version[1]}"
    if is_mutable and not needs_webhook:
        return f"{cluster}, and lets a count change in place. The chart's defaults are enough."
    if is_mutable:
        return f"{cluster}. Its kubelets would overwrite a changed count, so set controller.enabled, which holds it."
    wanted = "agent.allowSwap and controller.enabled" if needs_webhook else "agent.allowSwap"
    return (
        f"{cluster}, where a count cannot change in place by default. Set {wanted}, so that the agent replaces the "
        "driver's entry instead. Read the risk in docs/enforcement.md first."
    )


def _drivers_on_every_node(fleet: Fleet) -> list[str]:
    """The CSI drivers that need an attach and are registered on every node that expects an agent.

    A new node that is yet to register any is left out, since it would hide them all.
    """
    nodes = (usage for usage in fleet.nodes.values() if usage.node.expects_agent)
    registered = [set(usage.csinode.counts) for usage in nodes if usage.csinode.counts]
    return sorted(filter(fleet.needs_attach, set.intersection(*registered))) if registered else []


def _kubelet_dir(fleet: Fleet, plane: ControlPlane) -> str | None:
    if any("microk8s.io/cluster" in node.labels for node in fleet.snapshot.nodes.values()):
        return "/var/snap/microk8s/common/var/lib/kubelet"
    return "/var/lib/k0s/kubelet" if "+k0s" in plane.build else None
