from nodeagent.findings import Device, Finding, NodeView


class AcmeDriver:
    def inspect(self, node: NodeView) -> list[Finding]:
        if node.on_host("sys/class/dmi/id/sys_vendor").read_text().strip() != "Acme":
            return []
        disks = []
        for path in sorted(node.on_host("sys/block").glob("vd*/serial")):
            serial = path.read_text().strip()
            disks.append(Device("disk", path.parent.name, id=serial, handle=serial))
        return [Finding("disks.acme.example", slots=16, basis="virtio slots", devices=tuple(disks))]
