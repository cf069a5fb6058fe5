"""The names that the product reads and writes on Kubernetes objects, and the rules for valid ones."""

import hashlib
import re

PRODUCT = "volume-limits"
CONTROLLER_LEASE = "volume-limits-controller"
KUBELET_FIELD_MANAGER = "kubelet"
AGENT_LABELS = {"app.kubernetes.io/name": PRODUCT, "app.kubernetes.io/component": "agent"}
SLOT_REQUESTS_LABELS = {"app.kubernetes.io/name": PRODUCT, "app.kubernetes.io/component": "slot-requests"}

OVERRIDES_LABEL = "volumelimits.io/overrides"
REFUSALS_LABEL = "volumelimits.io/refusals"
OWNERS_LABEL = "volumelimits.io/owners"
SIGNATURES_LABEL = "volumelimits.io/signatures"
SLOT_REQUESTS_LABEL = "volumelimits.io/slot-requests"  # On a pod. "false" opts out.
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
NODE_POOL_LABEL = "karpenter.sh/nodepool"
HOSTNAME_LABEL = "kubernetes.io/hostname"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
OS_LABEL = "kubernetes.io/os"
EKS_COMPUTE_LABEL = "eks.amazonaws.com/compute-type"
ZONE_LABEL = "topology.kubernetes.io/zone"

REPORT_ANNOTATION = "volumelimits.io/report"
FORGET_ANNOTATION = "volumelimits.io/forget"  # On a Node. A new value has its agent drop its learned limits.
IGNORE_ANNOTATION = "volumelimits.io/ignore"  # On any object. It lists the kinds of finding that are accepted.
CONDITION = "VolumeLimitsEnforced"
STARTUP_TAINT = "volumelimits.io/not-ready"
SWAP_TAINT = "volumelimits.io/swapping"
RESCUE_TAINT = "volumelimits.io/rescuing"
RESCUE_MARK = "volumelimits.io/rescue"  # A label or an annotation: "false" opts out, and "true" vouches for the owner.

# CSINode annotations; each is followed by a driver's name.
PIN_PREFIX = "pin.volumelimits.io/"
ANSWER_PREFIX = "answer.volumelimits.io/"
SWAP_PREFIX = "swap.volumelimits.io/"

QUOTA_PREFIX = "volumelimits.io/"  # Before a Node's key, in a ResourceQuota.
QUOTA_ANNOTATION = "volumelimits.io/quota"
MODE_ANNOTATION = "volumelimits.io/mode"
WARN = "warn"  # A mode, and the slot-quota label of a namespace whose slot quotas all have it.
PROJECT_LABEL = "volumelimits.io/project"
SLOT_QUOTA_LABEL = "volumelimits.io/slot-quota"
COMPANION_LABEL = "volumelimits.io/companion"
LEDGER_LABEL = "volumelimits.io/ledger"

EBS = "ebs.csi.aws.com"
EBS_AUTO_MODE = "ebs.csi.eks.amazonaws.com"
GCE = "pd.csi.storage.gke.io"
AZURE = "disk.csi.azure.com"
VSPHERE = "csi.vsphere.vmware.com"
PORTWORX = "pxd.portworx.com"
CINDER = "cinder.csi.openstack.org"

VOLUMES_PREFIX = "attachable-volumes-"
CAPACITY_PREFIX = "attachable-capacity-"
CSI_PREFIX = VOLUMES_PREFIX + "csi-"
IN_TREE_SUFFIXES = {EBS: "aws-ebs", GCE: "gce-pd", AZURE: "azure-disk", CINDER: "cinder"}
SLOT_RESOURCE_PREFIX = "volumelimits.io/slots-"
# The most that a NodeOverlay gives, as it does to a machine type of which nothing is known.
SLOT_RESOURCE_AMOUNT = 1000
# Every Node has this much of a slot resource, whatever its limit: a restarting kubelet fails pods that no longer fit.
# Pods that share a claim each request a slot for it, so this is above any node's pods times its volumes.
NODE_SLOT_RESOURCE_AMOUNT = 1_000_000

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", re.IGNORECASE | re.ASCII)


def _hashed(driver: str) -> str:
    """The scheduler shortens a long name in just this way."""
    return driver[:23] + hashlib.sha1(driver.encode(), usedforsecurity=False).hexdigest()[:16]


def _suffixes(driver: str) -> list[str]:
    short_name = driver if len(driver) < 40 else _hashed(driver)
    in_tree = [IN_TREE_SUFFIXES[driver]] if driver in IN_TREE_SUFFIXES else []
    return [f"csi-{short_name}", *in_tree]


def volume_keys(driver: str) -> list[str]:
    """The driver's CSI key, then its in-tree key if it has one."""
    return [VOLUMES_PREFIX + suffix for suffix in _suffixes(driver)]


def capacity_keys(driver: str) -> list[str]:
    return [CAPACITY_PREFIX + suffix for suffix in _suffixes(driver)]


def slot_resource(driver: str) -> str:
    """The extended resource that stands for the driver's slots. What follows the slash may have 63 characters."""
    return SLOT_RESOURCE_PREFIX + (driver if len(f"slots-{driver}") <= 63 else _hashed(driver))


def is_slot_resource(resource: str) -> bool:
    return resource.startswith(SLOT_RESOURCE_PREFIX)


def is_dns_name(name: str, longest: int = 253) -> bool:
    return len(name) <= longest and bool(_DNS_NAME.fullmatch(name))


def check_driver_name(name: str) -> str:
    if not is_dns_name(name, longest=63):
        raise ValueError(f"{name[:80]!r} is not a valid CSI driver name")
    return name
