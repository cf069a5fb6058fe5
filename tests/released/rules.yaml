rules:
- driver: ebs.csi.aws.com
  nodeSelector: {pool: db}
  instanceTypes: ["m5.*"]
  nodes: ["ip-10-0-*"]
  limit: 20
- driver: ebs.csi.aws.com
  nodeSelector:
    matchLabels: {pool: db}
    matchExpressions: [{key: gpu, operator: DoesNotExist}]
  reserve: 2
  source: host
  reserveInterfaces: max
  capacity: 10Ti
