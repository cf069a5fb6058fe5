"""The resource names under which limits appear in a Node's status."""

import hashlib

from nodeagent.base import names

VOLUMES_PREFIX = "attachable-volumes-"
CAPACITY_PREFIX = "attachable-capacity-"
CSI_PREFIX = VOLUMES_PREFIX + "csi-"
IN_TREE_SUFFIXES = {names.EBS: "aws-ebs", names.GCE: "gce-pd", names.AZURE: "azure-disk", names.CINDER: "cinder"}


def _suffixes(driver: str) -> list[str]:
    short_name = driver
    if len(driver) >= 40:  # The scheduler shortens a long name in just this way.
        short_name = driver[:23] + hashlib.sha1(driver.encode(), usedforsecurity=False).hexdigest()[:16]
    in_tree = [IN_TREE_SUFFIXES[driver]] if driver in IN_TREE_SUFFIXES else []
    return [f"csi-{short_name}", *in_tree]


def volume_keys(driver: str) -> list[str]:
    """The driver's CSI key, then its in-tree key if it has one."""
    return [VOLUMES_PREFIX + suffix for suffix in _suffixes(driver)]


def capacity_keys(driver: str) -> list[str]:
    return [CAPACITY_PREFIX + suffix for suffix in _suffixes(driver)]
