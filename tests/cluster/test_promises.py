"""What the released commit offered still works on a cluster, and what it stored there opens whole."""

import json

from nodeagent.base.names import EBS
from nodeagent.kube.api import PROJECT_QUOTAS
from tests.lab import faults, released
from tests.lab.quota import SLOTS, Project, Team
from tests.lab.released import frozen
from tests.lab.waiting import wait_for


def busy_node(lab):
    """It gives every field of the reports a value."""
    node = lab.ec2_node(interfaces=2, name="ip-10-0-9-1")
    node.add_driver(nodeAllocatableUpdatePeriodSeconds=10)
    lab.set_rules({"driver": EBS, "reserve": 30, "capacity": "1Ti"})
    lab.set_overrides({"a": "rules: 3"}, name="broken")
    team = lab.namespace("released")
    team.pod([team.claim()], nodeName=node.name)
    return node


def cluster_outputs(lab, node):
    rules = f"rules: [{{driver: {EBS}, limit: 99}}]"
    results = {
        "status": lab.cli("status", "-ojson"),
        "explain": lab.cli("explain", node.name, "-ojson"),
        "validate-against-cluster": lab.cli("validate", "-", "--against-cluster", "-ojson", input=rules),
    }
    return {name: json.loads(result.stdout) for name, result in results.items()}


def metrics_of(node, agent):
    with faults.forbidden(node):
        node.host.add_interface()
        wait_for(lambda: agent.metric("api_errors_total", code="403"))
    return released.metrics_in(agent.get("/metrics").data.decode())


def test_reports_keep_their_json_fields_and_metrics_their_names(lab):
    node = busy_node(lab)
    agent = node.start_agent()
    for name, output in cluster_outputs(lab, node).items():
        assert released.shape(frozen(f"output-{name}.json")) - released.shape(output) == set(), name
    assert set(frozen("metrics.txt").splitlines()) - metrics_of(node, agent) == set()


def test_a_released_pin_and_a_swap_that_was_cut_short_are_taken_over(immutable_lab):
    lab, stored = immutable_lab, frozen("csinode-v1.json")
    lab.add_policy_holder()
    node = lab.ec2_node(interfaces=2)
    node.serve()
    lab.api.patch(node.csinode_path, stored)
    node.run_once("--allow-swap")
    assert (node.count(), node.pin(), node.reason()) == (25, "25", "Enforced")

    lab.cli("prune")
    entry = {"name": EBS, "nodeID": "lab-node", "topologyKeys": ["topology.lab.example/zone"]}
    assert (node.entry(), node.csinode_annotations()) == (entry | {"allocatable": {"count": 26}}, {})


def quota_output(lab, project):
    shown = json.loads(lab.cli("quota", "-ojson").stdout)
    return shown | {"projects": [found for found in shown["projects"] if found["name"] == project.name]}


def test_a_released_project_keeps_its_grants_and_their_order(quota_lab):
    """The older namespace joined later. Without the stored status it would come first, and take the whole budget."""
    lab, stored = quota_lab, frozen("projectquota-v1alpha1.json")
    lab.controller.kill()
    project = Project(lab, stored["spec"]["hard"], stored["spec"]["namespaceDefault"], name=stored["metadata"]["name"])
    lab.api.patch(f"{PROJECT_QUOTAS}/{project.name}/status", {"status": stored["status"]})
    teams = [Team(lab, project, name=member["name"]) for member in reversed(stored["status"]["namespaces"])]
    lab.controller.start(2)

    assert [team.wait_until_enforced().grant()[SLOTS] for team in teams] == ["0", "12"]
    wait_for(project.status, stored["status"])
    assert released.shape(frozen("output-quota.json")) - released.shape(quota_output(lab, project)) == set()
