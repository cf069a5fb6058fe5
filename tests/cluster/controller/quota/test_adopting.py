"""Trying a quota, being warned before it hurts, and seeing that its controller is down."""

import json

import pytest

from nodeagent.base import names
from nodeagent.base.names import EBS, MODE_ANNOTATION, PROJECT_LABEL
from nodeagent.base.objects import labels_of
from nodeagent.kube.api import STORAGE_CLASSES, Api, in_namespace
from tests.lab.agent import token_for
from tests.lab.chart import NAMESPACE, path_of
from tests.lab.controller import NAME, Controller, Replica
from tests.lab.golden import assert_golden
from tests.lab.lab import denial
from tests.lab.proxy import Proxy
from tests.lab.quota import EXCEEDED, SLOTS, Project, Team, create_all, unbound_claims
from tests.lab.waiting import wait_for
from tests.lab.workloads import pod_object

WARN = {"metadata": {"annotations": {MODE_ANNOTATION: "warn"}}}
CPU = [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "300m"}}}]


def label_of(team):
    return labels_of(team.lab.api.get(team.path)).get(names.SLOT_QUOTA_LABEL)


def using(lab, slots, name=None):
    team = Team(lab, name=name)
    assert team.denial([team.claim() for _ in range(slots)], name="db", containers=CPU) is None
    return team


def pod_warnings(team):
    pod = pod_object(team.namespace, team.lab.unique("pod"), [team.claim()], schedulerName="none")
    return team.kubectl("create", "-f-", input=json.dumps(pod))


def total(lab, name, **labels):
    return sum(replica.metric(name, **labels) or 0 for replica in lab.controller.replicas)


@pytest.mark.slow
def test_a_quota_that_warns_counts_and_admits_even_with_the_controller_down(quota_lab):
    lab, team = quota_lab, Team(quota_lab)
    metadata = {"name": "slots", "namespace": team.namespace} | WARN["metadata"]
    lab.create("v1", "ResourceQuota", metadata, spec={"hard": {SLOTS: 5}})
    project = Project(lab, {SLOTS: 9, "pods": 1}, {SLOTS: 0, "pods": 1})
    lab.api.patch(project.path, WARN)
    member = project.add()
    team.wait_until_enforced("slots")

    assert create_all(team, unbound_claims(team, 30)) == []
    assert f"Warning: admitted only because the mode is warn: {EXCEEDED}: slots" in pod_warnings(team)
    wait_for(team.used, "31")
    assert total(lab, "quota_would_refuse_total", namespace=team.namespace, quota="slots") == 26
    assert "5 (warn)" in lab.cli("quota").stdout

    lab.controller.kill()
    assert team.denial([team.claim()]) is None
    wait_for(lambda: member.denial([member.claim()]), None)
    assert "limited: pods=1" in member.denial([])  # Kubernetes's own keys are enforced as ever.

    lab.controller.start(2)
    assert "will be refused" in team.kubectl("annotate", "quota", "slots", f"{MODE_ANNOTATION}-")
    lab.api.patch(project.path, {"metadata": {"annotations": None}})
    wait_for(lambda: (label_of(team), label_of(member)), ("true", "true"))
    wait_for(lambda: EXCEEDED in (team.denial([team.claim()]) or ""))
    assert "neither warn nor enforce" in team.kubectl("annotate", "quota", "slots", f"{MODE_ANNOTATION}=audit")


def test_joining_below_use_is_previewed_and_warned_of_and_leaves_the_project_over_budget(quota_lab):
    lab = quota_lab
    project = Project(lab, {SLOTS: 20, "requests.cpu": 2}, {SLOTS: 12, "requests.cpu": 1}, name="databases")
    first, second = using(lab, 19, "ledgers"), using(lab, 26)
    assert_golden("quota-preview.txt", lab.cli("quota", "--preview", first.namespace, project.name).stdout)

    for team, used, granted in ((first, 19, 12), (second, 26, 0)):
        preview = json.loads(lab.cli("quota", "--preview", team.namespace, project.name, "-ojson").stdout)["resources"]
        assert [(each["granted"], each["used"]) for each in preview] == [("1", "300m"), (str(granted), str(used))]
        warning = team.kubectl("label", "namespace", team.namespace, f"{PROJECT_LABEL}={project.name}")
        assert (
            f"uses {used} of attachable-volumes-csi-{EBS} and gets {granted}: restarted pods will be refused" in warning
        )
        assert team.wait_until_enforced().grant()[SLOTS] == str(granted)
        wait_for(
            lambda team=team: [
                each for each in project.status("namespaces") if each["name"] == team.namespace and each["used"]
            ]
        )

    wait_for(lambda: project.status("used", SLOTS), "45")
    assert [(each["status"], each["reason"]) for each in project.status("conditions")] == [("False", "OverBudget")]
    wait_for(lambda: total(lab, "project_over_budget", project=project.name), 1)
    lower = json.dumps({"spec": {"namespaceDefault": {SLOTS: 3}}})
    assert "and gets 3" in first.kubectl("patch", "projectquota", project.name, "--type=merge", "-p", lower)
    ask = f'{names.QUOTA_ANNOTATION}={{"requests.cpu": "100m"}}'
    assert "uses 300m of requests.cpu and gets 100m" in first.kubectl("annotate", "namespace", first.namespace, ask)


def test_a_project_that_is_made_over_its_members_warns_of_the_one_that_gets_nothing(quota_lab):
    name, teams = quota_lab.unique("late"), [using(quota_lab, 10) for _ in range(2)]
    for team in teams:
        team.join(name)
        team.wait_until_enforced()
    spec = {"hard": {SLOTS: 20}, "namespaceDefault": {SLOTS: 12}}
    project = {
        "apiVersion": "volumelimits.io/v1alpha1",
        "kind": "ProjectQuota",
        "metadata": {"name": name},
        "spec": spec,
    }
    warnings = wait_for(lambda: teams[0].kubectl("create", "--dry-run=server", "-f-", input=json.dumps(project)))
    assert [f"{team.namespace} uses 10" in warnings for team in teams] == [False, True]


def test_a_slot_quota_below_use_earns_a_warning(quota_lab):
    team = using(quota_lab, 3)
    team.set_quota({SLOTS: 5})
    wait_for(team.used, "3")

    def set_to(hard):
        return team.kubectl("patch", "quota", "slots", "-p", json.dumps({"spec": {"hard": {SLOTS: hard}}}))

    assert ["restarted pods will be refused" in set_to(hard) for hard in (3, 1, 2)] == [False, True, False]
    assert "uses 3" in team.kubectl("create", "quota", "new", f"--hard={SLOTS}=2")


def test_a_key_without_its_middle_gets_the_right_one_suggested(quota_lab):
    team = Team(quota_lab)
    assert f"write {SLOTS}" in team.kubectl("create", "quota", "slip", f"--hard=volumelimits.io/{EBS}=1")
    (problem,) = json.loads(quota_lab.cli("quota", "--in", team.namespace, "-ojson").stdout)["problems"]
    assert f"write {SLOTS}. " in problem["message"]
    assert problem in json.loads(quota_lab.cli("quota", "-ojson").stdout)["problems"]


def test_a_tenant_sees_its_own_figures(quota_lab):
    lab, team, rbac = quota_lab, Team(quota_lab, name="search"), "rbac.authorization.k8s.io"
    team.set_quota({SLOTS: 5})
    for pod, drivers in {"index-0": [EBS, EBS], "index-1": [EBS], "web": ["efs.csi.aws.com"]}.items():
        claims = [team.claim(driver) for driver in drivers]
        for claim, driver in zip(claims, drivers, strict=True):
            patch = {"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": driver}}}
            lab.api.patch(in_namespace(team.namespace, "persistentvolumeclaims", claim), patch)
        assert team.denial(claims, name=pod) is None
    wait_for(team.used, "3")
    metadata, account = {"name": "tenant", "namespace": team.namespace}, {"name": "tenant", "namespace": NAMESPACE}
    rules = [{"apiGroups": [""], "resources": ["pods", "persistentvolumeclaims", "resourcequotas"], "verbs": ["list"]}]
    lab.create("v1", "ServiceAccount", account)
    lab.create(f"{rbac}/v1", "Role", metadata, rules=rules)
    role, subjects = {"apiGroup": rbac, "kind": "Role", "name": "tenant"}, [account | {"kind": "ServiceAccount"}]
    lab.create(f"{rbac}/v1", "RoleBinding", metadata, roleRef=role, subjects=subjects)
    config = lab.kubeconfig_of("tenant")

    shown = wait_for(lambda: lab.cli("quota", "--in", team.namespace, kubeconfig=config, check=False).stdout)
    assert_golden("quota-in.txt", shown)
    config.write_text(config.read_text().replace('"user": "lab"', f'"user": "lab", "namespace": "{team.namespace}"'))
    assert lab.cli("quota", kubeconfig=config).stdout == shown


@pytest.mark.parametrize("fault", ["scaled to 0", pytest.param("killed", marks=pytest.mark.slow), "rolled back"])
def test_status_and_quota_say_that_the_controller_is_down(quota_lab, fault):
    lab, team = quota_lab, Team(quota_lab)
    team.set_quota({SLOTS: 5})

    def seen():
        problems = json.loads(lab.cli("status", "-ojson").stdout)["problems"]
        is_named = ("ControllerDown", f"resourcequota/{team.namespace}/slots") in [
            (each["kind"], each["subject"]) for each in problems
        ]
        shown = lab.cli("quota").stdout
        return is_named, "ControllerDown" in shown, "not enforced" in shown

    wait_for(seen, (False, False, False))
    if fault == "rolled back":
        (webhooks,) = (item for item in lab.controller.items if item["kind"] == "ValidatingWebhookConfiguration")
        lab.delete(webhooks)
        lab.cleanup.callback(lab.api.create, path_of(webhooks), webhooks)
    for replica in lab.controller.replicas if fault != "rolled back" else ():
        replica.kill() if fault == "killed" else replica.stop()
    wait_for(seen, (True, True, True))


def test_a_replica_whose_watches_fail_is_unready_and_admits_nothing(own_lab):
    lab = own_lab
    controller = Controller(lab, {"quota": {"enabled": True}})
    with Proxy([lab.plane.port]) as proxy:
        config = lab.plane.write_kubeconfig(lab.folder / "proxied", token_for(lab.api, NAME), proxy.port)
        replica = Replica(lab.folder, [f"--kubeconfig={config}", "--quota", "--lease-duration=3"])
        lab.cleanup.callback(replica.kill)
        controller.balancer.ports = [replica.port]
        wait_for(replica.is_ready)
        team = Team(lab)
        team.create_quota({SLOTS: 5})
        wait_for(team.used, "0")

        role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}"
        rules = lab.api.get(role)["rules"]
        lab.api.patch(role, {"rules": [rule for rule in rules if "storageclasses" not in rule["resources"]]})
        wait_for(lambda: denial(Api(str(config)).get, STORAGE_CLASSES))
        proxy.hang_up()
        wait_for(replica.is_ready, False)
        assert (replica.status_of("/healthz"), "failed calling webhook" in team.denial(["data"])) == (200, True)
        wait_for(lambda: "ControllerDown" in lab.cli("quota").stdout)

        lab.api.patch(role, {"rules": rules})
        wait_for(lambda: (replica.is_ready(), replica.metric("controller_leader")), (True, 1))
        assert team.denial(["data"]) is None
