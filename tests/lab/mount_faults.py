"""Ways in which a real kubelet fails to give a pod its volume. Each function starts a pod of the given name."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import grpc

from tests.lab.mounting import container
from tests.lab.pause import SLEEP
from tests.lab.waiting import wait_for

STAGE, PUBLISH = "NodeStageVolume", "NodePublishVolume"
FINISHING = container("prepare", command=[SLEEP, "0"])

# The errors have the form that each CSI driver, and the programs that it runs, give them.
_STAGED_AT = f"/var/lib/kubelet/plugins/kubernetes.io/csi/ebs.csi.aws.com/{'5e' * 32}/globalmount"
_PUBLISHED_AT = "/var/lib/kubelet/pods/0c1d2e3f-0000-4000-8000-0123456789ab/volumes/kubernetes.io~csi/share/mount"
_NFS_ARGUMENTS = f"-t nfs -o nfsvers=4.1 files.example:/share {_PUBLISHED_AT}"


def _mount_failed(arguments, output):
    return f"mount failed: exit status 32\nMounting command: mount\nMounting arguments: {arguments}\nOutput: {output}\n"


RBD_IN_USE = "rbd image replicapool/csi-vol-0c1d2e3f is still being used"
FSCK_FAILED = (
    "'fsck' found errors on device /dev/longhorn/data but could not correct them: fsck from util-linux 2.39.3\n"
    "/dev/longhorn/data: UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY.\n"
)
BAD_SUPERBLOCK = f'could not format "/dev/nvme1n1" and mount it at "{_STAGED_AT}": ' + _mount_failed(
    f"-t xfs -o nouuid,defaults /dev/nvme1n1 {_STAGED_AT}",
    f"mount: {_STAGED_AT}: wrong fs type, bad option, bad superblock on /dev/nvme1n1, missing codepage or helper "
    "program, or other error.",
)
NFS_TIMED_OUT = _mount_failed(_NFS_ARGUMENTS, "mount.nfs: Connection timed out")
NFS_DENIED = _mount_failed(_NFS_ARGUMENTS, "mount.nfs: access denied by server while mounting files.example:/share")
NO_NFS_HELPER = _mount_failed(
    _NFS_ARGUMENTS,
    "mount: wrong fs type, bad option, bad superblock on files.example:/share,\n"
    "       missing codepage or helper program, or other error\n"
    "       (for several filesystems (e.g. nfs, cifs) you might\n"
    "       need a /sbin/mount.<type> helper program)",
)


@dataclass
class Fault:
    """What the reports should say of a pod, and how to do what they advise."""

    cause: str | None
    words: list[str]
    fix: Callable[[], object] | None = None  # None where waiting is enough.
    kind: str = "MountFailing"
    ends_by_itself: bool = False


def missing_secret(cloud, name):
    cloud.start(name, cloud.host_path_claim(cloud.new_folder()), {"secret": {"secretName": "tls"}})
    words = ['secret "tls" not found', f"Create the Secret tls in {cloud.namespace}"]
    return Fault("sourceMissing", words, lambda: cloud.add_secret("tls"))


def missing_secret_of_the_driver(cloud, name):
    secret = {"name": "storage-login", "namespace": cloud.lab.namespace().namespace}
    cloud.start(name, cloud.csi_claim(cloud.new_plugin().name, nodeStageSecretRef=secret))
    words = [f"Create the Secret storage-login in {secret['namespace']}"]
    return Fault("sourceMissing", words, lambda: cloud.add_secret(**secret))


def missing_host_path(cloud, name):
    folder = cloud.lab.folder / name
    cloud.start(name, cloud.host_path_claim(folder))
    return Fault("sourceMissing", [f"{folder} is not a directory", "path that the error names"], folder.mkdir)


def missing_local_path(cloud, name):
    folder = cloud.lab.folder / name
    cloud.start(name, cloud.local_claim(folder))
    return Fault("sourceMissing", [f'"{folder}" does not exist', "path that the error names"], folder.mkdir)


def link_out_of_the_volume(folder):
    (folder / "logs").symlink_to(folder.parent)
    words = ['failed to prepare subPath for volumeMount "v0"', "link out of the volume"]
    return Fault("subPath", words, (folder / "logs").unlink)


def bad_sub_path(cloud, name, **spec):
    folder = cloud.new_folder()
    fault = link_out_of_the_volume(folder)
    cloud.start(name, cloud.host_path_claim(folder), containers=[container(sub_path="logs")], **spec)
    return fault


def bad_sub_path_after_an_init_container(cloud, name):
    return bad_sub_path(cloud, name, initContainers=[FINISHING])


def failing(plugin, call, error, cause, *words):
    plugin.errors[call] = (grpc.StatusCode.INTERNAL, error)
    return Fault(cause, list(words), plugin.errors.clear)


def _failing_claim(cloud, name, *failure):
    plugin = cloud.new_plugin()
    fault = failing(plugin, *failure)
    cloud.start(name, cloud.csi_claim(plugin.name))
    return fault


def still_in_use(cloud, name):
    """The volume is attached first, by the real attach/detach controller."""
    plugin = cloud.kubelet_node.add_driver(cloud.driver)
    fault = failing(plugin, STAGE, RBD_IN_USE, "stillInUse", RBD_IN_USE, "stale client")
    cloud.start(name, cloud.bound_claim())
    return fault


def damaged_file_system(cloud, name):
    return _failing_claim(cloud, name, STAGE, FSCK_FAILED, "fileSystem", "RUN fsck MANUALLY", "take a snapshot")


def wrong_file_system(cloud, name):
    """The error is too long to quote whole, and has its cause at the end."""
    return _failing_claim(cloud, name, STAGE, BAD_SUPERBLOCK, "fileSystem", "bad superblock on /dev/nvme1n1", "fsType")


def unreachable_server(cloud, name):
    words = ["files.example:/share", "Connection timed out", "firewalls"]
    return _failing_claim(cloud, name, PUBLISH, NFS_TIMED_OUT, "unreachable", *words)


def missing_mount_helper(cloud, name):
    """The error speaks of a superblock, but there is no file system to repair."""
    return _failing_claim(cloud, name, PUBLISH, NO_NFS_HELPER, "other", "/sbin/mount.<type> helper", "node plugin")


def failing_inline_volume(cloud, name):
    plugin = cloud.new_plugin()
    fault = failing(plugin, PUBLISH, NFS_DENIED, "other", "access denied by server", "node plugin")
    cloud.start(name, {"csi": {"driver": plugin.name}})
    return fault


def missing_inline_driver(cloud, name):
    driver = cloud.new_driver()
    cloud.start(name, {"csi": {"driver": driver}})
    words = [f"does not run the CSI driver {driver}", "Install the CSI driver"]
    return Fault(None, words, functools.partial(cloud.kubelet_node.add_driver, driver), "DriverMissing")


def hanging_mount(cloud, name):
    plugin = cloud.new_plugin()
    plugin.mounting.clear()
    cloud.start(name, cloud.csi_claim(plugin.name))
    wait_for(lambda: plugin.calls[PUBLISH])
    return Fault(None, ["reports no error", "Ruled out: an unbound claim"], plugin.mounting.set, "WaitUnexplained")
