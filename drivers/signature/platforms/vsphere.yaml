# From kubernetes-sigs/vsphere-csi-driver and its issues 92, 468 and 1331. Nothing on the host maps a disk to its volume.
version: 1
platform: vSphere
driver: csi.vsphere.vmware.com
dmi: {sys_vendor: VMware*}
rootTakesSlot: true
answerAllowsFor: root
disks:
- {vendor: VMware, model: Virtual disk}
disklessHandles: "file:*"
