"""The fields of a pod's spec that are known, up to Kubernetes 1.36. A later release may schedule by any other."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec

Known = dict[str, "Known | None"]  # The fields of an object, or of each in a list. None is a value of any shape.


def _known(plain_fields: str, **nested: Known) -> Known:
    return {**dict.fromkeys(plain_fields.split()), **nested}


def _affinity(required: Known) -> Known:
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    return _known(preferred, requiredDuringSchedulingIgnoredDuringExecution=required)


_RESOURCES = _known("requests limits claims")
_CONTAINER = _known(
    "name image command args workingDir ports envFrom env resizePolicy restartPolicy restartPolicyRules volumeMounts "
    "volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy "
    "imagePullPolicy securityContext stdin stdinOnce tty",
    resources=_RESOURCES,
)
_VOLUME = _known(
    "name hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs rbd flexVolume "
    "persistentVolumeClaim cinder cephfs flocker downwardAPI fc azureFile configMap vsphereVolume quobyte azureDisk "
    "photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image"
)
_POD_AFFINITY = _affinity(
    _known("labelSelector namespaces topologyKey namespaceSelector matchLabelKeys mismatchLabelKeys")
)
POD_SPEC = _known(
    "ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy nodeSelector "
    "serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID hostIPC hostUsers "
    "shareProcessNamespace securityContext imagePullSecrets hostname hostnameOverride subdomain schedulerName "
    "hostAliases priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks overhead "
    "preemptionPolicy setHostnameAsFQDN os schedulingGates resourceClaims workloadRef schedulingGroup",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_VOLUME,
    resources=_RESOURCES,
    tolerations=_known("key operator value effect tolerationSeconds"),
    affinity=_known(
        "",
        nodeAffinity=_affinity(_known("", nodeSelectorTerms=_known("matchExpressions matchFields"))),
        podAffinity=_POD_AFFINITY,
        podAntiAffinity=_POD_AFFINITY,
    ),
    topologySpreadConstraints=_known(
        "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains nodeAffinityPolicy nodeTaintsPolicy "
        "matchLabelKeys"
    ),
)


def unknown_fields(spec: object) -> tuple[str, ...]:
    """The paths of the fields that are not known in a pod's spec, as in `spec.containers.color`."""
    return tuple(sorted(set(_unknown(spec, POD_SPEC, "spec"))))


def _unknown(given: object, known: Known, path: str) -> Iterator[str]:
    if isinstance(given, list):
        for item in given:
            yield from _unknown(item, known, path)
    elif isinstance(given, dict):
        for name, value in given.items():
            if name not in known and value is not None:
                yield f"{path}.{name}"
            elif inner := known.get(name):
                yield from _unknown(value, inner, f"{path}.{name}")


def pods_with_unknown_fields(pod_list: bytes) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields the key of each such pod in a JSON list, with the fields. A list that has none is only skimmed."""
    try:
        _strict_decoder().decode(pod_list)
    except msgspec.ValidationError:
        for pod in msgspec.json.decode(pod_list)["items"]:
            if fields := unknown_fields(pod.get("spec")):
                yield f"{pod['metadata'].get('namespace')}/{pod['metadata']['name']}", fields


@functools.cache
def _strict_decoder() -> msgspec.json.Decoder[Any]:
    pod = msgspec.defstruct("Pod", [("spec", _strict(POD_SPEC), None)])
    return msgspec.json.Decoder(msgspec.defstruct("Pods", [("items", list[pod] | None, None)]))  # type: ignore[valid-type]


def _strict(known: Known) -> Any:
    fields = [(name, _strict(inner) if inner else msgspec.Raw, None) for name, inner in known.items()]
    one = msgspec.defstruct("Strict", fields, forbid_unknown_fields=True, gc=False)
    return one | list[one] | None  # type: ignore[valid-type]
