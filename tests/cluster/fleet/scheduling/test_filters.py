"""The corners of each filter: the nodes that the real scheduler would use, and the ones that our model passes."""

from nodeagent.base.names import HOSTNAME_LABEL, ZONE_LABEL
from nodeagent.base.objects import key_of, name_of
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.scheduling.placement import Placement
from nodeagent.kube.api import STRATEGIC
from nodeagent.kube.snapshots import list_fleet
from tests.lab import chart
from tests.lab.draining import node_given
from tests.lab.pod_specs import GPU, REQUIRED, away_from, beside, container, spread_of, term
from tests.lab.workloads import CLAIM_SPEC, pod_object

SHOP, BANK = "filters-shop", "filters-bank"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
# a and b are in one zone, c is in another, and d is in none. e keeps every pod off, and f runs all that it may.
NODES = {
    "a": {"labels": {ZONE_LABEL: "north", "pool": "db"}, "resources": {"cpu": "4", "memory": "4Gi", GPU: "2"}},
    "b": {"labels": {ZONE_LABEL: "north", "pool": "db"}, "resources": {"cpu": "3", "memory": "1Gi"}},
    "c": {"labels": {ZONE_LABEL: "south"}, "resources": {"cpu": "2", "memory": "1G", "ephemeral-storage": "1Gi"}},
    "d": {"resources": {"cpu": "4", "memory": "8Gi"}},
    "e": {"labels": {ZONE_LABEL: "west"}, "taints": [TAINT]},
    "f": {"labels": {ZONE_LABEL: "south"}, "resources": {"pods": "1"}},
}
LOOPBACK = {"hostPort": 53, "hostIP": "127.0.0.1"}


def pod(app="new", namespace=SHOP, labels=None, **spec):
    made = pod_object(namespace, "", app=app, **spec)
    made["metadata"]["labels"] |= labels or {}
    return made


def asking(*init_containers, **requests):
    return pod(containers=[container(**requests)], initContainers=list(init_containers))


def spreading(app="web", key=ZONE_LABEL, **fields):
    return pod(app, topologySpreadConstraints=[spread_of("web", key, **fields)])


THERE = [
    pod("db", nodeName="a", labels={"statefulset.kubernetes.io/pod-name": "db-0"}, containers=[container(gpus=1)]),
    pod("db", BANK, nodeName="c", containers=[container(port=LOOPBACK)]),
    pod("cache", nodeName="b", initContainers=[container("proxy", port=80, is_sidecar=True), container("x", port=81)]),
    pod("loner", BANK, nodeName="b", affinity=away_from("noisy", ZONE_LABEL, namespaces=[SHOP])),
    pod("loner", BANK, nodeName="d", affinity=away_from("loud", namespaceSelector={"matchLabels": {"team": "shop"}})),
    *(pod("web", nodeName=node, labels={"pod-template-hash": "old"}) for node in "abf"),
]
CASES = {
    "nothing": (pod(), "abcd"),
    "all the CPU": (asking(cpu="3"), "ab"),
    "a little more": (asking(cpu="3001m"), "a"),
    "what a resize leaves": (asking(cpu="1001m"), "abc"),
    "binary and decimal": (asking(memory="1Gi"), "abd"),
    "an extended resource": (asking(gpus=1), "a"),
    "more than is left of it": (asking(gpus=2), ""),
    "ephemeral storage": (asking(**{"ephemeral-storage": "1Mi"}), "c"),
    "containers add up": (pod(containers=[container("x", cpu="2"), container("y", cpu="1")]), "ab"),
    "an init container does not": (asking(container("x", cpu="2"), cpu="2"), "abc"),
    "a sidecar does": (asking(container("x", cpu="1", is_sidecar=True), cpu="2"), "ab"),
    "also to a later init container": (asking(container("x", cpu="1", is_sidecar=True), container("y", cpu="3")), "a"),
    "but not to an earlier": (asking(container("y", cpu="3"), container("x", cpu="1", is_sidecar=True)), "ab"),
    "overhead": (pod(runtimeClassName="sandbox", containers=[container(cpu="2")]), "ab"),
    "the pod's own": (pod(resources={"requests": {"cpu": "3"}}, containers=[container(cpu="1")]), "ab"),
    "a sidecar's port": (asking(port=80), "acd"),
    "an init container's is free": (asking(port=81), "abcd"),
    "another protocol": (asking(port={"hostPort": 80, "protocol": "UDP"}), "abcd"),
    "every address": (asking(port=53), "abd"),
    "the same address": (asking(port=LOOPBACK), "abd"),
    "another address": (asking(port=LOOPBACK | {"hostIP": "127.0.0.2"}), "abcd"),
    "the host's network": (pod(hostNetwork=True, containers=[container(port={"containerPort": 80})]), "acd"),
    "away, in its own namespace": (pod(affinity=away_from("db")), "bcd"),
    "away from a zone": (pod(affinity=away_from("db", ZONE_LABEL)), "cd"),
    "in a named one": (pod(affinity=away_from("db", namespaces=[BANK])), "abd"),
    "in all": (pod(affinity=away_from("db", namespaceSelector={})), "bd"),
    "by a label": (pod(affinity=away_from("db", namespaceSelector={"matchLabels": {"team": "bank"}})), "abd"),
    "no selector": (pod(affinity=away_from("db", labelSelector=None)), "abcd"),
    "an empty one": (pod(namespace=BANK, affinity=away_from("db", labelSelector={})), "a"),
    "an expression": (
        pod(
            namespace=BANK,
            affinity=away_from(
                "", labelSelector={"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["db"]}]}
            ),
        ),
        "ac",
    ),
    "another revision": (
        pod(
            "web", labels={"pod-template-hash": "new"}, affinity=away_from("web", matchLabelKeys=["pod-template-hash"])
        ),
        "abcd",
    ),
    "a pod there keeps it from a zone": (pod("noisy"), "cd"),
    "only in the namespace that it names": (pod("noisy", BANK), "abcd"),
    "or selects": (pod("loud"), "abc"),
    "beside": (pod(affinity=beside("db")), "a"),
    "in the zone": (pod(affinity=beside("db", ZONE_LABEL)), "ab"),
    "one pod of a set": (
        pod(affinity=beside("", labelSelector={"matchLabels": {"statefulset.kubernetes.io/pod-name": "db-0"}})),
        "a",
    ),
    "one pod must match all terms": (pod(affinity={"podAffinity": {REQUIRED: [term("db"), term("web")]}}), ""),
    "the first of its kind": (pod(affinity=beside("new", ZONE_LABEL)), "abc"),
    "a kind that is nowhere": (pod(affinity=beside("other")), ""),
    "a tainted zone is empty": (spreading(), ""),
    "unless taints are honoured": (spreading(nodeTaintsPolicy="Honor"), "c"),
    "or it wants more domains": (spreading(nodeTaintsPolicy="Honor", minDomains=3), ""),
    "more skew": (spreading(maxSkew=2), "c"),
    "it does not count itself": (spreading("new"), "c"),
    "by node, where a dying pod does not count": (spreading(key=HOSTNAME_LABEL), "cd"),
    "only the nodes that it selects": (
        pod("web", nodeSelector={"pool": "db"}, topologySpreadConstraints=[spread_of("web", HOSTNAME_LABEL)]),
        "ab",
    ),
    "unless that is ignored": (
        pod(
            "web",
            nodeSelector={"pool": "db"},
            topologySpreadConstraints=[spread_of("web", nodeAffinityPolicy="Ignore")],
        ),
        "",
    ),
    "only its own revision": (
        pod(
            "web",
            labels={"pod-template-hash": "new"},
            topologySpreadConstraints=[spread_of("web", matchLabelKeys=["pod-template-hash"])],
        ),
        "abc",
    ),
    "an empty selector counts none": (spreading(labelSelector={}), "abc"),
    "a wish": (spreading(whenUnsatisfiable="ScheduleAnyway"), "abcd"),
}


def named(lab, template, **spec):
    metadata = template["metadata"] | {"name": lab.unique("pod")}
    return template | {"metadata": metadata, "spec": template["spec"] | spec}


def add_pods_in_odd_states(lab):
    """On d, a pod is shrinking from 3 CPUs, one has ended, and one is dying."""
    shrinking = lab.apply(named(lab, asking(cpu="1"), nodeName="d"))
    running = {"name": "main", "image": "none", "imageID": "", "resources": {"requests": {"cpu": "3"}}}
    status = {"conditions": [{"type": "PodResizeInProgress", "status": "True"}], "containerStatuses": [running]}
    ended = lab.apply(named(lab, pod("db", containers=[container(cpu="1", port=80)]), nodeName="d"))
    for item, patch in ((shrinking, status), (ended, {"phase": "Succeeded"})):
        lab.api.patch(f"{chart.path_of(item)}/{name_of(item)}/status", {"status": patch}, STRATEGIC)
    dying = lab.apply(named(lab, pod("web"), nodeName="d", terminationGracePeriodSeconds=999))
    lab.api.delete(f"{chart.path_of(dying)}/{name_of(dying)}")


def test_a_pod_goes_where_the_scheduler_lets_it(lab):
    lab.namespace(SHOP, labels={"team": "shop"})
    lab.namespace(BANK, labels={"team": "bank"})
    lab.create("node.k8s.io/v1", "RuntimeClass", {"name": "sandbox"}, handler="s", overhead={"podFixed": {"cpu": "1"}})
    for name, options in NODES.items():
        lab.node(name=name, **options)
    for template in THERE:
        lab.apply(named(lab, template))
    add_pods_in_odd_states(lab)

    claim = {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}  # A snapshot keeps no other pod with no node.
    unscheduled = {
        case: key_of(lab.apply(named(lab, template, schedulerName="none", volumes=[{"name": "v", **claim}])))
        for case, (template, _) in CASES.items()
    }
    placement = Placement(Fleet(list_fleet(lab.api, chart.NAMESPACE)))
    ours, theirs = {}, dict.fromkeys(CASES, "")
    for case, (template, _) in CASES.items():
        feasible = placement.feasible(placement.pod_info(placement.fleet.snapshot.pods[unscheduled[case]]))
        ours[case] = "".join(usage.node.name for usage in placement.nodes.usages_in(feasible))
        for node in NODES:
            probe = named(lab, template)
            theirs[case] += node if node_given(lab, probe, node) == node else ""
            lab.delete(probe)
    expected = {case: nodes for case, (_, nodes) in CASES.items()}
    assert theirs == expected
    assert ours == expected
