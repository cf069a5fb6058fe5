"""The names that the product reads and writes on Kubernetes objects."""

PRODUCT = "volume-limits"

OVERRIDES_LABEL = "volumelimits.io/overrides"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"

REPORT_ANNOTATION = "volumelimits.io/report"
CONDITION = "VolumeLimitsEnforced"
STARTUP_TAINT = "volumelimits.io/not-ready"
SWAP_TAINT = "volumelimits.io/swapping"

# CSINode annotations; each is followed by a driver's name.
PIN_PREFIX = "pin.volumelimits.io/"
ANSWER_PREFIX = "answer.volumelimits.io/"
SWAP_PREFIX = "swap.volumelimits.io/"

EBS = "ebs.csi.aws.com"
GCE = "pd.csi.storage.gke.io"
AZURE = "disk.csi.azure.com"
CINDER = "cinder.csi.openstack.org"
