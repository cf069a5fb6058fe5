"""The chart's install does its job, and whatever ends it, the scheduler believes no more than the CSI driver says."""

import itertools
import json
import re
import shlex
import signal
import time

import pytest

from nodeagent.base.names import EBS
from nodeagent.kube.api import NAMESPACES
from tests.lab import chart
from tests.lab.control_plane import IMMUTABLE, IMMUTABLE_WITH_POLICY, MUTABLE, MUTABLE_WITHOUT_POLICY
from tests.lab.install import empty_cluster
from tests.lab.process import with_clock_off
from tests.lab.waiting import wait_for

LIMIT, ANSWER, LOWER, HIGHER = 24, 26, 10, 30
CLUSTERS = {
    "mutable-policy": (MUTABLE, {}),
    "mutable-webhook": (MUTABLE_WITHOUT_POLICY, {}),
    "swapped-policy": (IMMUTABLE_WITH_POLICY, {"agent": {"allowSwap": True}}),
    "swapped-webhook": (IMMUTABLE, {"agent": {"allowSwap": True}}),
}


def add_ebs(node):
    node.host.as_ec2(interfaces=3)
    return node.add_driver(answer=ANSWER, nodeAllocatableUpdatePeriodSeconds=10)


def is_enforced(node):
    return (node.count(), node.pin(), node.reason(), node.taints()) == (LIMIT, str(LIMIT), "Enforced", [])


@pytest.mark.parametrize(
    ("cluster", "order"),
    [
        ("mutable-webhook", ("agent", "controller")),
        pytest.param("mutable-webhook", ("controller", "agent"), marks=pytest.mark.slow),
        pytest.param("mutable-policy", ("agent",), marks=pytest.mark.slow),
        pytest.param("swapped-webhook", ("agent", "controller"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_fresh_install_is_enforced_within_a_minute_of_its_last_pod(cluster, order):
    flavour, values = CLUSTERS[cluster]
    with empty_cluster(flavour) as install:
        add_ebs(install.node)
        install.helm(values)
        assert install.has_controller == ("controller" in order)
        for program in order:
            getattr(install, f"start_{program}")()
        started = time.monotonic()
        wait_for(lambda: is_enforced(install.node), timeout=60)
        print(f"enforced after {time.monotonic() - started:.0f} s")


def kill_agent(install, _values):
    install.agent.kill()
    install.set_agent_ready(False)


def freeze_agent(install, _values):
    install.agent.popen.send_signal(signal.SIGSTOP)
    install.set_agent_ready(False)


def kill_controller(install, _values):
    install.controller.kill()


def delete_namespace(install, _values):
    install.stop_programs()
    install.lab.plane.start_controller_manager("namespace")
    install.lab.api.delete(path := f"{NAMESPACES}/{chart.NAMESPACE}")
    wait_for(lambda: install.lab.api.find(path), None, timeout=120)


def observe_only(install, values):
    install.helm(values | {"agent": values.get("agent", {}) | {"observeOnly": True}})
    install.agent.stop()
    install.start_agent()
    wait_for(lambda: (install.node.count(), install.node.taints()), (ANSWER, []))


def uninstall(install, _values):
    install.uninstall()


WAYS = (kill_agent, freeze_agent, kill_controller, delete_namespace, observe_only, uninstall)
IN_CI = {(delete_namespace, "mutable-policy")}


def count_after_answer(node, plugin, answer):
    """A kubelet that starts writes the answer. Where that fails, the registrar exits, and registers anew."""
    plugin.answer = answer
    node.restart_kubelet(plugin)
    if node.entry() is None:
        plugin.restart_registrar()
    return wait_for(node.count)


def leftovers(install):
    """With the clock ahead, or the agent's pod would be so young that it might still be starting."""
    audit = json.loads(install.lab.cli("audit", "-ojson", env=with_clock_off(600)).stdout)
    return {
        each["kind"]: each["message"] for each in audit["problems"] if each["kind"] in ("PinLeftover", "HolderMissing")
    }


@pytest.mark.parametrize(
    ("way", "cluster"),
    [
        pytest.param(*case, marks=[] if case in IN_CI else [pytest.mark.slow], id=f"{case[0].__name__}-{case[1]}")
        for case in itertools.product(WAYS, CLUSTERS)
    ],
)
def test_however_the_product_ends_the_count_is_never_above_the_answer(way, cluster):
    flavour, values = CLUSTERS[cluster]
    if way is kill_controller:
        values = values | {"controller": {"enabled": True}}
    with empty_cluster(flavour) as install:
        lab, node = install.lab, install.node
        plugin = add_ebs(node)
        install.helm(values)
        if install.has_controller:
            install.start_controller()
        lab.wait_for_holder(True)
        install.start_agent("--swap-spread=0", "--probe-interval=1")
        wait_for(lambda: is_enforced(node))

        way(install, values)
        if way in (observe_only, uninstall):
            assert (node.csinode_annotations(), node.published(), leftovers(install)) == ({}, {}, {})
        elif way is kill_controller:
            wait_for(lambda: set(leftovers(install)), {"HolderMissing"} if "webhook" in cluster else set())
        else:
            assert "PinLeftover" in leftovers(install)

        is_held = way in (kill_agent, freeze_agent) or (way is delete_namespace and "policy" in cluster)
        counts = [count_after_answer(node, plugin, answer) for answer in (ANSWER, LOWER, HIGHER)]
        if way is kill_controller:  # The agent may have corrected a count, or not yet.
            assert all(count <= answer for count, answer in zip(counts, (ANSWER, LOWER, HIGHER), strict=True)), counts
            return
        assert counts == ([LIMIT, LOWER, LOWER] if is_held else [ANSWER, LOWER, HIGHER])

        if way in (kill_agent, freeze_agent):
            assert "Image:" in lab.plane.kubectl(*command_in(leftovers(install), "kubectl")).stdout
            install.agent.kill()
            install.start_agent("--swap-spread=0", "--swap-rise-delay=0")
            wait_for(lambda: is_enforced(node))
        elif way is delete_namespace:
            lab.cli(*command_in(leftovers(install), "volume-limits"))
            assert (node.count(), node.csinode_annotations(), node.published()) == (HIGHER, {}, {})
        assert (leftovers(install), node.entry()["name"]) == ({}, EBS)


def command_in(found, program):
    (command,) = re.findall(f"`{program} (.*?)`", found["PinLeftover"])
    return shlex.split(command)
