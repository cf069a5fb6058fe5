"""The parts of a pod's spec that the scheduler's filters read. Pods are told apart by their label `app`."""

from nodeagent.base.names import HOSTNAME_LABEL, ZONE_LABEL

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
GPU = "example.com/gpu"


def container(name="main", port=None, gpus=None, is_sidecar=False, **requests):
    """`port` is a host port's number, or all its fields."""
    made = {"name": name, "image": "none", "resources": {"requests": requests}}
    if gpus:
        made["resources"] = {"requests": requests | {GPU: str(gpus)}, "limits": {GPU: str(gpus)}}
    if port:
        made["ports"] = [{"containerPort": 8000} | (port if isinstance(port, dict) else {"hostPort": port})]
    return made | {"restartPolicy": "Always"} if is_sidecar else made


def term(app, key=HOSTNAME_LABEL, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key} | fields


def away_from(app, key=HOSTNAME_LABEL, **fields):
    return {"podAntiAffinity": {REQUIRED: [term(app, key, **fields)]}}


def beside(app, key=HOSTNAME_LABEL, **fields):
    return {"podAffinity": {REQUIRED: [term(app, key, **fields)]}}


def spread_of(app, key=ZONE_LABEL, **fields):
    return term(app, key, **{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields)


def requiring(key, operator, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]}


def only_on(node):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_named(node)]}}}


def preferring(node):
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": _named(node)}]}


def _named(node):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
