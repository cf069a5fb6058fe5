apiVersion: v1
kind: Namespace
metadata:
  name: volume-limits
  labels:
    pod-security.kubernetes.io/enforce: privileged  # The stricter levels forbid every hostPath mount.
