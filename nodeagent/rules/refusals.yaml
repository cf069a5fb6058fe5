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
  csi.hetzner.cloud:
  - max number of attachments per server reached
  - maximum number of volumes already attached to the server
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

# The next three fields give each driver a Python regular expression, which must have the named groups shown. Case does
# not matter, and the number must have one to four digits. An admin's pattern is tried before the built-in pattern.

# Errors that state how many disks the machine holds, foreign disks included. EC2's and GCE's numbers are not that.
# A limit that is learned from such an error never goes on trial.
maxima:
  disk.csi.azure.com: 'attached to a vm of this size is (?P<maximum>[1-9]\d{0,3})\b'

# Errors that count the machine's disks. They mean a full node once the count has reached the driver's answer.
diskCounts:
  disk.csi.azure.com: 'in current disk list\(len: (?P<disks>\d{1,4})\) nor in diskmap\(map\[\]\)'

# Errors that limit one type of disk. The number includes the boot disk. The learned limit holds only for the node's
# present mix of disk types.
diskTypes:
  pd.csi.storage.gke.io: '(?P<type>[a-z][a-z0-9-]{0,39}) disks count should be less than or equal to \[(?P<most>[1-9]\d{0,3})\]'

# Drivers that attach a node's pending disks in one call, which fails as a whole. One disk gets the cloud's error, and
# the others get one of these. Refusals of several disks at once then teach nothing, unless they state a maximum.
batches:
  disk.csi.azure.com: [cannot find Lun, nor in diskMap]
