"""The pool of a node."""

from nodeagent.base import names
from nodeagent.fleet.model.nodes import Node

PLAIN_POOL_LABEL = "pool"
# Karpenter's come first, since its nodes on AKS have that platform's label too.
POOL_LABELS = (
    PLAIN_POOL_LABEL,
    names.NODE_POOL_LABEL,
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "hypershift.openshift.io/nodePool",
    "worker.gardener.cloud/pool",
    "magnum.openstack.org/nodegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "alibabacloud.com/nodepool-id",
    "ibm-cloud.kubernetes.io/worker-pool-name",
)


def pool_of(node: Node, own_label: str = "") -> str:
    """The value of the admin's own label, else of the first well-known one, else the machine type."""
    return next(filter(None, map(node.labels.get, (own_label, *POOL_LABELS))), node.machine_type)
