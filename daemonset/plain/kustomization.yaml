apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- volume-limits.yaml
# Add the admission policy whose version `kubectl api-resources | grep mutatingadmissionpolicies` shows, if it shows one.
# - holder-policy-v1.yaml
# - holder-policy-v1beta1.yaml
images:
- name: volume-limits
  newName: volume-limits  # Where you pushed the image.
