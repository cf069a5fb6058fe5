"""The resource names under which limits appear in a Node's status."""

import hashlib

from nodeagent.base import names

VOLUMES_PREFIX = "attachable-volumes-"
CAPACITY_PREFIX = "attachable-capacity-"
CSI_PREFIX = VOLUMES_PREFIX + "csi-"
IN_TREE_SUFFIXES = {names.EBS: "aws-ebs", names.GCE: "gce-pd", names.AZURE: "azure-disk", names.CINDER: "cinder"}
SLOT_RESOURCE_PREFIX = "volumelimits.io/slots-"
# The most that a NodeOverlay gives, as it does to a machine type of which nothing is known.
SLOT_RESOURCE_AMOUNT = 1000
# Every Node has this much of a slot resource, whatever its limit: a restarting kubelet fails pods that no longer fit.
# Pods that share a claim each request a slot for it, so this is above any node's pods times its volumes.
NODE_SLOT_RESOURCE_AMOUNT = 1_000_000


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
