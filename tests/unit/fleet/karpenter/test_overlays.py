"""Each machine type's amount, and the overlays that give it."""

import random

import pytest

from nodeagent.agent.sources import machine_limits_like
from nodeagent.base.names import EBS, EBS_AUTO_MODE, GCE, INSTANCE_TYPE_LABEL, NODE_POOL_LABEL, OS_LABEL, slot_resource
from nodeagent.findings import Finding
from nodeagent.fleet.karpenter.amounts import ANY_OTHER_TYPE, SteadyAmounts, expected_amounts, measured_amounts
from nodeagent.fleet.karpenter.overlays import covers_every_type, ours_of, wanted_overlays, writes_toward
from nodeagent.fleet.model.karpenter import NodePool
from nodeagent.fleet.model.nodes import CsiNode
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input, read_key
from nodeagent.limits.learning import PROVEN_WAIT, LearnedLimit
from tests.lab.karpenter import SLOT_RESOURCE, as_karpenter_reads, overlay_object
from tests.unit.fleets import fleet, node

MACHINES = {
    name: machine for name, machine in machine_limits_like(["*"]).items() if name.startswith(("m5.", "m7i.", "n2-"))
}


@pytest.mark.parametrize(
    ("driver", "resource"),
    [
        (EBS, "slots-ebs.csi.aws.com"),
        ("a" * 57, "slots-" + "a" * 57),
        ("a" * 58, "slots-" + "a" * 23 + "5ee0f8895f4e1aae"),
    ],
)
def test_only_a_name_that_would_not_fit_is_hashed(driver, resource):
    assert slot_resource(driver) == f"volumelimits.io/{resource}"


def selecting(key, operator, *values):
    return f"nodeSelector: {{matchExpressions: [{{key: {key}, operator: {operator}, values: {list(values)}}}]}}"


def pool(name, *machine_types):
    return NodePool(name, {NODE_POOL_LABEL: name}, frozenset(machine_types))


@pytest.mark.parametrize(
    ("machine_type", "rule", "pools", "amount"),
    [
        ("m5.large", "", [], 25),  # 24 to 26.
        ("m5.xlarge", "", [], 24),  # 23 to 26.
        ("m7i.large", "", [], 31),
        ("n2-standard-4", "", [], 1000),  # Another driver's.
        ("odd", "", [], 1000),
        ("m5.large", "reserve: 3", [], 22),
        ("m5.large", "reserve: 99", [], 1),
        ("m5.large", "limit: 5000", [], 1000),
        ("m5.large", "reserveInterfaces: max", [], 24),
        ("m7i.large", "reserveInterfaces: max", [], 31),
        ("m7i.large", "source: csi", [], 31),
        ("odd", "reserve: 3", [], 1000),
        ("odd", "limit: 8", [], 8),
        ("odd", "slots: 8", [], 7),
        ("odd", "limit: 8, instanceTypes: odd", [], 8),
        ("odd", "limit: 8, instanceTypes: 'o*'", [pool("db", "odd")], 8),
        ("m5.large", "limit: 8, instanceTypes: 'm5.*'", [], 8),
        ("m7i.large", "limit: 8, instanceTypes: 'm5.*'", [], 31),
        ("m5.large", f"limit: 8, nodeSelector: {{{OS_LABEL}: linux}}", [], 8),
        ("m5.large", f"limit: 8, nodeSelector: {{{NODE_POOL_LABEL}: db}}", [pool("db")], 8),
        ("m5.large", f"limit: 8, nodeSelector: {{{NODE_POOL_LABEL}: db}}", [pool("db"), pool("web")], 25),
        ("m5.large", f"limit: 8, {selecting(NODE_POOL_LABEL, 'DoesNotExist')}", [pool("db"), pool("web")], 25),
        ("m5.large", f"limit: 8, {selecting(NODE_POOL_LABEL, 'DoesNotExist')}", [], 25),
        ("m5.large", f"limit: 8, {selecting(NODE_POOL_LABEL, 'NotIn', 'db', 'web')}", [pool("db"), pool("web")], 25),
        ("m5.large", f"limit: 8, {selecting(NODE_POOL_LABEL, 'In', 'db', 'web')}", [pool("db"), pool("web")], 8),
        ("m5.large", f"limit: 8, {selecting('karpenter.sh/capacity-type', 'DoesNotExist')}", [pool("db")], 25),
        ("m5.large", "limit: 8, nodes: 'ip-*'", [], 25),
        ("m5.large", "limit: 8, rollout: 25%", [], 25),
        ("m5.large", "limit: 8, rollout: 75%", [], 8),
    ],
)
def test_a_type_with_no_node_gets_the_middle_of_its_range_with_the_rules_applied(machine_type, rule, pools, amount):
    rule_sets = [read_key("rules", "key", f"rules: [{{driver: {EBS}, {rule}}}]".encode())] if rule else []
    amounts = expected_amounts(EBS, MACHINES, rule_sets, pools)
    assert amounts.get(machine_type, amounts[ANY_OTHER_TYPE]) == amount
    assert not any("*" in name for name in amounts)


def test_each_table_serves_its_own_drivers():
    assert expected_amounts(EBS_AUTO_MODE, MACHINES, [], [])["m5.large"] == 25
    assert expected_amounts(GCE, MACHINES, [], [])["n2-standard-4"] == 127


def measured(name, slots, learned_limit=None, **fields):
    learned_limits = {EBS: learned_limit} if learned_limit else {}
    (decision,) = decide({"host": Input((Finding(EBS, slots),))}, learned_limits=learned_limits)
    fields = {
        "labels": {INSTANCE_TYPE_LABEL: "big"},
        "decisions": {EBS: decision},
        "learned_limits": learned_limits,
    } | fields
    return node(name, **fields)


@pytest.mark.parametrize(
    ("nodes", "amount"),
    [
        ([measured("a", 3), measured("b", 24), measured("c", 26)], 24),
        ([measured("a", 23), measured("b", 26)], 24),
        ([measured("a", 0)], 1),
        ([measured("a", 5000)], 1000),
        ([measured("a", 26, LearnedLimit(5))], 26),
        ([measured("a", 26, LearnedLimit(5, wait=PROVEN_WAIT, machine_type="big"))], 5),
        ([measured("a", 26, LearnedLimit(5, maximum=6))], 5),
        ([measured("a", None, LearnedLimit(5))], None),
        ([measured("a", 3, is_unready=True), measured("b", 26)], 26),
        ([measured("a", 3, labels={INSTANCE_TYPE_LABEL: "big", OS_LABEL: "windows"})], None),
    ],
)
def test_a_type_with_live_nodes_gets_their_median(nodes, amount):
    assert measured_amounts(fleet(nodes).snapshot).get((EBS, "big")) == amount


def test_a_node_counts_once_it_has_both_its_agent_and_its_driver():
    nodes = [measured("a", 26), measured("b", 26, decisions={})]
    assert measured_amounts(fleet(nodes, csinodes={"a": CsiNode(), "b": CsiNode({EBS: 9})}).snapshot) == {}


RULE_EDIT = "edit"


@pytest.mark.parametrize(
    ("medians", "amounts"),
    [
        ({0: 26, 10: 24, 20: 26, 200: 24, 400: 26, 499: 26}, [26, 24, 24, 24, 24, 24]),
        ({0: 24, 10: 26, 299: 26, 300: 26}, [24, 24, 24, 26]),
        ({0: 24, 10: None, 3599: None, 3600: None}, [24, 24, 24, None]),
        ({0: 24, 10: None, 20: 26, 60: 26}, [24, 24, 24, 26]),
        ({0: 24, 10: None, 900: 26, 920: 24}, [24, 24, 24, 24]),
        ({0: 24, 10: RULE_EDIT, 11: 24, 30: 26}, [24, 24, 26]),
        ({0: 24, 5: None, 10: RULE_EDIT, 11: None}, [24, 24, None]),
    ],
    ids=[
        "flapping",
        "a lasting rise",
        "its nodes leave",
        "a first node again",
        "one like the last",
        "a rule",
        "a rule, and no node",
    ],
)
def test_an_amount_is_steady(medians, amounts):
    steady, found = SteadyAmounts(), []
    for now, median in medians.items():
        if median == RULE_EDIT:
            steady.rules_changed(now)
        else:
            found.append(steady.update({(EBS, "big"): median} if median else {}, now).get((EBS, "big")))
    assert found == amounts


def as_object(overlay):
    (only,) = overlay.requirements
    return overlay_object(overlay.name, overlay.amounts[SLOT_RESOURCE], (only.key, only.operator, *only.values))


@pytest.mark.parametrize("seed", range(20))
def test_after_no_write_do_two_overlays_conflict_even_where_the_writer_dies(seed):
    chance, standing, names = random.Random(seed), {}, list("abcdef")
    for _ in range(30):
        amounts = {name: chance.choice([5, 6, 7, 1000]) for name in [ANY_OTHER_TYPE, *chance.sample(names, 4)]}
        wanted = wanted_overlays(SLOT_RESOURCE, amounts, ())
        writes = list(writes_toward(wanted, standing.values()))
        done = writes[: chance.choice([len(writes), chance.randint(0, len(writes))])]
        for overlay in done:
            standing[overlay.name] = overlay
            if overlay.types.is_empty:
                del standing[overlay.name]
            assert as_karpenter_reads(list(map(as_object, standing.values())))[2] == []
            has_gap = any(not any(each.types.has(name) for each in standing.values()) for name in [*names, "z"])
            assert covers_every_type(SLOT_RESOURCE, standing.values()) != has_gap
        if done == writes:
            assert list(writes_toward(wanted, standing.values())) == []
            for name in [*names, "z"]:
                (own,) = (each for each in standing.values() if each.types.has(name))
                assert own.amounts == {SLOT_RESOURCE: amounts.get(name, amounts[ANY_OTHER_TYPE])}


def test_a_driver_whose_name_begins_anothers_has_overlays_of_its_own():
    short, long = slot_resource("disk"), slot_resource("disk-7")
    overlays = [each for resource in (short, long) for each in wanted_overlays(resource, {"": 9, "a": 7}, ())]
    assert [len(ours_of(resource, overlays)) for resource in (short, long)] == [2, 2]
