"""A small fleet with zones, pools, cordons, taints, shared claims and leftovers, made from a seed."""

import random

from nodeagent.base.names import EBS, ZONE_LABEL
from tests.lab.waiting import wait_for

ZONES, POOLS = ("north", "south"), ("db", "web")
TAINT = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def requiring(key, operator, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]}


def is_unschedulable(pod):
    return any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", ()))


class RandomFleet:
    def __init__(self, lab, seed):
        self.lab = lab
        self.rng = random.Random(seed)
        self.nodes = []
        self._specs = {}  # By pod.
        self._most_volumes = self.rng.choice([1, 1, 2, 3])
        self._variety = self.rng.choice([0, 0.15, 0.4])
        for _ in range(self.rng.randint(4, 7)):
            self._add_node()

    def _add_node(self):
        lab, rng = self.lab, self.rng
        zone, count, state = rng.choice(ZONES), rng.randint(2, 6), rng.choice(["cordoned", "tainted", "down", *"....."])
        taints = {"tainted": [TAINT], "down": [NOT_READY]}.get(state)
        node = lab.node({ZONE_LABEL: zone, "pool": rng.choice(POOLS)}, taints)
        node.set_entry(EBS, count)
        self.nodes.append(node)
        if state == "cordoned":
            self._cordon(node)
        if state == "down":
            lab.api.patch(f"{node.path}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
        if rng.random() < 0.3:
            volume = lab.workloads.volume()
            lab.workloads.attachment(node, volume, volume=volume, attached=True)
        claims, wanted = [], rng.randint(1, count)
        while len(claims) < wanted:
            own = [self._claim(zone) for _ in range(rng.randint(1, self._most_volumes))]
            shared = [rng.choice(claims)] if claims and rng.random() < self._variety else []
            self._add_pod(node, own + shared)
            claims += own

    def _claim(self, zone):
        workloads = self.lab.workloads
        source = {"csi": {"driver": EBS, "volumeHandle": self.lab.unique("disk")}}
        if self.rng.random() >= self._variety:
            source["nodeAffinity"] = {"required": requiring(ZONE_LABEL, "In", zone)}
        return workloads.claim(source=source)

    def _add_pod(self, node, claims):
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": requiring("pool", "NotIn", "web")}
        choices = {"nodeSelector": {"pool": "db"}, "affinity": {"nodeAffinity": affinity}, "tolerations": [TAINT]}
        spec = {field: given for field, given in choices.items() if self.rng.random() < self._variety}
        pod = self.lab.workloads.pod(claims, nodeName=node.name, **spec)
        self._specs[pod["metadata"]["name"]] = (claims, spec)

    def _cordon(self, node):
        self.lab.api.patch(node.path, {"spec": {"unschedulable": True}})

    def drain(self, nodes):
        """As kubectl and the workload controllers would. Returns how many pods the scheduler leaves waiting."""
        workloads = self.lab.workloads
        for node in nodes:
            self._cordon(node)
            wait_for(lambda node=node: self._is_seen_cordoned(node))
        for pod in workloads.pods():
            if pod["spec"].get("nodeName") in [node.name for node in nodes]:
                self.lab.api.delete(f"{workloads.pods_path}/{pod['metadata']['name']}")
                claims, spec = self._specs[pod["metadata"]["name"]]
                workloads.pod(claims, **spec)
        return self._waiting()

    def offer(self, pods, volumes):
        """Returns how many of that many new pods the scheduler places."""
        workloads = self.lab.workloads
        for claims in [[workloads.claim() for _ in range(volumes)] for _ in range(pods)]:
            workloads.pod(claims)
        return pods - self._waiting()

    def _is_seen_cordoned(self, node):
        workloads = self.lab.workloads
        pod = workloads.pod([], node, tolerations=[TAINT, NOT_READY])
        is_refused = self._waiting() == 1
        self.lab.api.delete(f"{workloads.pods_path}/{pod['metadata']['name']}")
        return is_refused

    def _waiting(self):
        def unplaced():
            return [pod for pod in self.lab.workloads.pods() if not pod["spec"].get("nodeName")]

        def is_judged(pod):
            """A claim or a volume that the scheduler has yet to see is no verdict."""
            return is_unschedulable(pod) and "not found" not in str(pod["status"])

        wait_for(lambda: all(map(is_judged, unplaced())))
        return len(unplaced())
