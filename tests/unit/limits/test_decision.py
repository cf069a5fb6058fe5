"""The pure decision and the keys."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeagent.base.names import EBS, capacity_keys, volume_keys
from nodeagent.findings import Device, Finding
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import LearnedLimit
from nodeagent.rules.rule import Setting

DISK, INTERFACE = Device("disk", "d"), Device("interface", "i")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def host(slots, disks=1, interfaces=1):
    return Finding(EBS, slots, devices=(DISK,) * disks + (INTERFACE,) * interfaces, max_interfaces=15)


def csi(answer):
    return Finding(EBS, answer, origin="csi")


def deduction(disks):
    return Finding(EBS, origin="deduction", devices=(DISK,) * disks)


def decision(*findings, learned_limit=None, uncounted=0, **rule):
    inputs = {f"source{number}": Input((finding,)) for number, finding in enumerate(findings)}
    inputs["override"] = Input(settings=tuple(Setting(EBS, name, v, "cm", "key", 1) for name, v in rule.items()))
    return decide(inputs, learned_limits=learned_limit and {EBS: learned_limit}, uncounted={EBS: uncounted})[0]


@pytest.mark.parametrize(
    ("findings", "rule", "limit"),
    [
        ([host(27), csi(20)], {}, 20),
        ([host(27, interfaces=4), csi(26)], {}, 23),
        ([host(27), csi(0)], {}, 26),
        ([csi(0)], {}, None),
        ([host(3, disks=9), csi(1)], {}, 0),
        ([host(None), csi(26)], {}, 26),
        ([host(27), csi(9)], {"source": "host"}, 26),
        ([host(27, disks=5), csi(26)], {"source": "csi"}, 26),
        ([host(27)], {"reserve": 2}, 24),
        ([host(27)], {"reserve": 99}, 0),
        ([host(27)], {"reserve": 2, "limit": 10}, 10),
        ([host(27)], {"reserveInterfaces": "max"}, 12),
        ([host(27, interfaces=2)], {"reserveInterfaces": 4}, 23),
        ([host(27, interfaces=6)], {"reserveInterfaces": 4}, 21),
        ([replace(host(32, interfaces=0), max_interfaces=None)], {"reserveInterfaces": "max"}, 31),
        ([csi(16), deduction(1)], {}, 15),
        ([csi(16), deduction(2), deduction(2)], {}, 14),
        ([csi(16), deduction(2), host(30)], {}, 16),
        ([deduction(2)], {}, None),
        ([csi(6)], {"limit": 27}, 27),  # aws-ebs-csi-driver 2301
        ([], {"limit": 5}, 5),
        ([csi(256)], {"learned_limit": LearnedLimit(5)}, 5),
        ([], {"learned_limit": LearnedLimit(5)}, 5),
        ([csi(256)], {"learned_limit": LearnedLimit(5, trial=1)}, 6),
        ([csi(256)], {"learned_limit": LearnedLimit(5, trial=4, has_suspect=True)}, 10),
        ([csi(256)], {"learned_limit": LearnedLimit(5, trial=4, replaced=LearnedLimit(7))}, 7),
        ([csi(59)], {"uncounted": 4}, 55),
        ([csi(59)], {"uncounted": 4, "learned_limit": LearnedLimit(5)}, 1),
        ([csi(59)], {"uncounted": 4, "limit": 9}, 9),
        ([deduction(0)], {"uncounted": 4}, None),
        ([csi(4)], {"learned_limit": LearnedLimit(5)}, 4),
        ([csi(256)], {"learned_limit": LearnedLimit(5), "limit": 9}, 9),
        ([csi(256)], {"learned_limit": LearnedLimit(5), "reserve": 2}, 5),
        ([csi(6)], {"learned_limit": LearnedLimit(5), "reserve": 2}, 4),
    ],
)
def test_limit(findings, rule, limit):
    assert decision(*findings, **rule).limit == limit


def test_a_limit_above_the_discovered_one_shows_both():
    """vsphere-csi-driver 2800"""
    found = decision(csi(59), limit=255)
    assert (found.limit, found.warnings) == (255, ("a rule sets the limit to 255, above the discovered 59",))


def test_a_source_with_no_opinion_falls_back_with_a_warning():
    found = decision(csi(16), source="host")
    assert found.limit == 16
    assert "source host, which gives no limit" in found.warnings[0]


def test_rules_apply_by_config_map_name_and_then_key():
    def rule(config_map, key, limit):
        return {f"override:{config_map}/{key}": Input(settings=(Setting(EBS, "limit", limit, config_map, key, 1),))}

    assert decide(rule("a-b", "a", 1) | rule("a-b", "b", 2) | rule("a", "z", 3))[0].limit == 2


counts = st.integers(0, 130)
hosts = st.builds(host, st.none() | counts, st.integers(0, 40), st.integers(0, 16))
others = st.lists(st.builds(csi, counts) | st.builds(deduction, st.integers(0, 40)), max_size=3)
rules = st.fixed_dictionaries(
    {},
    optional={
        "limit": counts,
        "reserve": counts,
        "source": st.sampled_from(["lowest", "host", "csi"]),
        "reserveInterfaces": st.integers(1, 20) | st.just("max"),
    },
)


@seeded
@given(hosts, others, rules, st.sampled_from([DISK, INTERFACE]), st.data())
def test_a_limit_is_never_negative_and_a_foreign_device_never_raises_it(first, rest, rule, device, data):
    findings = [first, *rest]
    before = decision(*findings, **rule).limit
    index = data.draw(st.integers(0, len(rest)))
    findings[index] = replace(findings[index], devices=(*findings[index].devices, device))
    after = decision(*findings, **rule).limit
    assert before is after is None or 0 <= after <= before


@seeded
@given(st.integers(1, 63).flatmap(lambda n: st.text("abZ019-.", min_size=n - 1, max_size=n - 1)))
def test_every_key_is_a_valid_resource_name(start):
    driver = re.sub(r"^[-.]|[-.](?=[-.])", "x", start) + "z"
    assert Finding(driver).driver == driver
    for key in volume_keys(driver) + capacity_keys(driver):
        assert re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,61}[A-Za-z0-9]", key)


def test_a_name_is_hashed_from_40_characters():
    assert volume_keys("a" * 39) == ["attachable-volumes-csi-" + "a" * 39]
    assert volume_keys("a" * 40) == ["attachable-volumes-csi-" + "a" * 23 + "a56559418dc7908c"]
    assert volume_keys("cinder.csi.openstack.org")[1] == "attachable-volumes-cinder"
