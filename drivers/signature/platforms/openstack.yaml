# From kubernetes/cloud-provider-openstack and openstack/nova. A guest cannot see Nova's limit, and the driver's answer
# is whatever the operator chose. With virtio-blk the free PCI slots may run out sooner, and those are not measured.
version: 1
platform: OpenStack
driver: cinder.csi.openstack.org
dmi:
- product_name: &names [OpenStack Nova, OpenStack Compute]
- chassis_asset_tag: *names
rootTakesSlot: true
answerAllowsFor: all
disks:
- {name: vd*, serial: "", local: true}
- {name: vd*, idFrom: serial, handle: "{id}", cutAt: 20}
- {vendor: QEMU, model: QEMU HARDDISK, serial: "?*", idFrom: serial, handle: "{id}", cutAt: 20}
- {vendor: QEMU, model: QEMU HARDDISK, idFrom: page83, handle: "{id}", cutAt: 20}
note: On OpenStack, foreign disks come off only a total that a rule gives with `slots`.
