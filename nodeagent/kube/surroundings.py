"""Reads what `audit` needs beside the fleet: the kind of control plane, and the autoscalers."""

from nodeagent.base.objects import key_of
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.autoscalers import CLUSTER_AUTOSCALER, KARPENTER
from nodeagent.fleet.reports.audit import Surroundings
from nodeagent.fleet.reports.autoscalers import (
    Autoscaler,
    Release,
    autoscalers_in,
    karpenter_of,
    managed_cluster_autoscaler,
    on_one_taint,
)
from nodeagent.fleet.reports.setup import ControlPlane
from nodeagent.kube.api import DEPLOYMENTS, in_namespace, noting_forbidden
from nodeagent.kube.holder import ADMISSION
from nodeagent.kube.reader import ApiReader
from nodeagent.kube.server import emulated_release_of, release_of

AUTOSCALER_STATUS = "kube-system", "configmaps", "cluster-autoscaler-status"


def read_surroundings(api: ApiReader, fleet: Fleet, rules_namespace: str | None) -> Surroundings:
    control_plane = _read_control_plane(api)
    return Surroundings(control_plane, *_find_autoscalers(api, fleet, control_plane.version), rules_namespace)


def _read_control_plane(api: ApiReader) -> ControlPlane:
    discovered = (api.find(f"{ADMISSION}/{version}") for version in ("v1", "v1beta1"))
    served = {resource["name"] for group in discovered if group for resource in group["resources"]}
    version = api.get("/version")
    serves_policy = "mutatingadmissionpolicies" in served
    return ControlPlane(release_of(version), emulated_release_of(version), serves_policy, version["gitVersion"])


def _find_autoscalers(api: ApiReader, fleet: Fleet, release: Release) -> tuple[list[Autoscaler], dict[str, str]]:
    """The autoscalers that were found, and what could not be read, with the cause."""
    autoscalers: list[Autoscaler] = []
    unread: dict[str, str] = {}
    with noting_forbidden("deployments, to find autoscalers", unread):
        autoscalers += [each for item in api.items(DEPLOYMENTS) for each in autoscalers_in(item, release, fleet)]
    known = {autoscaler.name for autoscaler in autoscalers}
    with noting_forbidden("Cluster Autoscaler's status", unread):
        if CLUSTER_AUTOSCALER not in known and (status := api.find(in_namespace(*AUTOSCALER_STATUS))):
            autoscalers.append(managed_cluster_autoscaler(f"configmap/{key_of(status)}", release))
    if KARPENTER not in known and (autoscaler := karpenter_of(fleet)):
        autoscalers.append(autoscaler)
    return on_one_taint(autoscalers), unread
