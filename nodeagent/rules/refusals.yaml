# What each CSI driver says when a node is full. One of its entries must match, and an entry that is a list matches only
# if all its fragments appear. Case does not matter. The fragments are from the drivers' source and from bug reports.
version: 1
refusals:
  ebs.csi.aws.com: [AttachmentLimitExceeded]
  ebs.csi.eks.amazonaws.com: [AttachmentLimitExceeded]
  pd.csi.storage.gke.io:
  - disks count should be less than or equal to
  - Exceeded limit 'maximum_persistent_disks'
  disk.csi.azure.com:
  - attached to a VM of this size is
  - could not find enough disk luns
  cinder.csi.openstack.org: [maximum allowed number of disk devices]
  csi.hetzner.cloud: [max number of attachments per server reached]
  dobs.csi.digitalocean.com:
  - cannot attach more volumes to the Droplet
  - cannot attach more than 7 volumes
  linodebs.csi.linode.com:
  - [max number of volumes, already attached to instance]
  csi.vsphere.vmware.com: [missing SCSI controller]
  blockvolume.csi.oraclecloud.com: [Max number of volumes are already attached]
  diskplugin.csi.alibabacloud.com: [InstanceDiskLimitExceeded]
  csi.scaleway.com: [max number of volumes reached for instance]
  csi.proxmox.sinextra.dev: [no free lun found]
  storage.csi.upcloud.com:
  - more than the maximum supported
  - limit of the number of attached devices
