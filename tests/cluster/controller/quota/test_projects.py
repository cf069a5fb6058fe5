"""Project budgets, with two replicas of the controller."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeagent.base.names import PROJECT_LABEL
from nodeagent.base.quantities import quantity
from nodeagent.kube.api import in_namespace
from tests.lab.golden import assert_golden
from tests.lab.lab import denial
from tests.lab.quota import SLOTS, Project, Team
from tests.lab.waiting import wait_for

CPU = "limits.cpu"


def amounts(cpu, memory="64Mi"):
    return {CPU: cpu, "limits.memory": memory}


def container(cpu, name="main"):
    return {"name": name, "image": "none", "resources": {"limits": {"cpu": cpu}}}


def cpus(*teams):
    return [(team.grant() or {}).get(CPU) for team in teams]


@pytest.fixture
def lab(quota_lab):
    return quota_lab


@pytest.mark.parametrize(
    ("default", "when_short", "expected"),
    [
        ("300m", "Zero", ["300m", "0"]),
        ("300m", "Remainder", ["300m", "200m", "0", "0"]),
        ("250m", "Zero", ["250m", "250m", "0", "0"]),
        ("250m", "Remainder", ["250m", "250m", "0", "0"]),
    ],
)
def test_only_the_resource_that_does_not_fit_is_cut(lab, default, when_short, expected):
    project = Project(lab, amounts("500m", "512Mi"), amounts(default), whenShort=when_short)
    teams = [project.add() for _ in expected]
    assert [team.grant() for team in teams] == [amounts(cpu) for cpu in expected]
    assert project.status("granted", CPU) == ("300m" if expected == ["300m", "0"] else "500m")
    (event,) = wait_for(lambda: teams[-1].events("QuotaShort"))
    assert event.startswith(f"limits.cpu is 0 and not {default}, because project {project.name} has ")
    lab.create("v1", "ConfigMap", {"name": "still-possible", "namespace": teams[-1].namespace})

    if default == "250m":
        asking = project.add(amounts("100m", "100Mi") | {"configmaps": 50})
        assert asking.grant() == amounts("0", "100Mi") | {"configmaps": "50"}


def test_a_project_with_no_limits_sets_none(lab):
    team = Project(lab, {}).add(amounts("100m", "100Mi") | {"configmaps": 50})
    assert team.grant() == {}
    wait_for(lambda: team.denial([]), None)


def test_joining_moving_leaving_and_deleting_the_project(lab):
    first = Project(lab, amounts("500m", "512Mi"), amounts("300m"))
    second = Project(lab, {CPU: 0.5}, {CPU: 0.1})
    team = Team(lab)
    assert (team.quota(), team.denial([], dry_run=True)) == (None, None)
    team.join(first.name)
    wait_for(team.grant, amounts("300m"))
    waiting = first.add()

    team.join(second.name)
    wait_for(lambda: (team.grant(), waiting.grant()), ({CPU: "100m"}, amounts("300m")))
    team.join(None)
    wait_for(lambda: (team.quota(), second.status("granted", CPU)), (None, "0"))

    lab.api.delete(first.path)
    wait_for(waiting.grant, {})
    wait_for(lambda: waiting.denial([]), None)
    assert wait_for(lambda: waiting.events("UnknownProject"))


def test_short_grants_are_topped_up_oldest_first_and_none_is_ever_cut(lab):
    project = Project(lab, {CPU: "500m"}, {CPU: "300m"})
    teams = [project.add(name=lab.unique(letter)) for letter in "zyxw"]
    project.edit(hard={CPU: "700m"})
    wait_for(lambda: cpus(*teams), ["300m", "300m", "0", "0"])

    project.edit(hard={CPU: "400m"})
    wait_for(lambda: project.status("conditions")[0]["reason"], "Overcommitted")
    assert "600m is granted, of a budget of 400m" in project.status("conditions")[0]["message"]
    assert cpus(*teams) == ["300m", "300m", "0", "0"]

    for team in teams[:2]:
        lab.api.delete(team.path)
    wait_for(lambda: cpus(*teams[2:]), ["300m", "0"])
    assert project.status("conditions")[0]["status"] == "True"


def test_an_edit_cannot_exceed_the_pool_and_a_grant_in_use_is_not_released(lab):
    project = Project(lab, {CPU: "500m", "configmaps": 9}, {CPU: "200m", "configmaps": 2})
    busy, greedy = project.add(), project.add()
    wait_for(lambda: busy.denial([], name="busy", containers=[container("200m")]), None)
    wait_for(lambda: project.status("used", CPU), "200m")
    greedy.ask({CPU: "500m"})
    assert "is 200m and not 500m" in wait_for(lambda: greedy.events("QuotaShort"))[0]

    busy.ask({CPU: "0"})
    wait_for(lambda: busy.quota()["status"]["hard"][CPU], "0")
    project.add({CPU: "0"})  # By now the project has been looked at again.
    assert cpus(busy, greedy) == ["0", "200m"]
    lab.api.delete(f"{busy.pods_path}/busy")
    wait_for(lambda: cpus(greedy), ["500m"])

    project.edit(hard={"configmaps": None})
    wait_for(greedy.grant, {CPU: "500m"})


def test_a_quota_that_is_changed_or_deleted_comes_back_and_a_stranger_is_not_overwritten(lab):
    project = Project(lab, {CPU: "500m"}, {CPU: "200m"})
    team = project.add()
    lab.api.patch(f"{team.quotas_path}/project", {"spec": {"hard": {CPU: "100E"}}})
    wait_for(team.grant, {CPU: "200m"})
    lab.api.delete(f"{team.quotas_path}/project")
    wait_for(team.grant, {CPU: "200m"})

    stranger = Team(lab)
    stranger.set_quota({"secrets": 1}, name="project")
    stranger.join(project.name)
    wait_for(lambda: stranger.events("QuotaNameTaken"))
    assert stranger.grant() == {"secrets": "1"}


def test_negative_and_malformed_amounts_are_refused(lab):
    team = Project(lab, {CPU: 1}, {CPU: "200m"}).add({CPU: "300m"})
    assert "limits.cpu: -1 is negative" in denial(team.ask, {CPU: -1})
    assert "is not JSON" in denial(team.ask, "{limits.cpu: 1}")
    assert "limit.memory: must be a standard resource" in denial(team.ask, {"limit.memory": "1Gi"})
    assert "must be an integer" in denial(Project, lab, {SLOTS: 5}, {SLOTS: 1.5})
    assert "can be a percentage" in denial(Project, lab, {CPU: "50%"})

    lab.controller.kill()
    for amount in (-1, -0.5, "-1", "-100m", "lots"):
        assert "422" in denial(Project, lab, {CPU: amount})
        assert "422" in denial(Project, lab, {CPU: 1}, {CPU: amount})
    team.ask({CPU: -1})
    mistyped = Team(lab, Project(lab, {CPU: 1}, {CPU: "200m"}), asks={"limit.memory": "1Gi"})
    invalid = Project(lab, {CPU: "50%"})
    lab.controller.start(2)
    wait_for(lambda: team.events("QuotaRequestInvalid"))
    wait_for(lambda: cpus(team, mistyped), ["300m", "200m"])
    assert wait_for(lambda: invalid.status("conditions"))[0]["reason"] == "InvalidSpec"


def test_concurrent_namespaces_never_get_more_than_the_budget_across_a_change_of_leader(lab):
    project, leader = Project(lab, {CPU: "1"}, {CPU: "100m"}), lab.controller.leader()

    def create(number):
        if number == 20:
            wait_for(lambda: project.status("namespaces"))
            leader.kill()
        return Team(lab, project, name=f"{project.name}-{number}")

    def grants():
        quotas = lab.api.items("/api/v1/resourcequotas", labelSelector=f"volumelimits.io/project={project.name}")
        found = [quantity(quota["spec"]["hard"][CPU]) for quota in quotas]
        assert sum(found) <= 1
        return len(found), sum(found)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(40)))
    wait_for(grants, (40, 1))


@pytest.mark.parametrize("key", ["pods", "persistentvolumeclaims", SLOTS])
def test_nothing_slips_in_before_a_new_members_quota_bites(lab, key):
    team = Team(lab, Project(lab, {key: 0}))

    def insist(_):
        def attempt():
            found = team.claim_denial() if key == "persistentvolumeclaims" else team.denial(["data"])
            assert found
            return "exceeded quota: project" in found

        wait_for(attempt, interval=0.005)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(insist, range(6)))


def test_neither_a_copied_quota_nor_a_self_imposed_limit_becomes_a_grant(lab):
    project = Project(lab, {CPU: "500m"}, {CPU: "500m"})
    first, modest = project.add(), project.add({SLOTS: 100})
    lab.controller.kill()
    copy = Team(lab, project)
    metadata = {"name": "project", "labels": first.quota()["metadata"]["labels"]}
    lab.api.create(copy.quotas_path, {"metadata": metadata, "spec": first.quota()["spec"]})
    project.edit(hard={SLOTS: 20}, namespaceDefault={SLOTS: 5})
    lab.controller.start(2)
    expected = [{CPU: "500m", SLOTS: "5"}, {CPU: "0", SLOTS: "0"}, {CPU: "0", SLOTS: "5"}]
    wait_for(lambda: [team.grant() for team in (first, modest, copy)], expected)


def test_nothing_slips_in_after_a_namespace_is_replaced_or_moved(lab):
    gold = "gold.volumeattributesclass.storage.k8s.io/persistentvolumeclaims"
    rich, poor = Project(lab, {SLOTS: 0, gold: 50}, {gold: 50}), Project(lab, {gold: 0})
    team = rich.add()
    wait_for(lambda: "exceeded quota" in team.denial(["data"]))
    lab.api.replace(team.path, {"metadata": {"name": team.namespace, "labels": {PROJECT_LABEL: rich.name}}})
    assert all(team.denial(["data"]) for _ in range(30))

    team.join(poor.name)
    wait_for(team.grant, {gold: "0"}, interval=0.001)
    assert all(team.claim_denial(volumeAttributesClassName="gold") for _ in range(30))
    wait_for(team.claim_denial, None)
    labelled = lab.plane.kubectl("label", "namespace", team.namespace, "--overwrite", f"{PROJECT_LABEL}=typo")
    assert "there is no ProjectQuota named typo" in labelled.stderr


def test_what_is_native_works_through_a_granted_quota(lab):
    hard = {CPU: "500m", "requests.storage": "3Gi", "persistentvolumeclaims": 2}
    team = Project(lab, hard, hard).add()
    wait_for(lambda: team.denial([], initContainers=[container("400m", "init")], containers=[container("100m")]), None)
    wait_for(lambda: team.used(CPU, "project"), "400m")
    assert "exceeded quota: project" in team.denial([], containers=[container("200m")])

    assert team.claim_denial("first") is None
    assert "requests.storage=3Gi" in team.claim_denial(resources={"requests": {"storage": "3Gi"}})
    grown = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}  # An unbound claim cannot grow.
    assert "422" in denial(lab.api.patch, in_namespace(team.namespace, "persistentvolumeclaims", "first"), grown)
    assert team.used("requests.storage", "project") == "1Gi"
    assert team.claim_denial() is None
    assert "persistentvolumeclaims=2" in team.claim_denial()


def test_from_agents_through_a_percentage_to_a_refused_pod(lab):
    project = Project(lab, {SLOTS: "25%", CPU: 4}, {SLOTS: 12, CPU: 1}, name="team-a", minimum={SLOTS: 5})
    team = project.add(name="shop")
    assert (project.status("budget", SLOTS), team.grant()[SLOTS]) == ("5", "0")
    for interfaces in (1, 3):
        node = lab.ec2_node(interfaces=interfaces)
        node.add_driver()
        node.start_agent()
    wait_for(lambda: (project.status("budget", SLOTS), team.grant()[SLOTS]), ("12", "12"))  # Of 26 + 24.

    claims, containers = [team.claim() for _ in range(13)], [container("100m")]
    wait_for(lambda: team.denial(claims[:12], containers=containers), None)
    assert f"limited: {SLOTS}=12" in team.denial(claims[12:], containers=containers)
    wait_for(lambda: project.status("used"), {SLOTS: "12", CPU: "100m"})
    assert_golden("quota.txt", lab.cli("quota", "team-a").stdout)
    shown = json.loads(lab.cli("quota", "-o", "json").stdout)
    assert {"namespace": "shop", "name": "project", "key": SLOTS, "hard": "12", "used": "12"} in shown["slotQuotas"]
    table = lab.plane.kubectl("get", "projectquotas", "team-a").stdout
    assert table.split()[:5] == ["NAME", "BUDGET", "GRANTED", "USED", "STATE"]
    assert "limits.cpu: 100m, attachable-volumes-csi-ebs.csi.aws.com: 12" in table


def test_a_changed_grant_keeps_what_others_have_put_in_the_quotas_metadata(lab):
    team = Project(lab, {CPU: "1"}).add({CPU: "100m"})
    namespace = lab.api.get(f"/api/v1/namespaces/{team.namespace}")["metadata"]
    owners = [{"apiVersion": "v1", "kind": "Namespace", "name": namespace["name"], "uid": namespace["uid"]}]
    added = {"ownerReferences": owners, "annotations": {"example.com/note": "kept"}}
    lab.api.patch(in_namespace(team.namespace, "resourcequotas", "project"), {"metadata": added})
    team.ask({CPU: "200m"})
    wait_for(team.grant, {CPU: "200m"})
    assert {field: team.quota()["metadata"][field] for field in added} == added
