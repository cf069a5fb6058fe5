version: 1
refusals:
  disks.acme.example:
  - out of bays
  - [the shelf, has no room]
  ebs.csi.aws.com: every device name is taken
