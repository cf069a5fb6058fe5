# The causes of a failed mount, and of a claim that gets no volume. The first cause that matches wins. An entry that is
# a list matches only if all its fragments appear, and case does not matter. The fragments are from the source of
# Kubernetes and of CSI drivers, and from bug reports. An error that matches none has the cause `other`, so this file
# only improves the advice: no wait is reported any less without it.
version: 1

# The kubelet's Events, and its errors in creating a container.
mounts:
  subPath:
  - failed to prepare subPath
  - failed to create subPath
  - unable to provision SubPath
  - error SubPath
  ownershipChange:
  - Setting volume ownership for  # The kubelet says so from 1.33.
  stillInUse:
  - is still being used  # Ceph RBD
  - device already mounted at  # OpenEBS
  - already in use and mounted elsewhere  # vSphere
  - already mounted in more than one place
  sourceMissing:
  - ['secret "', '" not found']
  - ['secrets "', '" not found']
  - ['configmap "', '" not found']
  - references non-existent
  - [failed to get secretproviderclass, not found]
  - hostPath type check failed
  - ['path "', '" does not exist']
  - "reason given by server: No such file or directory"
  # Where the node lacks mount.nfs or the like, `mount` may also speak of a bad superblock.
  other:
  - /sbin/mount.<type> helper program
  fileSystem:
  - "'fsck' found errors"
  - "'fsck' failed"
  - failed to run fsck
  - UNEXPECTED INCONSISTENCY
  - superblock
  - Structure needs cleaning
  - cannot mount unformatted disk
  - format of disk
  # Not a bare "connection refused", which the kubelet also says of a CSI driver's own socket.
  unreachable:
  - Connection timed out
  - [mount.nfs, Connection refused]
  - No route to host
  - Network is unreachable
  - Host is down
  - Failed to resolve server
  - Failed to resolve "fs-
  - could not resolve address
  - ["mount error", could not connect to]
  - no mds server is up
  - unable to attach any iscsi devices
  - unable to attach any nvme devices

# A claim's Events, and the scheduler's verdict on its pod. The code ResourceExhausted alone tells nothing: drivers also
# use it for quotas and rate limits. A failed attach's words for an account's quota (attach_errors.yaml) count too.
claims:
  noDefaultClass:
  - no storage class is set
  classMissing:
  - [storageclass.storage.k8s.io ", not found]
  noVolumeLeft:
  - didn't find available persistent volumes to bind
  - ["no volume plugin matched", kubernetes.io/no-provisioner]
  snapshotNotReady:
  - [DataSource Type VolumeSnapshot, is not Ready]
  - [DataSource Type VolumeSnapshot, not bound]
  - [snapshot handle, is not available]
  - [error getting snapshot, not found]
  - [snapshot, is not yet available]
  - timeout while waiting for snapshot
  - timeout waiting for snapshot
  accountQuota:
  - MaxIOPSLimitExceeded
  - CreateVolume failed due to exceeded quota
  - VolumeSizeExceedsAvailableQuota
  - ExceedsAccountLimit
  noCapacity:
  - did not have enough free storage
  - no enough space  # TopoLVM
  - not enough space
  - can not find enough volume space
  - insufficient free space  # OpenEBS
  - insufficient storage  # Longhorn
  - Not enough available nodes  # LINSTOR
  - failed to enough replicas
  - out of space
  - out of disk space
  - No space left on device
  - ZONE_RESOURCE_POOL_EXHAUSTED
  - InsufficientVolumeCapacity

# Errors in creating a container that show the pod's volumes to be innocent. Any other may be a volume's.
notOfAVolume:
- ['secret "', '" not found']  # For an environment variable. A volume's Secret fails earlier, in the mount.
- ['configmap "', '" not found']
- couldn't find key
- '" not registered'
- [failed to sync, " cache: "]
- runAsNonRoot
- non-root policy
- cannot construct envvars
- is not a valid DNS label
- no command specified
- executable file not found
- no users found
- no privileged container allowed
- failed to resolve image
- failed to get image
- failed to create containerd container
