"""What each release offered still works on a cluster, and what it stored there opens whole."""

import json

from nodeagent.base.names import EBS, REPORT_ANNOTATION
from nodeagent.kube.api import PROJECT_QUOTAS
from tests.lab import offers, released
from tests.lab.quota import SLOTS, Project, Team
from tests.lab.released import E046289, LATEST, frozen
from tests.lab.waiting import wait_for


def metrics_lost(release, name, today):
    return set(release.frozen(name).splitlines()) - today


def test_a_nodes_reports_keep_their_json_fields_and_the_agents_metrics_their_names(lab):
    node = offers.busy_node(lab)
    agent = node.start_agent()
    assert released.lost_by_output(offers.node_outputs(lab, node)) == {}
    assert metrics_lost(LATEST, "metrics.txt", offers.agent_metrics(node, agent)) == set()


def test_the_fleets_reports_keep_their_json_fields_and_the_controllers_metrics_their_names(lab):
    pods = offers.troubled_fleet(lab)
    assert released.lost_by_output(offers.fleet_outputs(lab, pods)) == {}
    assert released.lost_by_output(offers.planning_outputs(lab)) == {}
    leader = offers.start_rescue_dry_run(lab)
    for release in (E046289, LATEST):
        wait_for(lambda each=release: metrics_lost(each, "metrics-rescue.txt", offers.metrics_of(leader)), set())


def test_quotas_reports_keep_their_json_fields_and_its_metrics_their_names(quota_lab):
    assert released.lost_by_output(offers.quota_outputs(quota_lab)) == {}
    replicas = quota_lab.controller.replicas
    for release in (E046289, LATEST):
        wait_for(lambda each=release: metrics_lost(each, "metrics-quota.txt", offers.metrics_of(*replicas)), set())


def test_released_ceilings_are_shown_and_taken_over(lab):
    stored = E046289.frozen("report-v1.json")
    node = offers.learning_node(lab)
    lab.api.patch(node.path, {"metadata": {"annotations": {REPORT_ANNOTATION: json.dumps(stored)}}})
    shown = offers.json_of(lab, "explain", node.name)
    assert released.lost_from(E046289.frozen("output-explain-learned.json"), shown) == []

    agent = node.start_agent()
    agent.wait_for_scans()
    assert agent.metric("unreadable_reports_total") == 0
    learned = {driver: agent.metric("learned_slots", driver=driver) for driver in offers.ATTACHED}
    assert learned == offers.ATTACHED
    assert metrics_lost(E046289, "metrics-learned.txt", offers.metrics_of(agent)) == set()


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
