"""The names that the product reads and writes on Kubernetes objects."""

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
FORGET_ANNOTATION = "volumelimits.io/forget"  # On a Node. Each new value has its agent drop the ceilings.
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
