"""Installs the output of `audit -o values` unread, in random fleets, and lets each node's agent decide."""

import random
from dataclasses import dataclass

import pytest

from drivers.ebs.driver import EbsDriver
from drivers.gce.driver import GceDriver
from nodeagent.base import names
from nodeagent.findings import Finding, NodeView
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input, read_keys
from nodeagent.rules.rule import NodeIdentity, settings_for
from tests.lab.audited import GKE_POOL, AuditedCluster, config_maps_of
from tests.lab.hosts import Host

# The counts that CSI drivers give, and how many volumes the machine holds: of any type, and of Hyperdisk Balanced.
MACHINES = {
    "c3-standard-8": ((127, 127, 127, 15, 10), 127, 15),
    "c3-standard-22": ((127,), 127, 31),
    "n4-standard-8": ((15, 127), 15, 15),
    "m4.xlarge": ((38, 39, 39), 39, None),
    "m5.large": ((26, 39), 26, None),
}
XEN = "m4.xlarge"


@dataclass
class Machine:
    identity: NodeIdentity
    count: int
    used: int
    pool: int
    has_hyperdisk: bool


def random_fleet(cluster, rng):
    """Returns the machines. The pools share few machine types, and are named by one label, two or none."""
    machines = []
    types = rng.sample(sorted(MACHINES), 2) + ["c3-standard-8"] * 2
    for pool in range(rng.randint(2, 5)):
        labels = rng.choice([{GKE_POOL: f"p{pool}"}, {"pool": f"p{pool}", GKE_POOL: "p0"}, {"pool": f"p{pool}"}, {}])
        classes = rng.choice([["pd"], ["pd"], ["hyperdisk"], ["dynamic"], ["dynamic-pd"], ["pd", "hyperdisk"]])
        pool_types = rng.sample(types, rng.randint(1, 2))
        for number in range(rng.randint(1, 3)):
            name, machine_type = f"p{pool}-{number}", rng.choice(pool_types)
            counts, holds, of_hyperdisk = MACHINES[machine_type]
            count, storage_class = rng.choice(counts), rng.choice(classes) if of_hyperdisk else "gp3"
            is_hyperdisk = storage_class in ("hyperdisk", "dynamic")
            most = min(count, of_hyperdisk if is_hyperdisk else holds, 40)
            used = rng.choice([0, most, rng.randint(1, most), rng.randint(1, most)])
            cluster.node(name, machine_type, count, labels)
            cluster.running(name, storage_class, used)
            identity = NodeIdentity(name, labels | {names.INSTANCE_TYPE_LABEL: machine_type}, machine_type)
            machines.append(Machine(identity, count, used, pool, is_hyperdisk and used > 0))
        if labels and rng.random() < 0.2:
            cluster.waiting("hyperdisk", nodeSelector=labels)
    return machines


@pytest.fixture(scope="module")
def host_findings(tmp_path_factory):
    """By machine type, what the real drivers find on a host with only its root disk."""
    found = {}
    for name in MACHINES:
        host = Host(tmp_path_factory.mktemp("host"))
        is_ec2 = "." in name
        host = host.as_ec2(name, xen=name == XEN) if is_ec2 else host.as_gce()
        view = NodeView(host.root, labels={names.INSTANCE_TYPE_LABEL: name})
        (found[name],) = (EbsDriver() if is_ec2 else GceDriver()).inspect(view)
    return found


def limit_of(machine, host_findings, config_maps):
    host = host_findings[machine.identity.instance_type]
    inputs = {"host": Input((host,)), "csi": Input((Finding(host.driver, machine.count, origin="csi"),))}
    for _, rule_set in read_keys(config_maps):
        settings = settings_for(machine.identity, rule_set.config_map, rule_set.key, rule_set.rules)
        inputs[rule_set.part] = Input(settings=settings)
    (decision,) = (each for each in decide(inputs) if each.driver == host.driver)
    return decision.limit


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 200))])
def test_no_node_gets_a_limit_below_its_use_or_above_what_it_had(tmp_path, host_findings, seed):
    rng = random.Random(seed)
    cluster = AuditedCluster(tmp_path, rng.choice(["1.31", "1.34", "1.36"]))
    machines = random_fleet(cluster, rng)
    before = {each.identity.name: each.count for each in machines}
    present = []
    if rng.random() < 0.3:  # The chart is installed, and an admin has lowered one node's limit.
        chosen = rng.choice(machines)
        name, driver = chosen.identity.name, host_findings[chosen.identity.instance_type].driver
        before[name] = chosen.used
        present = [{"driver": driver, "nodes": [name], "limit": chosen.used}]
        cluster.install_rules(present)
        cluster.agent(name)

    config_maps = config_maps_of(cluster.values())
    limits = {each.identity.name: limit_of(each, host_findings, config_maps) for each in machines}
    assert [each for each in machines if limits[each.identity.name] < each.used] == []
    assert [name for name, limit in limits.items() if limit > before[name]] == []

    # Doing nothing would pass so far. A named pool gets its rule, unless that would harm one of its nodes.
    for machine in machines:
        machine_type, labels = machine.identity.instance_type, machine.identity.labels
        is_named = "pool" in labels or labels.get(GKE_POOL) == f"p{machine.pool}"
        if machine.has_hyperdisk and is_named:
            holds = MACHINES[machine_type][2]
            pool = (each for each in machines if each.pool == machine.pool)
            alike = [each for each in pool if each.identity.instance_type == machine_type]
            if all(each.used <= holds <= before[each.identity.name] for each in alike):
                assert limits[machine.identity.name] == holds
