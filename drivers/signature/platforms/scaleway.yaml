# From scaleway/scaleway-csi and Scaleway's documentation. Root, local and scratch disks are all among the 16.
# The documentation does not say how local and scratch disks look, so any virtio or QEMU disk counts.
version: 1
platform: Scaleway
driver: csi.scaleway.com
dmi: {sys_vendor: Scaleway}
slots: 16
rootTakesSlot: true
answerAllowsFor: root
disks:
- {vendor: SCW, model: [sbs, b_ssd], idFrom: page83, idPrefix: volume-, handle: "*{id}"}
- {vendor: [SCW, QEMU], local: true}
- {name: vd*, local: true}
