# The causes of a failed attach other than a full node, which refusals.yaml has. The first cause that matches wins. An
# entry that is a list matches only if all its fragments appear, and case does not matter. The fragments are from the
# drivers' source and from bug reports. An error that matches none has the cause `other`.
version: 1

# Words that may mean something else from another driver, such as a full node.
drivers:
  dobs.csi.digitalocean.com:
    accountQuota:
    - [volume limit, has been reached]
  linodebs.csi.linode.com:
    attachedElsewhere: [already attached to linode]
  csi.hetzner.cloud:
    attachedElsewhere: [volume is attached]
  disk.csi.azure.com:
    attachedElsewhere: [already attached to node, already attached to VM]
  csi.proxmox.sinextra.dev:
    hung: [is not attached to VM]  # The CSI driver has given up waiting for the disk.

anyDriver:
  # Before quotas, since GCE words a rate limit as a quota of requests.
  throttled:
  - RequestLimit
  - request limit
  - request_limit
  - request-limit
  - RateLimit
  - rate limit
  - rate_limit
  - rate-limit
  - RateExceeded
  - rate exceeded
  - rate_exceeded
  - TooManyRequests
  - too many requests
  - too_many_requests
  - too-many-requests
  - throttl
  - Error 429
  - retry quota exceeded  # The AWS SDK's own brake.
  accountQuota:
  - QUOTA_EXCEEDED
  - QuotaExceeded
  - quota exceeded
  - ["quota '", exceeded]
  - account quota
  - project quota
  - exceeding approved
  - VolumeLimitExceeded
  - [volume limit, contact support]
  wrongZone:
  - ZoneMismatch
  - not in the same availability zone
  - not in the same zone
  - because it is not in zone
  - must be in the same zone
  wrongDiskType:
  - is not a compatible disk type
  - not compatible for creating instance
  - disk type cannot be used by
  - [storage account type, is not supported for VM size]
  - requires a VM size that supports Premium storage
  attachedElsewhere:
  - VolumeInUse
  - RESOURCE_IN_USE_BY_ANOTHER_RESOURCE
  - is already being used by
  - already attached to an instance
  - attached to another
  - attached to a different
  - attached to the wrong droplet
  - published to another node
  hung:
  - stuck in attaching state
  - expected device to be attached but was attaching
  - within the allotted time
  - DeadlineExceeded
  - deadline exceeded
  - timed out
