"""Workloads whose volumes go through the real attach/detach controller.

A sandbox has room for one kubelet. On other nodes `NodeStatuses` writes what the attach/detach controller needs of one.
"""

import contextlib
import itertools
import json
import time

from nodeagent.kube.api import in_namespace
from nodeagent.kube.installed import controller_lease
from tests.lab.attacher import Attacher
from tests.lab.chart import NAMESPACE
from tests.lab.controller import Controller
from tests.lab.kubelet import KubeletNode
from tests.lab.lab import plane_with_chart
from tests.lab.node_statuses import NodeStatuses
from tests.lab.pod_specs import preferring
from tests.lab.waiting import wait_for
from tests.lab.workloads import CLAIM_SPEC, Workloads, claim_object, is_terminating, pod_object, volume_object

CONTROLLERS = ("attachdetach", "statefulset", "replicaset", "job", "daemonset")
MANAGED = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
IGNORING_EVICTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@contextlib.contextmanager
def attaching_plane(flavour):
    with plane_with_chart(flavour) as plane:
        plane.start_controller_manager(*CONTROLLERS)
        yield plane


def start_rescue(lab, *flags, replicas=1, dry_run=False, round_trip=0):
    """Its webhook is a holder too."""
    flag = "--rescue-dry-run" if dry_run else "--rescue"
    controller = Controller(lab, {"rescue": {"enabled": True, "dryRun": dry_run}}, [flag, *flags], round_trip)
    lab.cleanup.callback(lab.api.delete, controller_lease(NAMESPACE))
    controller.start(replicas).leader()
    return controller


class Cloud(Workloads):
    """A namespace, and a CSI driver that no table knows. It says 256."""

    def __init__(self, lab, driver=None, namespace=None, poll_seconds=0.2):
        super().__init__(lab, namespace or lab.unique("shop"))
        lab.create("v1", "Namespace", {"name": self.namespace})
        self.driver = driver or f"{lab.unique('disks')}.example"
        self.attacher = Attacher(lab, self.driver, poll_seconds)
        self.needs_attach = True
        self.plugins = {}  # By node.
        self.statuses = NodeStatuses(self, poll_seconds)
        lab.cleanup.callback(lab.api.delete, f"{self.pods_path}?gracePeriodSeconds=0&")

    def node(self, holds=None, answer=256, **options):
        # The attach/detach controller overlooks, for minutes, a pod that is bound before the annotation is there.
        node = self.lab.node(annotations=MANAGED, **options)
        self.plugins[node.name] = node.add_driver(self.driver, answer=answer)
        self.statuses.nodes[node.name] = node
        if holds is not None:
            self.attacher.capacity[node.name] = holds
        return node

    def fill(self, node, volumes):
        """Returns the pod, once the Node lists its volumes as attached."""
        before = len(node.read()["status"].get("volumesAttached", ()))
        pod = self.lab.apply(
            pod_object(self.namespace, self.lab.unique("filler"), **self._spec(node, volumes), nodeName=node.name)
        )
        wait_for(lambda: len(node.read()["status"].get("volumesAttached", ())), before + volumes)
        return pod

    def volume_of(self, claim):
        return f"{self.namespace}-{claim}"

    def bound_claim(self, name=None, mode="ReadWriteOnce", **volume_spec):
        name = name or self.lab.unique("data")
        volume = self.volume_of(name)
        claim = self.lab.apply(claim_object(self.namespace, name, volume, accessModes=[mode]))
        reference = {"namespace": self.namespace, "name": name, "uid": claim["metadata"]["uid"]}
        source = {"csi": {"driver": self.driver, "volumeHandle": volume}, "claimRef": reference, **volume_spec}
        self.lab.apply(volume_object(volume, source | {"accessModes": [mode]}))
        path = in_namespace(self.namespace, "persistentvolumeclaims", f"{name}/status")
        self.lab.api.patch(path, {"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}})
        return name

    def bare_pod(self, name, node, labels=None, owner=None):
        """`owner` is an owner reference, of a kind for which the lab runs no controller."""
        pod = pod_object(self.namespace, name, **self._spec(node, 1))
        pod["metadata"] |= {"labels": labels, "ownerReferences": owner and [owner | {"controller": True}]}
        return self.lab.apply(pod)

    def workload(self, kind, name, node, labels=None, template=None, volumes=1, **spec):
        """By default one pod with one claim, for which `node` scores best."""
        labels = {"app": name} | (labels or {})
        pod_spec = pod_object("", "", **self._spec(node, 0 if kind == "StatefulSet" else volumes) | (template or {}))[
            "spec"
        ]
        if kind == "StatefulSet":
            claims = [f"v{index}" for index in range(volumes)]
            for claim, number in itertools.product(claims, range(spec.get("replicas", 1))):
                self.bound_claim(f"{claim}-{name}-{number}")
            templates = [{"metadata": {"name": claim}, "spec": CLAIM_SPEC} for claim in claims]
            spec |= {"volumeClaimTemplates": templates, "serviceName": name}
            pod_spec["containers"][0]["volumeMounts"] = [{"name": claim, "mountPath": f"/{claim}"} for claim in claims]
        if kind == "Job":
            pod_spec["restartPolicy"] = "Never"
        else:
            spec["selector"] = {"matchLabels": {"app": name}}
        spec["template"] = {"metadata": {"labels": labels}, "spec": pod_spec}
        metadata = {"name": name, "namespace": self.namespace}
        return self.lab.create("batch/v1" if kind == "Job" else "apps/v1", kind, metadata, spec=spec)

    def pods_of(self, name):
        pods = self.lab.api.items(self.pods_path, labelSelector=f"app={name}")
        return [pod for pod in pods if not is_terminating(pod) and pod["status"]["phase"] != "Failed"]

    def places(self, name):
        return [(pod["spec"].get("nodeName"), pod["status"]["phase"]) for pod in self.pods_of(name)]

    def events(self, reason):
        events = self.lab.api.items(in_namespace(self.namespace, "events"), fieldSelector=f"reason={reason}")
        return sorted((event["involvedObject"]["name"], event["message"]) for event in events)

    def requests(self, containing):
        """The entries of the API server's audit log that have that text."""
        lines = (self.lab.plane.folder / "audit.log").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if containing in line and line.endswith("}\n")]

    def evictions(self):
        """The pods that were evicted, once for each time."""
        entries = self.requests(f"/{self.namespace}/pods/")
        evicted = (entry for entry in entries if entry["objectRef"].get("subresource") == "eviction")
        return sorted(entry["objectRef"]["name"] for entry in evicted if entry["responseStatus"]["code"] < 300)

    def _spec(self, node, volumes):
        """A real kubelet passes over a volume that no container mounts."""
        mounts = [{"name": f"v{index}", "mountPath": f"/v{index}"} for index in range(volumes)]
        return {
            "volumes": [self.bound_claim() for _ in range(volumes)],
            "containers": [{"name": "main", "image": "none", "imagePullPolicy": "Never", "volumeMounts": mounts}],
            "affinity": {"nodeAffinity": preferring(node.name)},
            "terminationGracePeriodSeconds": 30,
        }


def full_kubelet_node(cloud, holds, **options):
    """Its driver has an update period, which the kubelet's own remedy needs."""
    node = KubeletNode(cloud.lab, **options)
    node.add_driver(cloud.driver, answer=256, nodeAllocatableUpdatePeriodSeconds=60)
    cloud.attacher.capacity[node.name] = holds
    cloud.fill(node, holds)
    return node


def seconds_until_replaced(cloud, name, pod):
    """From the first refusal of a pod's volume until its workload has another pod that is bound."""
    volume = cloud.volume_of(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"])

    def is_replaced():
        others = (other for other in cloud.pods_of(name) if other["metadata"]["uid"] != pod["metadata"]["uid"])
        return any(other["spec"].get("nodeName") for other in others)

    wait_for(is_replaced, timeout=240)
    return time.monotonic() - cloud.attacher.refused_at[volume][0]
