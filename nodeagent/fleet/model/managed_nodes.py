"""The nodes on which the provider allows no agent."""

from collections.abc import Iterable, Mapping

from nodeagent.fleet.model.selectors import Taint

AKS_HOSTED = "kubernetes.azure.com/hostedvm"


def is_of_gke_autopilot(node_name: str) -> bool:
    """GKE gives this prefix only to Autopilot's nodes. Other nodes' names begin with `gke-`."""
    return node_name.startswith("gk3-")


def is_hosted_by_aks(labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    """Whether the node is in a managed system node pool, which only AKS Automatic has."""
    return AKS_HOSTED in labels or any(taint.key == AKS_HOSTED for taint in taints)
