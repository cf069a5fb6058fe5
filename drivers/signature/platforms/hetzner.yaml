# From hetznercloud/csi-driver and its issue 197. The root disk is QEMU's, and takes no slot.
version: 1
platform: Hetzner Cloud
driver: csi.hetzner.cloud
dmi: {sys_vendor: Hetzner}
slots: 16
disks:
- {vendor: HC, model: Volume, idFrom: page83, handle: "{id}"}
