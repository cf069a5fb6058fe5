version: 1
platform: Acme Cloud
driver: disks.acme.example
dmi:
- {sys_vendor: Acme, product_name: [Acme Server, Acme Metal*]}
- {chassis_asset_tag: acme-*, bios_version: "*.acme"}
slots: 10
rootTakesSlot: true
answerAllowsFor: root
disklessHandles: [share-*]
note: The root disk takes a bay.
disks:
- {vendor: ACME, model: Boot, local: true}
- {name: sd*, vendor: ACME, model: Block, page83: acme-*, idFrom: page83, idPrefix: acme-, handle: "vol-{id}"}
- {name: vd*, serial: "?*", idFrom: serial, cutAt: 20, handle: "*/{id}"}
