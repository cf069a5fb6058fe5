# From linode/linode-blockstorage-csi-driver, whose answer is the plan's total less the local disks.
version: 1
platform: Linode
driver: linodebs.csi.linode.com
dmi: {sys_vendor: [Linode, Akamai]}
disks:
- {vendor: Linode, model: Volume, idFrom: page83, handle: "[0-9]*-{id}", cutAt: 32}
