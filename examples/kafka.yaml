# Twelve brokers with three disks each. The nodes of cluster.json have the slots for ten.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
  namespace: shop
spec:
  replicas: 12
  serviceName: kafka
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: kafka}
  template:
    metadata:
      labels: {app: kafka}
    spec:
      containers:
      - name: broker
        image: registry.example.com/kafka:4
        resources:
          requests: {cpu: 500m, memory: 2Gi}
        volumeMounts:
        - {name: disk-a, mountPath: /data/a}
        - {name: disk-b, mountPath: /data/b}
        - {name: disk-c, mountPath: /data/c}
  volumeClaimTemplates:
  - metadata: {name: disk-a}
    spec: &disk
      accessModes: [ReadWriteOnce]
      storageClassName: gp3
      resources:
        requests: {storage: 100Gi}
  - metadata: {name: disk-b}
    spec: *disk
  - metadata: {name: disk-c}
    spec: *disk
