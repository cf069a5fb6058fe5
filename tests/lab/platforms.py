"""Host trees of the platforms that signatures describe, laid out as the kernel and QEMU would."""

import uuid

from nodeagent.base.names import CINDER


def uuid_of(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def _page(code, content):
    return bytes([0, code]) + len(content).to_bytes(2) + content


def _designator(kind, content, code_set=2):
    return bytes([code_set, kind, 0, len(content)]) + content


def add_scsi_disk(host, vendor, model, *, serial=None, page83=None, wwn=None):
    """Where a disk has no serial there is no page 0x80."""
    files = {"device/vendor": vendor.ljust(8), "device/model": model.ljust(16)}
    designators = _designator(3, wwn, code_set=1) if wwn else b""
    if page83:
        designators += _designator(0, page83.encode())
    files["device/vpd_pg83"] = _page(0x83, designators)
    if serial:
        files["device/vpd_pg80"] = _page(0x80, serial[:36].encode())
    return host.write(host.free_letters("sd"), files)


def add_virtio_disk(host, serial=""):
    return host.write(host.free_letters("vd"), {"serial": serial[:20].encode(), "device/vendor": "0x1af4"})


def add_qemu_disk(host, name="drive-scsi0-0-0-0"):
    return add_scsi_disk(host, "QEMU", "QEMU HARDDISK", page83=name)


class Platform:
    """`answer` is the CSI driver's usual one, and `limit` the truth with only the machine's own disks."""

    rule = None  # What an admin must add before foreign disks count.
    is_subtracted = True

    def __init__(self, host):
        self.host = host
        host.write("sys/class/dmi/id", self.dmi)
        self.boot()

    @property
    def limit(self):
        return self.answer

    def handle(self, number):
        return uuid_of(number)


class Hetzner(Platform):
    driver, answer, dmi = "csi.hetzner.cloud", 16, {"sys_vendor": "Hetzner", "product_name": "vServer"}

    def boot(self):
        add_qemu_disk(self.host, "52837461")

    def handle(self, number):
        return str(100_000_000 + number)

    def plug(self, number):
        return add_scsi_disk(self.host, "HC", "Volume", page83=self.handle(number))


class DigitalOcean(Platform):
    driver, answer, dmi = "dobs.csi.digitalocean.com", 15, {"sys_vendor": "DigitalOcean", "product_name": "Droplet"}

    def boot(self):
        add_virtio_disk(self.host)
        add_virtio_disk(self.host)

    def plug(self, number):
        return add_scsi_disk(self.host, "DO", "Volume", page83=f"pvc-{uuid_of(-number - 1)}")


class Linode(Platform):
    driver, answer, dmi = "linodebs.csi.linode.com", 6, {"sys_vendor": "Akamai", "product_name": "Compute Instance"}

    def boot(self):
        add_qemu_disk(self.host, "drive-scsi-disk-0")
        add_qemu_disk(self.host, "drive-scsi-disk-1")

    def label(self, number):
        return f"pvc{uuid_of(number).replace('-', '')}" if number % 2 else f"data{number}"

    def handle(self, number):
        return f"{7000 + number}-{self.label(number)}"

    def plug(self, number):
        return add_scsi_disk(self.host, "Linode", "Volume", page83=self.label(number)[:32])


class Scaleway(Platform):
    driver, answer, dmi = "csi.scaleway.com", 15, {"sys_vendor": "Scaleway", "product_name": "SCW-PRO2-S"}

    def boot(self):
        self.plug("root")

    def handle(self, number):
        return f"fr-par-1/{uuid_of(number)}"

    def plug(self, number):
        name = f"volume-{uuid_of(number)}"
        return add_scsi_disk(self.host, "SCW", "sbs", serial=name[:28], page83=name)


class ScalewayWithLocalRoot(Scaleway):
    def boot(self):
        add_virtio_disk(self.host)


class CinderVirtio(Platform):
    driver, answer, dmi = CINDER, 256, {"sys_vendor": "OpenStack Foundation", "product_name": "OpenStack Nova"}
    rule, limit = {"driver": CINDER, "slots": 26}, 25

    def boot(self):
        add_virtio_disk(self.host)

    def plug(self, number):
        return add_virtio_disk(self.host, self.handle(number))


class CinderScsi(CinderVirtio):
    answer, dmi = 256, {"chassis_asset_tag": "OpenStack Compute"}

    def boot(self):
        add_qemu_disk(self.host)

    def plug(self, number):
        handle = self.handle(number)
        return add_scsi_disk(self.host, "QEMU", "QEMU HARDDISK", serial=handle, page83=handle[:20])


class RebrandedOpenStack(CinderVirtio):
    answer, dmi = 99, {"sys_vendor": "Some Cloud", "product_name": "Server"}


class VSphere(Platform):
    driver, answer, dmi = "csi.vsphere.vmware.com", 59, {"sys_vendor": "VMware, Inc.", "product_name": "VMware7,1"}
    looks = ("VMware", "Virtual disk")

    def boot(self):
        self.plug("root")

    def plug(self, number):
        return add_scsi_disk(self.host, *self.looks, wwn=uuid.UUID(uuid_of(f"disk {number}")).bytes)


class Oci(VSphere):
    driver, answer, dmi = "blockvolume.csi.oraclecloud.com", 32, {"chassis_asset_tag": "OracleCloud.com"}
    looks = ("ORACLE", "BlockVolume")


class Alibaba(Platform):
    driver, answer, dmi = "diskplugin.csi.alibabacloud.com", 16, {"product_name": "Alibaba Cloud ECS"}
    is_subtracted = False

    def boot(self):
        self.plug("root")

    def handle(self, number):
        return "d-" + uuid_of(number).replace("-", "")[:20]

    def plug(self, number):
        return add_virtio_disk(self.host, self.handle(number).removeprefix("d-"))


class AlibabaNvme(Alibaba):
    def plug(self, number):
        files = {"device/serial": self.handle(number)[2:], "device/model": "Alibaba Cloud Elastic Block Storage"}
        return self.host.write(self.host.free_name("sys/block", "nvme{}n1"), files)


class Proxmox(Platform):
    """The node's label has raised the CSI driver's limit from 24 to the most that it can attach."""

    driver, answer = "csi.proxmox.sinextra.dev", 29
    dmi = {"sys_vendor": "QEMU", "product_name": "Standard PC (Q35 + ICH9, 2009)"}

    def boot(self):
        add_qemu_disk(self.host, "drive-scsi0")

    def handle(self, number):
        return f"cluster-1/pve-1/data/vm-9999-pvc-{uuid_of(number)}"

    def plug(self, number):
        lun = number + 1
        return add_scsi_disk(self.host, "QEMU", "QEMU HARDDISK", page83=f"drive-scsi{lun}", wwn=b"PVC-ID%02d" % lun)


PLATFORMS = [
    *(Hetzner, DigitalOcean, Linode, Scaleway, ScalewayWithLocalRoot, Proxmox),
    *(CinderVirtio, CinderScsi, RebrandedOpenStack, VSphere, Oci, Alibaba, AlibabaNvme),
]
