# From kubernetes-sigs/alibaba-cloud-csi-driver 1.4 and later, and Alibaba's documentation of disks' serials.
version: 1
platform: Alibaba Cloud
driver: diskplugin.csi.alibabacloud.com
dmi: {product_name: Alibaba Cloud ECS}
rootTakesSlot: true
answerAllowsFor: all
disks:
- {name: [vd*, nvme*], idFrom: serial, handle: "d-{id}"}
note: The CSI driver takes off the foreign disks that are there when it starts, so they are only named here.
