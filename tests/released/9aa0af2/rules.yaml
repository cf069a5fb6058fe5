rules:
- driver: disks.acme.example
  nodeSelector: {pool: db}
  slots: 16
- driver: disks.acme.example
  rollout: 25%
  reserve: 2
- driver: disks.acme.example
  instanceTypes: ["m5.*"]
  rollout: 62.5%
  slots: 12
