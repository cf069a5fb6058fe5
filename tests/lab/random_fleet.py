"""A small fleet, made from a seed, whose workloads mix all the scheduler's filters. It is only objects."""

import itertools
import random

from nodeagent.base.names import EBS, HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.limits.volume_attachment import attachment_name
from tests.lab.pod_specs import GPU, REQUIRED, away_from, beside, container, requiring, spread_of
from tests.lab.workloads import claim_object, pod_object, volume_object

ZONES, POOLS = ("north", "south"), ("db", "web")
TAINT = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
OVERHEAD = {"cpu": "500m", "memory": "1Gi"}
DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "logs", "controller": True}


def _object(api_version, kind, metadata, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


class RandomFleet:
    def __init__(self, seed, prefix="fleet"):
        self.rng = rng = random.Random(seed)
        self.objects = []
        self.nodes = {}
        self.pods = []  # Those that a drain moves.
        self.namespaces = [f"{prefix}-shop", f"{prefix}-bank"]
        self._prefix = prefix
        self._numbers = itertools.count()
        self._variety = rng.choice([0.1, 0.2, 0.3])
        self._daemon = container(cpu=rng.choice(["0", "500m"]), port=rng.choice([None, 9100]))
        self._claims = {}  # By node and namespace.

        for namespace, team in zip(self.namespaces, "ab", strict=True):
            self.objects.append(_object("v1", "Namespace", {"name": namespace, "labels": {"team": team}}))
        sandbox = {"handler": "sandbox", "overhead": {"podFixed": OVERHEAD}}
        self.objects.append(_object("node.k8s.io/v1", "RuntimeClass", {"name": prefix}, **sandbox))
        for _ in range(rng.randint(4, 6)):
            self._add_node()
        self._apps = [f"app{number}" for number in range(rng.randint(3, 5))]
        for app in self._apps:
            self._add_workload(app)
        busy = sorted({pod["spec"]["nodeName"] for pod in self.pods if pod["spec"]["volumes"]})
        self.drained = rng.sample(busy, min(len(busy), rng.choice([1, 1, 2])))

    def new_node(self, like, zone, slots=None):
        """The objects of a node like that one, as its pool would make it."""
        old = self.nodes[like]
        labels = old["metadata"]["labels"] | {ZONE_LABEL: zone}
        taints = [taint for taint in old["spec"]["taints"] if taint == TAINT]
        return self._node_objects(labels, taints, old["status"]["allocatable"], slots or self.slots_of(like))

    def slots_of(self, node):
        csinode = next(each for each in self.objects if each["kind"] == "CSINode" and each["metadata"]["name"] == node)
        return csinode["spec"]["drivers"][0]["allocatable"]["count"]

    def _name(self, kind):
        return f"{self._prefix}-{kind}{next(self._numbers):02}"

    def _sometimes(self, times=1):
        return self.rng.random() < times * self._variety

    def _add_node(self):
        rng = self.rng
        state = rng.choice(["cordoned", "tainted", "down", *"." * 11])
        resources = {"cpu": str(rng.randint(3, 8)), "memory": f"{rng.randint(6, 16)}Gi", GPU: str(rng.randint(0, 2))}
        resources["pods"] = str(rng.choice([4, 5, 30, 30, 30]))
        labels = {ZONE_LABEL: rng.choice(ZONES), "pool": rng.choice(POOLS)}
        taints = {"tainted": [TAINT], "down": [NOT_READY], "cordoned": [CORDON]}.get(state, [])
        node, *others = self._node_objects(labels, taints, resources, rng.randint(3, 8))
        name = node["metadata"]["name"]
        node["spec"]["unschedulable"] = state == "cordoned"
        if state == "down":
            node["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
        self.nodes[name] = node
        self.objects += [node, *others]
        if self._sometimes():
            disk = self._volume(labels[ZONE_LABEL])
            spec = {"attacher": EBS, "nodeName": name, "source": {"persistentVolumeName": disk}}
            metadata = {"name": attachment_name(disk, EBS, name)}
            self.objects.append(_object("storage.k8s.io/v1", "VolumeAttachment", metadata, spec=spec))

    def _node_objects(self, labels, taints, resources, slots):
        name = self._name("node")
        metadata = {"name": name, "labels": labels | {HOSTNAME_LABEL: name}}
        status = {"capacity": resources, "allocatable": resources}
        entry = {"name": EBS, "nodeID": name, "allocatable": {"count": slots}}
        daemon = pod_object(
            self.namespaces[0], self._name("logs"), app="logs", nodeName=name, containers=[self._daemon]
        )
        daemon["metadata"]["ownerReferences"] = [DAEMON_SET]
        return [
            _object("v1", "Node", metadata, spec={"taints": taints}, status=status),
            _object("storage.k8s.io/v1", "CSINode", {"name": name}, spec={"drivers": [entry]}),
            daemon,
        ]

    def _add_workload(self, app):
        rng = self.rng
        namespace, volumes = self.namespaces[self._sometimes()], rng.choice([0, 1, 1, 2]) if app != "app0" else 1
        spec = self._resources() | self._node_terms() | self._spread(app)
        spec["affinity"] = spec.get("affinity", {}) | self._pod_affinity(app)
        for _ in range(rng.randint(2, 4)):
            node = rng.choice(list(self.nodes))
            there = self._claims.setdefault((node, namespace), [])
            shared = [rng.choice(there)] if volumes and there and self._sometimes(0.5) else []
            own = [self._claim(namespace, self.nodes[node]["metadata"]["labels"][ZONE_LABEL]) for _ in range(volumes)]
            there += own
            pod = pod_object(namespace, self._name("pod"), own + shared, nodeName=node, **spec)
            pod["metadata"]["labels"] = {"app": app, "pod-template-hash": rng.choice("aab")}
            self.pods.append(pod)
            self.objects.append(pod)

    def _resources(self):
        rng = self.rng

        def requests():
            choices = {"cpu": ["250m", "1", "1500m", "2"], "memory": ["512Mi", "2Gi", "3G", "4Gi"]}
            return {resource: rng.choice(amounts) for resource, amounts in choices.items() if self._sometimes(2)}

        port = rng.choice([80, 80, 9100, {"hostPort": 80, "protocol": "UDP"}, {"hostPort": 80, "hostIP": "127.0.0.2"}])
        extras = {"port": port, "gpus": 1}
        spec = {"containers": [container(**requests(), **{k: v for k, v in extras.items() if self._sometimes(0.8)})]}
        if self._sometimes():
            spec["initContainers"] = [
                container(f"init{n}", is_sidecar=rng.random() < 0.5, **requests()) for n in (0, 1)
            ]
        elif self._sometimes(0.5):
            spec["resources"] = {"requests": {"cpu": "2500m"}}
        return spec | ({"runtimeClassName": self._prefix, "overhead": OVERHEAD} if self._sometimes(0.5) else {})

    def _node_terms(self):
        affinity = {"nodeAffinity": {REQUIRED: requiring("pool", "NotIn", "web")}}
        choices = {"nodeSelector": {"pool": "db"}, "affinity": affinity, "tolerations": [TAINT]}
        return {field: given for field, given in choices.items() if self._sometimes(0.4)}

    def _pod_affinity(self, app):
        rng, affinity = self.rng, {}
        for kind, apps, times in ((away_from, [app, app, *self._apps], 1.5), (beside, self._apps, 0.7)):
            scopes = [{}, {}, {"namespaces": self.namespaces}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}]
            if self._sometimes(times):
                affinity |= kind(
                    rng.choice(apps), rng.choice([HOSTNAME_LABEL] * 2 + [ZONE_LABEL]), **rng.choice(scopes)
                )
        return affinity

    def _spread(self, app):
        options = {
            "maxSkew": 2,
            "minDomains": 3,
            "nodeTaintsPolicy": "Honor",
            "nodeAffinityPolicy": "Ignore",
            "matchLabelKeys": ["pod-template-hash"],
        }
        chosen = {field: given for field, given in options.items() if self.rng.random() < 0.2}
        constraint = spread_of(app, self.rng.choice([HOSTNAME_LABEL, ZONE_LABEL]), **chosen)
        return {"topologySpreadConstraints": [constraint]} if self._sometimes() else {}

    def _volume(self, zone):
        name = self._name("disk")
        source = {"csi": {"driver": EBS, "volumeHandle": name}}
        if self.rng.random() < 0.6:
            source["nodeAffinity"] = {"required": requiring(ZONE_LABEL, "In", zone)}
        self.objects.append(volume_object(name, source))
        return name

    def _claim(self, namespace, zone):
        name = self._volume(zone)
        self.objects.append(claim_object(namespace, name, name))
        return name
