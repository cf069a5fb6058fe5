# From oracle/oci-cloud-controller-manager. Published listings of lsblk show that the boot volume looks like any other.
version: 1
platform: Oracle Cloud
driver: blockvolume.csi.oraclecloud.com
dmi: {chassis_asset_tag: OracleCloud.com}
rootTakesSlot: true
answerAllowsFor: root
disks:
- {vendor: ORACLE, model: BlockVolume}
