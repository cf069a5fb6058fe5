"""Manifests for a random fleet, made from its seed: a first release, and a second that changes it. Only objects."""

import copy

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.fleet.model.storage import DEFAULT_CLASS
from tests.lab.pod_specs import container
from tests.lab.quota import SLOTS
from tests.lab.random_fleet import RandomFleet
from tests.lab.workloads import CLAIM_SPEC

LATE, AT_ONCE = "WaitForFirstConsumer", "Immediate"
VERSION = "version"  # An annotation of each pod template, which goes up with any change to that.
API_VERSIONS = {
    "StatefulSet": "apps/v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
    "Pod": "v1",
}


def storage_class(name, mode=LATE, zone=None, is_default=False, provisioner=EBS):
    metadata = {"name": name, "annotations": {DEFAULT_CLASS: "true"} if is_default else {}}
    fields = {"provisioner": provisioner, "volumeBindingMode": mode}
    if zone:
        fields["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE_LABEL, "values": [zone]}]}]
    return {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, **fields}


def claim(name, class_name=None, size="1Gi", mode="ReadWriteOnce"):
    spec = CLAIM_SPEC | {"accessModes": [mode], "resources": {"requests": {"storage": size}}}
    spec |= {} if class_name is None else {"storageClassName": class_name}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def workload(kind, name, pod_spec=None, claims=(), **spec):
    """`claims` are a StatefulSet's templates, or else claims that all the pods name."""
    pod_spec = {"containers": [container()], "terminationGracePeriodSeconds": 0} | copy.deepcopy(pod_spec or {})
    if kind == "StatefulSet":
        spec["volumeClaimTemplates"] = [{"metadata": each["metadata"], "spec": each["spec"]} for each in claims]
    else:
        names = (each["metadata"]["name"] for each in claims)
        named = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
        pod_spec["volumes"] = pod_spec.get("volumes", []) + named
    template = {"metadata": {"labels": {"app": name}, "annotations": {VERSION: "1"}}, "spec": pod_spec}
    head = {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": {"name": name}}
    if kind == "Pod":
        return head | {"metadata": template["metadata"] | {"name": name}, "spec": pod_spec}
    if kind == "Job":
        pod_spec["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    return head | {"spec": spec | {"template": template}}


def changed(item, **pod_spec):
    """The workload with another pod template."""
    item = copy.deepcopy(item)
    template = item["spec"]["template"]
    template["metadata"]["annotations"][VERSION] += "1"
    template["spec"] |= pod_spec
    return item


def scaled(item, replicas):
    return item | {"spec": item["spec"] | {"replicas": replicas}}


def resource_quota(hard, name="quota", **spec):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": hard, **spec}}


class RandomManifests(RandomFleet):
    """`setting` is the classes, and the quotas and LimitRanges of the manifests' namespace."""

    def __init__(self, seed, prefix="fleet"):
        super().__init__(seed, prefix)
        self._classes = [
            storage_class(f"{prefix}-late", is_default=True),
            storage_class(f"{prefix}-late-north", zone="north"),
            storage_class(f"{prefix}-south", AT_ONCE, zone="south"),
            storage_class(f"{prefix}-anywhere", AT_ONCE),
        ]
        self.setting = [*self._classes, *self._limits()]
        self.first = [item for _ in range(self.rng.randint(1, 2)) for item in self._new_workload(most_replicas=3)]
        self.second = [self._next_release_of(item) for item in self.first]
        if self.rng.random() < 0.4:
            self.second += self._new_workload(most_replicas=6)

    def _limits(self):
        rng = self.rng
        choices = {
            "persistentvolumeclaims": str(rng.randint(2, 8)),
            "requests.storage": f"{rng.randint(5, 30)}Gi",
            f"{self._prefix}-late.storageclass.storage.k8s.io/requests.storage": f"{rng.randint(4, 20)}Gi",
            "pods": str(rng.randint(3, 9)),
            SLOTS: str(rng.randint(2, 7)),
        }
        if hard := {key: amount for key, amount in choices.items() if rng.random() < 0.15}:
            yield resource_quota(hard)
        if rng.random() < 0.15:
            limits = [{"type": "Container", "defaultRequest": {"cpu": "300m"}}]
            yield {
                "apiVersion": "v1",
                "kind": "LimitRange",
                "metadata": {"name": "defaults"},
                "spec": {"limits": limits},
            }

    def _new_claim(self, name):
        names = [None, "absent", *(each["metadata"]["name"] for each in self._classes)]
        (class_name,) = self.rng.choices(names, weights=[8, 0.5, 6, 3, 3, 1])
        return claim(name, class_name, self.rng.choice(["1Gi", "2Gi", "5G"]))

    def _pod_spec(self, name):
        spec = self._resources() | self._node_terms() | self._spread(name)
        spec["affinity"] = spec.get("affinity", {}) | self._pod_affinity(name)
        spec.pop("overhead", None)  # The API server adds it.
        resources = spec["containers"][0]["resources"]
        if self.rng.random() < 0.2:
            resources["limits"] = resources.pop("requests")
        return spec

    def _new_workload(self, most_replicas):
        rng, name = self.rng, self._name("app")
        (kind,) = rng.choices(list(API_VERSIONS), weights=[10, 7, 1, 1, 1])
        spec, replicas = self._pod_spec(name), rng.randint(1, most_replicas)
        if kind == "StatefulSet":
            claims = [self._new_claim(prefix) for prefix in ("data", "logs")[: rng.choice([1, 1, 2])]]
            policy = rng.choice(["OrderedReady", "Parallel"])
            return [workload(kind, name, spec, claims, replicas=replicas, podManagementPolicy=policy)]
        claims = [self._new_claim(name)] if kind == "Pod" or (replicas == 1 and rng.random() < 0.6) else []
        if not claims and rng.random() < 0.4:
            spec["volumes"] = [
                {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": self._new_claim("")["spec"]}}}
            ]
        fields = {"parallelism" if kind == "Job" else "replicas": replicas}
        if kind == "Deployment":
            fields["strategy"] = rng.choice([{}, {}, {"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": 1}}])
        return [*claims, workload(kind, name, spec, claims, **fields)]

    def _next_release_of(self, item):
        rng, pod_spec = self.rng, item["spec"].get("template", {}).get("spec", {})
        if item["kind"] not in ("StatefulSet", "Deployment"):
            return item
        # Replicas that share a claim are always a problem, though they can land on one node by luck.
        if rng.random() < 0.4 and not any("persistentVolumeClaim" in each for each in pod_spec.get("volumes", ())):
            item = scaled(item, rng.randint(0, 7))
        if rng.random() < 0.25:
            return changed(item, containers=[pod_spec["containers"][0] | {"image": "newer"}])
        return changed(item, containers=self._resources()["containers"]) if rng.random() < 0.3 else item
