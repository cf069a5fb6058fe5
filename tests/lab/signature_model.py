"""The machines of disk_model.py, for each way in which a signature matches a disk to its volume."""

from drivers.signature.driver import SignatureDriver
from tests.lab import platforms
from tests.lab.disk_model import GRACE, Ec2, Xen


class WholeHandle:
    platform, boot_disks, has_names = platforms.Hetzner, 0, True
    has_whole_handles = True
    driver, counts_within = SignatureDriver, Ec2.counts_within

    def __init__(self, host):
        machine = self.platform(host)
        self.host, self.handle, self.plug = host, machine.handle, machine.plug
        self.view_fields = {"present_drivers": frozenset({machine.driver})}


class HandleCutShort(WholeHandle):
    platform, boot_disks = platforms.CinderVirtio, 1
    has_names = has_whole_handles = False  # Part of a handle does not find a VolumeAttachment.
    counts_within = Ec2.counts_within + GRACE


class EndOfHandle(HandleCutShort):
    platform, boot_disks = platforms.Linode, 0


class NoHandle(HandleCutShort):
    platform, counts_within = platforms.VSphere, Xen.counts_within


WAYS = [WholeHandle, HandleCutShort, EndOfHandle, NoHandle]
