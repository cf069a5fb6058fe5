"""The commands on a fleet whose pods have requests, anti-affinity and spread, and most of them no volume."""

from tests.lab.pod_specs import away_from, container, spread_of
from tests.lab.workloads import pod_object
from tools.bench import create_all, report
from tools.bench.scale import (
    COMMANDS,
    FIT,
    Target,
    beside_baselines,
    copies_of,
    fit_beside_status,
    lab_and_model,
    report_growth,
)

DATABASE_REPLICAS, WEB_REPLICAS = 3, 6
DAEMON_SETS, WEB_PODS_A_NODE = 2, 18
TARGETS = dict.fromkeys(COMMANDS, Target(12, 400))
EACH, MOST_OF_STATUS = "fit --each node", 3


def _owned(pod, kind, owner, labels):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    pod["metadata"] |= {"labels": labels, "ownerReferences": [reference]}
    return pod


def _as_a_database(pod):
    """Three pods on neighbouring nodes, and so in three zones, are one StatefulSet."""
    name = pod["metadata"]["name"]
    node, index = map(int, name.split("-")[1:])
    app = f"db-{node // DATABASE_REPLICAS}-{index}"
    pod["spec"] |= {"affinity": away_from(app), "containers": [container(cpu=f"{1000 + 250 * index}m", memory="8Gi")]}
    labels = {"app": app, "controller-revision-hash": f"{app}-1", "statefulset.kubernetes.io/pod-name": name}
    return _owned(pod, "StatefulSet", app, labels)


def _stateless_pods(node):
    for index in range(DAEMON_SETS):
        containers = [container(cpu="100m", memory="128Mi", port=9100 + index)]
        pod = pod_object("default", f"daemon{index}-{node}", nodeName=node, containers=containers)
        yield _owned(pod, "DaemonSet", f"daemon{index}", {"app": f"daemon{index}"})
    for index in range(WEB_PODS_A_NODE):
        group = int(node.partition("-")[2]) // WEB_REPLICAS
        app, containers = (
            f"web-{group}-{index}",
            [container(cpu=f"{100 + 50 * index}m", memory=f"{256 + group % 50}Mi")],
        )
        spread = [spread_of(app)] if index % 3 == 0 else []
        pod = pod_object("default", f"{app}-{node}", nodeName=node, containers=containers)
        pod["spec"]["topologySpreadConstraints"] = spread
        yield _owned(pod, "ReplicaSet", f"{app}-1", {"app": app, "pod-template-hash": "1"})


def workloads_on(model, first, last, with_stateless=True):
    """Each node has ten pods with a volume, and twenty with none."""
    for item in copies_of(model, first, last):
        name = item["metadata"]["name"]
        if item["kind"] == "Node":
            yield from _stateless_pods(name) if with_stateless else ()
        yield _as_a_database(item) if item["kind"] == "Pod" else item


def many_pods():
    """The commands at 500 and at 5,000 nodes of 30 pods each, timed as in `scale.many_nodes`.

    Every pod has requests. Of a node's pods, ten have a volume and anti-affinity, in StatefulSets of three. Two are
    DaemonSets' pods with a host port. The other 18 are in Deployments of six, a third of which spread over zones. `fit
    --each node` finds room for every node's pods. A drain that leaves pods waiting would cost more, since `fit` then
    tries other placements.
    """
    commands = COMMANDS | {EACH: [*FIT, "--each=node"]}
    with lab_and_model() as (lab, model):
        create_all(lab.api, workloads_on(model, 0, 500))
        small = beside_baselines(lab, "500 nodes and 15,000 pods", None, commands)
        create_all(lab.api, workloads_on(model, 500, 5000))
        large = beside_baselines(lab, "5,000 nodes and 150,000 pods", TARGETS, commands)
        fit_beside_status(lab, "5,000 nodes and 150,000 pods")
    report_growth(small, large)
    share = large[EACH] / large["status"]
    report(f"{EACH} against status", f"{share:.1f}x the time", share <= MOST_OF_STATUS)
