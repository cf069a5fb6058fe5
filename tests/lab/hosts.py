"""Small host trees, with the sysfs files of simulated cloud machines."""

import contextlib
import itertools
import os
import tempfile
from pathlib import Path

from tests.lab.process import run

AZURE_SYSTEM, AZURE_DATA = "{f8b3781a-1e82-4818-a1c3-63d806ec15bb}", "{f8b3781b-1e82-4818-a1c3-63d806ec15bb}"


@contextlib.contextmanager
def short_folder():
    """The path of a unix socket holds 107 characters at most."""
    with tempfile.TemporaryDirectory(prefix="vl", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


class Host:
    """A machine on no cloud. Each `add_` method returns a path for `unplug`."""

    def __init__(self, root):
        self.root = root
        self.kubelet_dir = root / "var/lib/kubelet"
        self._numbers = itertools.count()
        self._udev_minor = itertools.count()
        self.write("sys/class/dmi/id", sys_vendor="QEMU", product_name="Standard PC")

    def write(self, folder, files=None, **more):
        """A new folder appears whole, as a device does in sysfs."""
        target = self.root / folder
        draft = target if target.exists() else self.root / f"draft-{next(self._numbers)}"
        for name, text in ((files or {}) | more).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())
        target.parent.mkdir(parents=True, exist_ok=True)
        return draft.rename(target)

    def unplug(self, device):
        """The folder is kept, since sysfs would not give its inode number to the next device."""
        device.rename(self.root / f"gone-{next(self._numbers)}")

    def free_name(self, folder, pattern, suffixes=None):
        names = (pattern.format(suffix) for suffix in suffixes or itertools.count())
        return next(f"{folder}/{name}" for name in names if not os.path.lexists(self.root / folder / name))

    def free_letters(self, prefix):
        letters = "abcdefghijklmnopqrstuvwxyz"
        return self.free_name("sys/block", prefix + "{}", [*letters, *(a + b for a in letters for b in letters)])

    def set_memory(self, gibibytes):
        """As an x86 kernel lists it: in blocks of 128 MiB, with a hole from 2 to 4 GiB."""
        blocks = (number if number < 16 else number + 16 for number in range(gibibytes * 8))
        files = {f"memory{number}/online": 1 for number in blocks}
        self.write("sys/devices/system/memory", files, block_size_bytes=f"{2**27:x}", auto_online_blocks="online")

    def as_ec2(self, instance_type="m5.large", *, interfaces=1, disks=1, xen=False):
        if xen:
            self.write("sys/class/dmi/id", sys_vendor="Xen", product_name="HVM domU", bios_version="4.11.amazon")
        else:
            self.write("sys/class/dmi/id", sys_vendor="Amazon EC2", product_name=instance_type)
        self.add_pci("0x1d0f", "0x8061")  # An NVMe controller, which is no interface.
        for _ in range(interfaces):
            self.add_interface()
        for number in range(disks):
            self.add_xen_disk() if xen else self.add_ebs_disk(f"vol-0f{number:015x}")
        return self

    def add_pci(self, vendor, device):
        return self.write(self.free_name("sys/bus/pci/devices", "0000:00:{:02x}.0"), vendor=vendor, device=device)

    def add_interface(self):
        return self.add_pci("0x1d0f", "0xec20")

    def add_nvme_controller(self, model, serial):
        return self.write(self.free_name("sys/class/nvme", "nvme{}"), model=model.ljust(40), serial=serial.ljust(20))

    def add_ebs_disk(self, volume_id):
        return self.add_nvme_controller("Amazon Elastic Block Store", volume_id.replace("-", ""))

    def add_xen_disk(self):
        return self.write(self.free_letters("xvd"), size=1)

    def as_gce(self, *, nvme=False):
        self.write("sys/class/dmi/id", sys_vendor="Google", product_name="Google Compute Engine")
        self.add_gce_disk("persistent-disk-0", nvme=nvme)
        return self

    def add_gce_disk(self, name, *, nvme=False, model=None):
        number = f"8:{next(self._udev_minor)}"
        if name:
            self.write("run/udev/data", {f"b{number}": f"E:ID_BUS=scsi\nE:ID_SERIAL_SHORT={name}"})
        folder = self.free_name("sys/block", "nvme0n{}", itertools.count(1)) if nvme else self.free_letters("sd")
        model = model or ("nvme_card-pd" if nvme else "PersistentDisk")
        return self.write(folder, {"dev": number, "device/vendor": "Google  ", "device/model": model.ljust(16)})

    def as_azure(self, *, nvme=False):
        self.write("sys/class/dmi/id", chassis_asset_tag="7783-7084-3265-9085-8269-3286-77")
        if nvme:
            self.add_azure_namespace(1)
            self.write("sys/block/nvme1n1", {"nsid": 1, "device/model": "Microsoft NVMe Direct Disk v2"})
        else:
            self.add_azure_disk(0, AZURE_SYSTEM)
            self.add_azure_disk(1, AZURE_SYSTEM)
        return self

    def add_azure_namespace(self, nsid):
        return self.write(f"sys/block/nvme0n{nsid}", {"nsid": nsid, "device/model": "MSFT NVMe Accelerator v1.0"})

    def add_azure_disk(self, lun, controller=AZURE_DATA):
        bus = f"sys/devices/vmbus/{controller.strip('{}')}"
        self.write(bus, device_id=controller)
        device = self.write(f"{bus}/host0/target0:0:0/0:0:0:{lun}", vendor="Msft    ", model="Virtual Disk    ")
        draft = self.write(f"disk-{next(self._numbers)}", size=1)
        (draft / "device").symlink_to(device)
        (self.root / "sys/block").mkdir(exist_ok=True)
        return draft.rename(self.root / self.free_letters("sd"))


@contextlib.contextmanager
def kernel_events(folder):
    """Gives a function that has the real kernel announce a loop device of our own. It needs root."""
    (folder / "disk").write_bytes(bytes(4096))
    device = run("losetup", "--find", "--show", folder / "disk").stdout.strip()
    try:
        yield lambda: Path(f"/sys/block/{Path(device).name}/uevent").write_text("change")
    finally:
        run("losetup", "--detach", device)
