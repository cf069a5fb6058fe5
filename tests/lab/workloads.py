"""Claims and pods for the real scheduler to place."""

import itertools

from nodeagent.base import names
from nodeagent.base.objects import dig, timestamp
from nodeagent.kube.api import VOLUME_ATTACHMENTS, in_namespace
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab.waiting import wait_for

REFUSED = "exceed max volume count"
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def volume_object(name, source):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, **source}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def claim_object(namespace, name, volume_name=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    if volume_name:
        metadata["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    spec = CLAIM_SPEC | {"volumeName": volume_name} | spec
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def pod_object(namespace, name, volumes=(), app=None, **spec):
    """`volumes` are names of claims, or volume sources. `app` is the value of that label."""
    sources = [{"persistentVolumeClaim": {"claimName": v}} if isinstance(v, str) else v for v in volumes]
    defaults = {
        "containers": [{"name": "main", "image": "none", "imagePullPolicy": "Never"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": f"v{index}", **source} for index, source in enumerate(sources)],
    }
    metadata = {"name": name, "namespace": namespace} | ({"labels": {"app": app}} if app else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": defaults | spec}


def claims_of(pod):
    """The names of its claims, also of those for its ephemeral volumes."""
    volumes = pod["spec"].get("volumes", ())
    named = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    return named + [f"{pod['metadata']['name']}-{volume['name']}" for volume in volumes if "ephemeral" in volume]


def outcome(pod):
    """`placed`, `refused` for want of slots, or None while the scheduler has not said either."""
    if pod["spec"].get("nodeName"):
        return "placed"
    is_refused = any(REFUSED in condition.get("message", "") for condition in pod["status"].get("conditions", ()))
    return "refused" if is_refused else None


def is_judged(pod):
    """Whether the scheduler has placed or refused it. A claim or a volume that it has yet to see is no verdict."""
    is_refused = any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", ()))
    return "nodeName" in pod["spec"] or (is_refused and "not found" not in str(pod["status"]))


class Workloads:
    """What one namespace runs."""

    def __init__(self, lab, namespace):
        self.lab = lab
        self.namespace = namespace
        self.pods_path = in_namespace(namespace, "pods")
        self._numbers = itertools.count()

    def volume(self, driver=names.EBS, handle=None, source=None):
        name = f"{self.namespace}-pv{next(self._numbers)}"
        self.lab.apply(volume_object(name, source or {"csi": {"driver": driver, "volumeHandle": handle or name}}))
        return name

    def claim(self, driver=names.EBS, handle=None, source=None, **spec):
        volume = self.volume(driver, handle, source)
        name = volume.replace(f"{self.namespace}-pv", "claim")
        self.lab.apply(claim_object(self.namespace, name, volume, **spec))
        return name

    def pod(self, volumes, node=None, app=None, **spec):
        if node:
            spec["nodeSelector"] = {"kubernetes.io/hostname": node.name}
        return self.lab.apply(pod_object(self.namespace, f"pod{next(self._numbers)}", volumes, app, **spec))

    def bound_pod(self, volumes, node):
        """Bound as by a scheduler, but whatever the room. Unlike a pod made with `nodeName`, it is not tied there."""
        name = self.pod(volumes, schedulerName="none")["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node.name}}
        self.lab.api.create(f"{self.pods_path}/{name}/binding", binding)
        return self.lab.api.get(f"{self.pods_path}/{name}")

    def unprovisioned_claim(self, **metadata):
        """It waits for its first pod, and then for a provisioner, of which the lab has none."""
        name = self.lab.unique("late")
        fields = {"provisioner": names.EBS, "volumeBindingMode": "WaitForFirstConsumer"}
        self.lab.create("storage.k8s.io/v1", "StorageClass", {"name": name}, **fields)
        claim = claim_object(self.namespace, name, storageClassName=name)
        claim["metadata"] |= metadata
        self.lab.apply(claim)
        return name

    def attachment(self, node, handle, driver=names.EBS, volume=None, error=None, attached=False):
        spec = {"attacher": driver, "nodeName": node.name, "source": {"persistentVolumeName": volume or "some-volume"}}
        metadata = {"name": attachment_name(handle, driver, node.name)}
        created = self.lab.create("storage.k8s.io/v1", "VolumeAttachment", metadata, spec=spec)
        if error or attached:
            status = {"attached": attached, "attachError": error and {"message": error, "time": timestamp()}}
            self.lab.api.patch(f"{VOLUME_ATTACHMENTS}/{metadata['name']}/status", {"status": status})
        return created

    def pods(self):
        return list(self.lab.api.items(self.pods_path))

    def placed(self):
        return sum(outcome(pod) == "placed" for pod in self.pods())

    def settled(self):
        """How many pods are placed, once the scheduler has placed or refused every one."""
        wait_for(lambda: [pod["status"] for pod in self.pods() if not outcome(pod)], [])
        return self.placed()

    def is_admitted(self, node, claims):
        """Whether the scheduler places a pod with those claims now. The pod is deleted again."""
        path = f"{self.pods_path}/{self.pod(claims, node)['metadata']['name']}"
        found = wait_for(lambda: outcome(self.lab.api.get(path)))
        self.lab.api.delete(path)
        return found == "placed"

    def wait_until_refused(self, node, volumes, driver=names.EBS):
        """The scheduler's cache may lag behind a limit that was just written."""
        claims = [self.claim(driver) for _ in range(volumes)]
        wait_for(lambda: not self.is_admitted(node, claims))
        return claims

    def offer(self, node, pods, driver=names.EBS, *, limited=True):
        """Offers an empty node pods of one volume each, and returns how many the scheduler places."""
        claims = self.wait_until_refused(node, pods, driver) if limited else [self.claim(driver) for _ in range(pods)]
        for claim in claims:
            self.pod([claim], node)
        return self.settled()

    def clear(self):
        self.lab.api.delete(self.pods_path)
        wait_for(self.pods, [])


def is_terminating(item):
    return bool(dig(item, "metadata", "deletionTimestamp"))
