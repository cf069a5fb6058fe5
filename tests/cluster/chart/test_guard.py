"""What an agent's token may not do. Every other test runs the agent under this same policy."""

import pytest

from nodeagent.base.names import EBS
from nodeagent.kube.api import STRATEGIC, Api, in_namespace
from nodeagent.kube.node import Event, post_event
from tests.lab.agent import ACCOUNT
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import IMMUTABLE, MUTABLE, OLD, ControlPlane
from tests.lab.hosts import short_folder
from tests.lab.karpenter import SLOT_RESOURCE
from tests.lab.lab import Lab, denial
from tests.lab.node import EBS_KEY
from tests.lab.waiting import wait_for
from tools import manifest

OUR_KEY = {"status": {"capacity": {EBS_KEY: "1"}}}
SLOTS = {"status": {"capacity": {SLOT_RESOURCE: "1000"}}}
FORBIDDEN = [
    ("status", {"status": {"capacity": {"cpu": "1"}}}, "only attachable-* keys in capacity"),
    ("status", {"status": {"capacity": {"nvidia.com/gpu": "1"}}}, "only attachable-* keys in capacity"),
    ("status", {"status": {"allocatable": {"cpu": None}}}, "only attachable-* keys in allocatable"),
    ("status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "no condition but"),
    ("status", {"status": {"volumesInUse": ["x"]}}, "only its keys and its condition"),
    ("status", {"metadata": {"labels": {"pool": "db"}}}, "may not change labels"),
    ("node", {"metadata": {"labels": {"pool": "db"}}}, "may not change labels"),
    ("node", {"metadata": {"finalizers": ["a.example/b"]}}, "may not change labels, owners or finalizers"),
    ("node", {"metadata": {"annotations": {"other": "x"}}}, "no annotation but its report"),
    ("node", {"spec": {"unschedulable": True}}, "nothing in the spec but its taints"),
    ("node", {"spec": {"taints": [{"key": "volumelimits.io/swapping", "effect": "NoExecute"}]}}, "may add only"),
    ("node", {"spec": {"taints": None}}, "may lift only its own taints"),
    ("csinode", {"metadata": {"annotations": {"other": "x"}}}, "only its own annotations"),
    ("csinode", {"spec": {"drivers": [{"name": "new.example", "nodeID": "x"}]}}, "may not invent an entry"),
    ("csinode", {"spec": {"drivers": [{"name": EBS, "$patch": "delete"}]}}, "only by saving it"),
]


@pytest.mark.parametrize("any_lab", [MUTABLE, OLD], indirect=True)
def test_an_agent_may_change_only_its_own_things_on_its_own_node(any_lab):
    lab = any_lab
    node, other = lab.node(taints=[{"key": "dedicated", "effect": "NoSchedule"}]), lab.node()
    node.add_driver()
    agent = Api(str(node.kubeconfig))
    assert "only to the node that its token names" in wait_for(
        lambda: denial(agent.patch, f"{other.path}/status", OUR_KEY)
    )
    assert "only to the node that its token names" in denial(agent.patch, f"{other.path}/status", SLOTS)
    pin = {"metadata": {"annotations": {f"pin.volumelimits.io/{EBS}": "26"}}}
    assert "only to the node that its token names" in denial(agent.patch, other.csinode_path, pin)
    about = {"kind": "Node", "name": other.name}
    assert "only about its own node" in denial(post_event, agent, about, Event("Normal", "Test", "test"))

    paths = {"node": node.path, "status": f"{node.path}/status", "csinode": node.csinode_path}
    for target, patch, cause in FORBIDDEN:
        assert cause in (denial(agent.patch, paths[target], patch, STRATEGIC) or f"{patch} went through")
    assert "403" in denial(agent.get, in_namespace(NAMESPACE, "secrets"))
    assert [denial(agent.patch, paths["status"], patch) for patch in (OUR_KEY, SLOTS)] == [None, None]

    unbound = lab.kubeconfig_of(ACCOUNT)
    assert "its token names" in denial(Api(str(unbound)).patch, paths["status"], OUR_KEY)


def test_the_plain_manifest_is_enough_for_an_agent():
    with short_folder() as folder, ControlPlane(folder, IMMUTABLE) as plane, Lab(plane) as lab:
        assert "Warning" not in plane.kubectl("apply", "-k", manifest.PLAIN).stderr
        node = lab.ec2_node(interfaces=2)
        node.add_driver()
        node.run_once()
        assert (node.limit(), node.reason()) == (25, "CountImmutable")
