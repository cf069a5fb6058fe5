# From sergelogvinov/proxmox-csi-plugin and proxmox/qemu-server. The CSI driver reports 24 by default, and attaches each
# volume to the first free slot from scsi1 to scsi29. So a disk on scsi0, scsi30 or another bus takes no slot.
# The disks' names are from that source and QEMU's. A passed-through SCSI device has no such name, nor has a disk with
# its own `serial` on a machine version before 10.0. Neither is counted, so the limit can be too high until learned.
# There is no `dmi`: a Proxmox VM shows QEMU's values, or any that its admin has set.
version: 1
platform: Proxmox VE
driver: csi.proxmox.sinextra.dev
slots: 29
disks:
- {page83: ["drive-scsi[1-9]", "drive-scsi[12][0-9]"], idFrom: page83}  # The id names the slot, and not the volume.
note: >-
  The CSI driver reports 24 by default. To change that, set the node label
  csi.proxmox.sinextra.dev/max-volume-attachments to at most 29, and restart the CSI driver's pod on the node.
