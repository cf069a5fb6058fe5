"""Applies manifests beside the real controllers, scheduler and quota, and sees which of their pods come to run.

The provisioner and the kubelets are stand-ins. No volume is attached: a pod starts unless a pod on another node runs
with its ReadWriteOnce claim, which is where the attach/detach controller would keep it waiting.
"""

import itertools
import json
import time

import yaml

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.base.objects import annotations_of, dig, labels_of, name_of, timestamp
from nodeagent.fleet.model.storage import PROVISIONER, SELECTED_NODE
from nodeagent.kube.api import NODES, PERSISTENT_VOLUMES, STORAGE_CLASSES, in_namespace
from tests.lab import quota
from tests.lab.draining import fit
from tests.lab.pod_specs import requiring
from tests.lab.random_manifests import AT_ONCE, VERSION, workload
from tests.lab.waiting import repeating, wait_for
from tests.lab.workloads import claims_of, is_judged, is_terminating, volume_object

CONTROLLERS = ("statefulset", "deployment", "persistentvolume-binder", "ephemeral-volume")
WORKLOADS = ("apps/v1 deployments", "apps/v1 statefulsets", "apps/v1 replicasets", "batch/v1 jobs")
QUIET_SECONDS = 1


def applying_plane():
    """Gives the controller, whose webhook enforces slot quotas."""
    return quota.running_controller(
        replicas=1,
        more_controllers=CONTROLLERS,
        manager_flags=["--pvclaimbinder-sync-period=1s"],
        scheduler_flags=["--pod-max-in-unschedulable-pods-duration=10s"],
    )


def create_fleet(lab, fleet):
    """The garbage collector would delete pods whose DaemonSet does not exist."""
    owner = None
    for item in fleet.objects:
        for reference in item["metadata"].get("ownerReferences", ()):
            daemon_set = workload("ReplicaSet", reference["name"]) | {"kind": "DaemonSet"}
            daemon_set["metadata"]["namespace"] = item["metadata"]["namespace"]
            owner = owner or lab.apply(daemon_set)
            item["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
        lab.apply(item)


class Release(quota.Team):
    """A namespace to which manifests are applied."""

    def __init__(self, lab, setting=(), name=None):
        super().__init__(lab, name=name)
        self.claims_path = in_namespace(self.namespace, "persistentvolumeclaims")
        self._numbers = itertools.count()
        for item in setting:
            is_namespaced = item["kind"] in ("ResourceQuota", "LimitRange")
            lab.apply(item | {"metadata": item["metadata"] | {"namespace": self.namespace}} if is_namespaced else item)
            if item["kind"] == "ResourceQuota":
                self.wait_until_enforced(name_of(item))
                wait_for(self.is_labelled, quota.SLOTS in item["spec"]["hard"])
        lab.cleanup.callback(self._delete_everything)
        lab.cleanup.enter_context(repeating(self._run_machines, 0.1))

    def written(self, manifests):
        path = self.lab.folder / "manifests.yaml"
        path.write_text(yaml.safe_dump_all(json.loads(json.dumps(manifests))))
        return path

    def fit(self, manifests, *flags, **options):
        return fit(self.lab, "-f", self.written(manifests), "-n", self.namespace, *flags, **options)

    def apply(self, manifests):
        """A quota may refuse a pod or a claim at once."""
        output = self.kubectl("apply", "--validate=false", "-f", self.written(manifests), check=False)
        assert all(quota.EXCEEDED in line or line.startswith("Warning") for line in output.splitlines()), output

    def waiting(self, manifests):
        """How many of the replicas do not run with their manifest's template."""
        running = [pod for pod in self.pods() if pod["status"]["phase"] == "Running" and not is_terminating(pod)]
        versions = [(labels_of(pod)["app"], annotations_of(pod)[VERSION]) for pod in running]
        waiting = 0
        for item in manifests:
            if version := annotations_of(dig(item, "spec", "template") or item).get(VERSION):
                wanted = item["spec"].get("replicas", item["spec"].get("parallelism", 1))
                waiting += max(0, wanted - versions.count((name_of(item), version)))
        return waiting

    def runs_whole(self, manifests):
        self.apply(manifests)
        wait_for(lambda: self.waiting(manifests), 0, timeout=120)
        self.wait_until_quiet()

    def waiting_for_good(self, manifests):
        """The scheduler and the controllers back off, so all get another try until that changes nothing."""
        before = None
        while True:
            self.wait_until_quiet()
            if (waiting := self.waiting(manifests)) in (before, 0):
                return waiting
            before = waiting
            self._retry()

    def wait_until_quiet(self):
        """Nothing says that a controller has given up. So this waits until all is judged, and then stays the same."""
        last, since = None, 0

        def is_quiet():
            nonlocal last, since
            pods, claims = self.pods(), list(self.lab.api.items(self.claims_path))
            state = [
                item["metadata"]["resourceVersion"] for item in (*pods, *claims, *self.lab.api.items(self.quotas_path))
            ]
            if state != last:
                last, since = state, time.monotonic()
            is_busy = any(is_terminating(pod) or not (is_judged(pod) or "conditions" in pod["status"]) for pod in pods)
            return not is_busy and time.monotonic() > since + QUIET_SECONDS

        wait_for(is_quiet, interval=0.2, timeout=120)

    def _workload_paths(self):
        return [f"/apis/{version}/namespaces/{self.namespace}/{name}" for version, name in map(str.split, WORKLOADS)]

    def _retry(self):
        touch = {"metadata": {"annotations": {"retry": str(next(self._numbers))}}}
        for path in self._workload_paths():
            for item in self.lab.api.items(path):
                self.lab.api.patch(f"{path}/{name_of(item)}", touch)
        for pod in self.pods():
            # The scheduler tries a pod again when its tolerations change. kubectl could not apply a bare pod again.
            if not pod["spec"].get("nodeName") and "ownerReferences" in pod["metadata"]:
                toleration = {"key": f"retry-{next(self._numbers)}", "operator": "Exists"}
                self.lab.api.patch(
                    f"{self.pods_path}/{name_of(pod)}",
                    {"spec": {"tolerations": [*pod["spec"]["tolerations"], toleration]}},
                )
        # And every pod when a node comes.
        node = self.lab.create("v1", "Node", {"name": self.lab.unique("passing")})
        self.lab.delete(node)

    def _run_machines(self):
        api, claims = self.lab.api, {name_of(claim): claim for claim in self.lab.api.items(self.claims_path)}
        for claim in claims.values():
            if PROVISIONER in annotations_of(claim) and not claim["spec"].get("volumeName"):
                self._provision(claim)
        pods = [pod for pod in self.pods() if pod["spec"].get("nodeName")]
        held = {
            name: pod["spec"]["nodeName"]
            for pod in pods
            if pod["status"]["phase"] == "Running"
            for name in claims_of(pod)
        }
        for pod in pods:
            path, node = f"{self.pods_path}/{name_of(pod)}", pod["spec"]["nodeName"]
            exclusive = [
                name
                for name in claims_of(pod)
                if "ReadWriteOnce" in (dig(claims.get(name), "spec", "accessModes") or ())
            ]
            if is_terminating(pod):
                api.delete(f"{path}?gracePeriodSeconds=0&")
            elif pod["status"]["phase"] == "Pending" and all(held.get(name, node) == node for name in exclusive):
                held |= dict.fromkeys(exclusive, node)
                ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}
                status = {"phase": "Running", "conditions": [ready]}
                api.patch(f"{path}/status", {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status})

    def _provision(self, claim):
        """As external-provisioner does, it takes the chosen node's zone, or else any that the class allows."""
        api, name = self.lab.api, f"pvc-{claim['metadata']['uid']}"
        storage_class = api.get(f"{STORAGE_CLASSES}/{claim['spec']['storageClassName']}")
        node = annotations_of(claim).get(SELECTED_NODE)
        if api.find(f"{PERSISTENT_VOLUMES}/{name}") or not (node or storage_class["volumeBindingMode"] == AT_ONCE):
            return
        nodes = [api.get(f"{NODES}/{node}")] if node else api.items(NODES)
        zones = sorted({labels_of(each)[ZONE_LABEL] for each in nodes if ZONE_LABEL in labels_of(each)})
        for topology in () if node else storage_class.get("allowedTopologies", ()):
            zones = topology["matchLabelExpressions"][0]["values"]
        source = {
            "csi": {"driver": EBS, "volumeHandle": name},
            "claimRef": {"namespace": self.namespace, "name": name_of(claim), "uid": claim["metadata"]["uid"]},
            "storageClassName": name_of(storage_class),
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "nodeAffinity": {"required": requiring(ZONE_LABEL, "In", zones[next(self._numbers) % len(zones)])},
        }
        api.create(PERSISTENT_VOLUMES, volume_object(name, source))

    def _delete_everything(self):
        api = self.lab.api
        for path in self._workload_paths():
            api.delete(f"{path}?propagationPolicy=Background&")

        def is_empty():
            api.delete(f"{self.pods_path}?gracePeriodSeconds=0&")
            api.delete(self.claims_path)
            return not self.pods()

        wait_for(is_empty)
        for volume in api.items(PERSISTENT_VOLUMES):
            if dig(volume, "spec", "claimRef", "namespace") == self.namespace:
                api.delete(f"{PERSISTENT_VOLUMES}/{name_of(volume)}")
