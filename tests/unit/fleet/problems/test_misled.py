"""What the reports say where an autoscaler is misled, and of the taints that hold a pod."""

import pytest
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import NODE_POOL_LABEL, STARTUP_TAINT, SWAP_TAINT
from nodeagent.findings import MachineLimit
from nodeagent.fleet.karpenter.overlays import wanted_overlays
from nodeagent.fleet.model.constraints import Constraints
from nodeagent.fleet.model.karpenter import MachineTypes, Overlay, read_node_pool
from nodeagent.fleet.model.pods import JOB, STATEFUL_SET, Owner
from nodeagent.fleet.model.selectors import Taint, Toleration
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.workloads import CSI_AWARE_FLAG, read_autoscalers
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.search import find_problems
from nodeagent.fleet.reports.autoscalers import autoscalers_of, cluster_autoscaler_problems
from nodeagent.fleet.reports.outlook import taints_in_the_way
from tests.lab.karpenter import SLOT_RESOURCE, node_pool_object
from tests.unit.fleets import fleet, node, pod, rules, selecting

TAINT = [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]
OVERLAYS = {each.name: each for each in wanted_overlays(SLOT_RESOURCE, {"": 2}, ())}
REQUESTING = Constraints(slot_resources=(SLOT_RESOURCE,))
ADVERTISING = {"allocatable": {SLOT_RESOURCE: 1000}}


def launched(name="a", limit=2, **fields):
    return node(name, limit, labels={NODE_POOL_LABEL: "db"}, **fields)


def found(kind, *arguments, **fields):
    return [each for each in find_problems(fleet(*arguments, **fields)) if each.kind is kind]


def pools(disruption=None, **template):
    kept = read_node_pool(node_pool_object("db", disruption, **template))
    return {"db": kept} if kept else {}


@pytest.mark.parametrize(
    ("node_pools", "words"),
    [
        (pools(), ["to spec.template.spec.startupTaints", "consolidates"]),
        (pools(startupTaints=TAINT), ["consolidates"]),
        (pools({"consolidationPolicy": "WhenEmpty"}, taints=TAINT), ["from taints to startupTaints"]),
        (pools({"consolidateAfter": "Never"}, startupTaints=TAINT), []),
        (pools({"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}, startupTaints=TAINT), []),
        (pools({"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}, startupTaints=TAINT), ["consolidates"]),
        (pools({"budgets": [{"nodes": "0", "schedule": "@daily"}]}, startupTaints=TAINT), ["consolidates"]),
        (pools(requirements=[{"key": names.OS_LABEL, "operator": "In", "values": ["windows"]}]), []),
    ],
)
def test_a_node_pool_is_warned_of_what_it_lacks(node_pools, words):
    agent = pod("agent", "", startup_taint=STARTUP_TAINT)
    warnings = found(Kind.AUTOSCALER_MISLED, [launched()], [agent, pod("db", "x")], node_pools=node_pools)
    assert [(word in each.message, each.is_warning) for word, each in zip(words, warnings, strict=True)] == [
        (True, True)
    ] * len(words)


def test_a_node_pool_with_no_volumes_and_no_agents_gets_no_warning():
    assert found(Kind.AUTOSCALER_MISLED, [launched()], node_pools=pools()) == []


def test_the_taint_must_be_the_one_that_the_agents_lift():
    agent = pod("agent", "", is_ready_agent=True, startup_taint="example.com/own")
    (warning,) = found(
        Kind.AUTOSCALER_MISLED, pods=[agent], node_pools=pools({"consolidateAfter": "Never"}, startupTaints=TAINT)
    )
    assert "Add {key: example.com/own," in warning.message


@pytest.mark.parametrize(("constraints", "warnings"), [(REQUESTING, 0), (Constraints(), 1)])
def test_with_slot_requests_only_pods_without_one_make_consolidation_a_risk(constraints, warnings):
    fields = {"node_pools": pools(startupTaints=TAINT), "overlays": OVERLAYS}
    misled = found(
        Kind.AUTOSCALER_MISLED, [launched(**ADVERTISING)], [pod("db", "x", constraints=constraints)], **fields
    )
    assert ["(shop/db)" in each.message for each in misled] == [True] * warnings


LARGE = pod("large", "xyz", None, is_pending=True)


@pytest.mark.parametrize(
    ("nodes", "waiting", "is_misled"),
    [
        ([launched()], LARGE, True),
        ([launched(), node("static", 9, is_cordoned=True)], LARGE, True),
        ([launched(limit=3)], LARGE, False),
        ([node()], LARGE, False),
        ([launched()], replace(LARGE, constraints=REQUESTING), False),
        ([launched()], replace(LARGE, constraints=selecting(pool="static")), False),
        ([launched()], replace(LARGE, is_gated=True), False),
    ],
)
def test_a_pod_that_no_new_node_holds_is_a_problem(nodes, waiting, is_misled):
    problems = found(Kind.AUTOSCALER_MISLED, nodes, [waiting])
    assert [(each.subject, each.is_warning) for each in problems] == ([("pod/shop/large", False)] if is_misled else [])


@pytest.mark.parametrize(("limit", "is_reported"), [(2, True), (3, False)])
def test_a_pod_for_which_karpenter_launches_nothing_is_reported_too(limit, is_reported):
    system = node(limit=limit, taints=(Taint("system", "", "NoSchedule"),), **ADVERTISING)
    problems = found(Kind.POD_FITS_NOWHERE, [system], [replace(LARGE, constraints=REQUESTING)])
    assert ["no node holds more than 2" in each.message for each in problems] == ([True] if is_reported else [])


def naming(*machine_types):
    requirement = {"key": names.INSTANCE_TYPE_LABEL, "operator": "In", "values": machine_types}
    return pools(startupTaints=TAINT, requirements=[requirement] if machine_types else [])


def overlays_of(amounts, *others):
    return {each.name: each for each in (*wanted_overlays(SLOT_RESOURCE, amounts, others), *others)}


@pytest.mark.parametrize(
    ("amounts", "node_pools", "is_reported"),
    [
        ({"": 2}, naming(), True),
        ({"": 1000, "small": 2}, naming("small"), True),
        ({"": 1000, "small": 2}, naming("small", "new"), False),
        ({"": 2, "large": 3}, naming(), False),
    ],
)
def test_so_is_one_that_only_a_node_which_it_cannot_use_would_hold(amounts, node_pools, is_reported):
    system = node(limit=25, taints=(Taint("system", "", "NoSchedule"),), **ADVERTISING)
    fields = {"overlays": overlays_of(amounts), "node_pools": node_pools}
    problems = found(Kind.POD_FITS_NOWHERE, [system], [replace(LARGE, constraints=REQUESTING)], **fields)
    assert ["may launch holds more than 2" in each.message for each in problems] == ([True] if is_reported else [])


@pytest.mark.parametrize(
    ("node_pools", "machines", "warns"),
    [(naming(), {}, True), (naming("small"), {}, False), (naming(), {"": MachineLimit(names.EBS, 2)}, False)],
)
def test_consolidation_stays_a_risk_while_machine_types_are_unknown(node_pools, machines, warns):
    fields = {"overlays": overlays_of({"": 1000, "small": 2}), "node_pools": node_pools, "machines": machines}
    warnings = found(
        Kind.AUTOSCALER_MISLED, [launched(**ADVERTISING)], [pod("db", "x", constraints=REQUESTING)], **fields
    )
    assert ["no node, table or rule gives" in each.message for each in warnings] == ([True] if warns else [])


def test_an_admins_overlay_that_karpenter_has_dropped_leaves_its_types_without_the_resource():
    dropped = Overlay("own", {SLOT_RESOURCE: 7}, MachineTypes(frozenset({"big"})), is_ours=False)
    overlays = overlays_of({"": 2}, replace(dropped, is_ready=False, rejection="conflict"))
    pods = [pod("db", "x", constraints=REQUESTING), replace(LARGE, constraints=REQUESTING)]
    (paused,) = found(Kind.SLOT_REQUESTS_PAUSED, [node(**ADVERTISING)], overlays=overlays)
    assert 'own is not Ready. Karpenter says "conflict"' in paused.message
    leftovers = found(Kind.SLOT_REQUEST_LEFTOVER, [node(**ADVERTISING)], pods, overlays=overlays)
    assert [(each.subject, each.is_warning) for each in leftovers] == [("pod/shop/db", True), ("pod/shop/large", False)]


@pytest.mark.parametrize(("fields", "is_warning"), [({}, False), (ADVERTISING, True)])
def test_with_overlays_a_rule_may_be_for_a_type_that_has_no_node_yet(fields, is_warning):
    config_maps = [rules(f"{{driver: {names.EBS}, instanceTypes: big, limit: 32}}")]
    (idle,) = found(Kind.RULE_MATCHES_NO_NODE, [node(**fields)], config_maps=config_maps)
    assert idle.is_warning == is_warning


def running(image, cluster, **container):
    template = {"spec": {"containers": [{"image": image, **container}]}}
    deployed = {"scaler": read_autoscalers({"spec": {"template": template}})}
    return autoscalers_of(Fleet(replace(cluster.snapshot, autoscalers=deployed)), (1, 36))


@pytest.mark.parametrize(
    ("nodes", "arguments", "subjects"),
    [
        ([node()], [], ["pod/shop/large"]),
        ([node()], [CSI_AWARE_FLAG], []),
        ([node(**ADVERTISING)], [CSI_AWARE_FLAG], ["deployment/scaler"]),
    ],
)
def test_cluster_autoscaler_is_misled_by_a_large_pod_and_by_slot_requests(nodes, arguments, subjects):
    cluster = fleet(nodes, [LARGE])
    problems = cluster_autoscaler_problems(cluster, running("cluster-autoscaler", cluster, args=arguments))
    assert [each.subject for each in problems] == subjects


@pytest.mark.parametrize(("gates", "knows"), [("NodeOverlay=true", True), ("NodeRepair=true,NodeOverlay=false", False)])
def test_a_gate_that_was_switched_off_under_ready_overlays_is_a_warning(gates, knows):
    cluster = fleet([node(**ADVERTISING)], overlays=OVERLAYS)
    (karpenter,) = running("karpenter", cluster, env=[{"name": "FEATURE_GATES", "value": gates}])
    assert (karpenter.knows_new_limits, not karpenter.problems) == (knows, knows)


@pytest.mark.parametrize(
    ("nodes", "fields", "is_leftover"),
    [
        ([node(**ADVERTISING)], {"overlays": OVERLAYS}, False),
        ([node()], {"overlays": OVERLAYS, "csinodes": {}}, False),
        ([node()], {"overlays": OVERLAYS}, True),
        ([node(**ADVERTISING)], {"overlays": {}}, True),
        ([node()], {}, True),
    ],
    ids=["on", "scaled to zero", "agents switched off", "overlays gone", "all gone"],
)
def test_a_request_that_nothing_serves_is_named(nodes, fields, is_leftover):
    leftovers = found(Kind.SLOT_REQUEST_LEFTOVER, nodes, [pod("db", "x", constraints=REQUESTING)], **fields)
    assert [each.subject for each in leftovers] == (["pod/shop/db"] if is_leftover else [])


@pytest.mark.parametrize(
    ("owner", "commands"), [(STATEFUL_SET, ("kubectl delete pod -n shop db",)), (JOB, ()), (None, ())]
)
def test_a_pod_is_offered_for_deletion_only_if_it_comes_back(owner, commands):
    requesting = pod("db", "x", constraints=REQUESTING, owner=owner and Owner(owner, "db", "uid"))
    assert [each.remedy.commands for each in found(Kind.SLOT_REQUEST_LEFTOVER, pods=[requesting])] == [commands]


def tainted(name, *keys):
    return node(name, taints=tuple(Taint(key, "", "NoSchedule") for key in keys))


@pytest.mark.parametrize(
    ("nodes", "has_agents", "told"),
    [
        ([node(), tainted("new", STARTUP_TAINT)], True, {STARTUP_TAINT: "five minutes at most"}),
        ([tainted("new", STARTUP_TAINT)], False, {STARTUP_TAINT: "none is ready there"}),
        ([tainted("new", SWAP_TAINT), tainted("gpu", "gpu", STARTUP_TAINT)], True, {SWAP_TAINT: "within seconds"}),
        ([tainted("gpu", "gpu", "tolerated")], True, {"gpu": "needs a toleration"}),
        ([node(), tainted("gpu", "gpu")], True, {}),
    ],
)
def test_a_taint_that_will_stay_is_named_only_where_no_node_will_open(nodes, has_agents, told):
    waiting = replace(LARGE, constraints=Constraints(tolerations=(Toleration("tolerated", None, ""),)))
    taints = taints_in_the_way(fleet(nodes, [waiting], has_agents), waiting)
    assert [(each.key, told[each.key] in each.lifted_by) for each in taints] == [(key, True) for key in told]
