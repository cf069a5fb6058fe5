# From linode/linode-blockstorage-csi-driver, whose answer is the plan's total less the local disks.
# Its releases 1.0.6 and 1.0.7 also take off every volume that is attached when they register.
version: 1
platform: Linode
driver: linodebs.csi.linode.com
dmi: {sys_vendor: [Linode, Akamai]}
slotsByMemory: {least: 8, most: 64, sharedWith: [{vendor: QEMU}, {name: vd*}]}
disks:
- {vendor: Linode, model: Volume, idFrom: page83, handle: "[0-9]*-{id}", cutAt: 32}
