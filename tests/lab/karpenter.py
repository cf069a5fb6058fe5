"""Stands in for Karpenter: two small CRDs, and the verdict that it gives each NodeOverlay. It launches no nodes."""

from nodeagent.base import names
from nodeagent.base.names import slot_resource
from nodeagent.base.objects import name_of, timestamp
from nodeagent.kube.api import NODE_OVERLAYS, NODE_POOLS, is_served
from nodeagent.kube.installed import controller_lease
from tests.lab import chart
from tests.lab.controller import Controller
from tests.lab.lab import denial
from tests.lab.waiting import repeating, wait_for
from tests.lab.workloads import pod_object

SLOT_RESOURCE = slot_resource(names.EBS)
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_KINDS = {NODE_OVERLAYS: "NodeOverlay", NODE_POOLS: "NodePool"}
CONFIGURATION = "zzzzzzzzzz-volume-limits-slot-requests"
POOLS = ("default", "db")
_UNNAMED_TYPE = "a-type-that-no-overlay-names"


def add_crds(lab):
    for path, kind in _KINDS.items():
        _, _, group, version, plural = path.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [served]}
        lab.api.create(CRDS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    lab.cleanup.callback(remove_crds, lab)
    wait_for(lambda: all(is_served(lab.api, path) and not denial(lab.api.get, path) for path in _KINDS))


def remove_crds(lab):
    paths = [f"{CRDS}/{path.rpartition('/')[2]}.karpenter.sh" for path in _KINDS]
    for path in paths:
        lab.api.delete(path)
    wait_for(lambda: any(map(lab.api.find, paths)) or any(is_served(lab.api, path) for path in _KINDS), False)


def overlay_object(name, amount, *requirements, labels=None, **spec):
    """Each requirement is a key, an operator and its values."""
    spec["requirements"] = [
        {"key": key, "operator": operator, "values": values} for key, operator, *values in requirements
    ]
    spec["capacity"] = {SLOT_RESOURCE: amount}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": metadata, "spec": spec}


def node_pool_object(name, disruption=None, **template):
    spec = {"disruption": disruption or {}, "template": {"spec": template}}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def _applies_to(overlay, pool, machine_type):
    """Any other label is taken to match, as a zone does in some offering of each type."""
    labels = {names.NODE_POOL_LABEL: pool, names.INSTANCE_TYPE_LABEL: machine_type}
    own = (each for each in overlay["spec"]["requirements"] if each["key"] in labels)
    return all((labels[each["key"]] in (each.get("values") or ())) == (each["operator"] == "In") for each in own)


def as_karpenter_reads(overlays):
    """The amount of each pool, machine type and resource, and the overlays that it drops whole for a conflict.

    The heaviest comes first, and then the last by name. An overlay conflicts with an earlier one of its weight.
    """
    requirements = (each for overlay in overlays for each in overlay["spec"]["requirements"])
    types = {_UNNAMED_TYPE, *(name for each in requirements for name in each.get("values") or ())}
    amounts, weights, dropped = {}, {}, []
    for overlay in sorted(overlays, key=lambda each: (each["spec"].get("weight", 0), name_of(each)), reverse=True):
        weight, capacity = overlay["spec"].get("weight", 0), overlay["spec"]["capacity"]
        nodes = [(pool, name) for pool in POOLS for name in types if _applies_to(overlay, pool, name)]
        places = [(*node, resource) for node in nodes for resource in capacity]
        if any(weights.get(place) == weight for place in places):
            dropped.append(name_of(overlay))
            continue
        for place in places:
            amounts.setdefault(place, int(capacity[place[-1]]))
            weights[place] = weight
    return amounts, types, dropped


class Karpenter:
    def __init__(self, lab):
        self.lab = lab
        self.is_running = True
        self.failure = None  # What it says of every overlay.
        self.ever_dropped = set()
        add_crds(lab)
        lab.cleanup.enter_context(repeating(self._judge))

    def overlays(self):
        return list(self.lab.api.items(NODE_OVERLAYS))

    def amounts(self, *machine_types, pool=POOLS[0]):
        amounts, named, _ = as_karpenter_reads(self.overlays())
        return [amounts.get((pool, name if name in named else _UNNAMED_TYPE, SLOT_RESOURCE)) for name in machine_types]

    def _judge(self):
        overlays = self.overlays() if self.is_running else []
        dropped = as_karpenter_reads(overlays)[2]
        self.ever_dropped.update(dropped)
        for overlay in overlays:
            failure = "conflict with another overlay" if name_of(overlay) in dropped else self.failure
            verdict = {"status": str(not failure), "observedGeneration": overlay["metadata"]["generation"]}
            conditions = [
                {"type": "Ready", "message": "ValidationSucceeded=False" if failure else "", **verdict},
                {"type": "ValidationSucceeded", "message": failure or "", **verdict},
            ]
            old = overlay.get("status", {}).get("conditions", ())
            if len(old) != 2 or any(new.items() - each.items() for new, each in zip(conditions, old, strict=True)):
                status = {"conditions": [each | {"lastTransitionTime": timestamp()} for each in conditions]}
                self.lab.api.patch(f"{NODE_OVERLAYS}/{name_of(overlay)}/status", {"status": status})


def start_controller(lab, env=None, values=None, flags=(), **karpenter):
    values = {"karpenter": {"enabled": True, **karpenter}} | (values or {})
    lab.cleanup.callback(lab.api.delete, controller_lease(chart.NAMESPACE))
    return Controller(lab, values, ["--karpenter", "--lease-duration=3", *flags]).start(env=env)


def slot_requests_of(pod):
    """By container. The API server has checked that each has its limit."""
    requests = (container.get("resources", {}).get("requests", {}) for container in pod["spec"]["containers"])
    return [int(each.get(SLOT_RESOURCE, 0)) for each in requests]


def admitted(workloads, volumes, metadata=None, **spec):
    """The pod as the API server would store it."""
    pod = pod_object(workloads.namespace, "trial", volumes, **spec)
    pod["metadata"] |= metadata or {}
    return workloads.lab.api.create(workloads.pods_path, pod, dry_run=True)


def wait_for_requests(workloads, are_added=True):
    """Waits until new pods get the request, or until they no longer do."""
    claim = workloads.claim()
    wait_for(lambda: slot_requests_of(admitted(workloads, [claim])), [int(are_added)], interval=0.2)
