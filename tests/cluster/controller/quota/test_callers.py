"""Only the API server can call quota's webhooks, through installs, upgrades and rollbacks."""

import pytest

from nodeagent.kube.api import STRATEGIC, VALIDATING_WEBHOOKS, Api
from tests.lab import chart, released
from tests.lab.controller import NAME, Controller, Replica, render_controller, write_certificate
from tests.lab.lab import denial
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.quota import (
    BARE_PATHS,
    CONFIGURATION,
    SLOTS,
    Team,
    add_pod_of_a_released_replica,
    secret_paths,
    webhook_paths,
)
from tests.lab.waiting import repeating, wait_for
from tests.lab.workloads import pod_object

VALUES = {"quota": {"enabled": True}}


def post_review(replica, path, team, dry_run=False):
    """Posts a made-up review of a pod with a volume, and returns the HTTP status."""
    pod = pod_object(team.namespace, "made-up", ["made-up"])
    pod["metadata"]["uid"] = "made-up"
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": team.namespace}
    return replica.request("POST", path, json={"request": request | {"object": pod, "dryRun": dry_run}}).status


def test_a_made_up_review_reserves_nothing_and_moves_no_metric(quota_lab):
    team, replicas = Team(quota_lab), quota_lab.controller.replicas
    team.set_quota({SLOTS: 1})
    for replica in replicas:  # An earlier test may have left the bare paths a moment ago.
        wait_for(lambda replica=replica: post_review(replica, "/slots", team, dry_run=True), 403)

    def counters():
        lines = (line for replica in replicas for line in replica.get("/metrics").data.decode().splitlines())
        return [line for line in lines if line.startswith(("volume_limits_admission", "volume_limits_quota_would"))]

    before = counters()
    paths = ["/slots", f"/slots/{'0' * 32}", "/slots/%C3%A9", "/check", "/", "/slots/"]
    for replica in replicas:
        assert [post_review(replica, path, team) for path in paths] == [403, 403, 403, 403, 404, 404]
    assert counters() == before
    assert team.denial([team.claim()]) is None


def test_a_secret_that_a_failed_call_has_shown_is_replaced_and_never_logged(quota_lab):
    team, controller = Team(quota_lab), quota_lab.controller
    team.set_quota({SLOTS: 1})
    shown, leader, ports = secret_paths(quota_lab)[0], controller.leader(), controller.balancer.ports
    controller.balancer.ports = []
    controller.balancer.hang_up()
    assert shown in team.denial(["data"])
    team.create_quota({SLOTS: 1}, name="second")
    wait_for(lambda: any("/slots/SECRET" in replica.log for replica in controller.replicas))
    controller.balancer.ports = ports
    of_no_kind = {"request": {"uid": "1", "operation": "CREATE", "kind": {}}}  # Its failure is logged.
    assert leader.request("POST", shown, json=of_no_kind).status == 500
    told = [text for each in controller.replicas for text in (each.log, each.get("/metrics").data.decode())]
    assert shown.rpartition("/")[2] not in "".join([*told, quota_lab.cli("dump").stdout])

    controller.kill()
    controller.start(2)
    wait_for(lambda: secret_paths(quota_lab)[0] != shown)
    for replica in controller.replicas:
        wait_for(lambda replica=replica: post_review(replica, shown, team, dry_run=True), 403, interval=0.5)
    assert team.denial(["data"]) is None


def test_the_controller_may_change_nothing_but_the_paths(quota_lab):
    api = Api(str(quota_lab.kubeconfig_of(NAME)))

    def refusal(patch):
        return denial(api.patch, CONFIGURATION, patch, STRATEGIC, dry_run=True)

    def of_webhook(**fields):
        return {"webhooks": [{"name": "slots.volumelimits.io", **fields}]}

    assert refusal(of_webhook(clientConfig={"service": {"path": "/other"}})) is None
    first = quota_lab.api.get(CONFIGURATION)["webhooks"][0]
    for patch in [
        of_webhook(rules=[first["rules"][0] | {"resources": ["secrets"]}]),
        of_webhook(matchConditions=None),
        of_webhook(failurePolicy="Ignore"),
        of_webhook(clientConfig={"service": {"namespace": "default"}}),
        of_webhook(clientConfig={"service": None, "url": "https://127.0.0.1/"}),
        of_webhook(clientConfig={"caBundle": None}),
        of_webhook(**{"$patch": "delete"}),
        {"webhooks": [first | {"name": "more.volumelimits.io"}]},
        {"webhooks": None},
        {"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}},
    ]:
        assert "the controller may" in refusal(patch), patch
    assert "403" in denial(api.get, VALIDATING_WEBHOOKS)


def test_a_viewer_cannot_read_the_secret_and_still_learns_that_the_webhook_is_missing(quota_lab):
    lab, account = quota_lab, {"name": quota_lab.unique("viewer"), "namespace": chart.NAMESPACE}
    Team(lab).set_quota({SLOTS: 1})
    lab.create("v1", "ServiceAccount", account)
    for kind, metadata in (("ClusterRole", {"name": account["name"]}), ("Role", account)):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "volume-limits-viewer"}
        subjects = [account | {"kind": "ServiceAccount"}]
        lab.create("rbac.authorization.k8s.io/v1", f"{kind}Binding", metadata, roleRef=role, subjects=subjects)
    viewer = lab.kubeconfig_of(account["name"])

    def is_told():
        dump = lab.cli("dump", kubeconfig=viewer)
        saved = run(VOLUME_LIMITS, "status", "-ojson", "--from=-", input=dump.stdout)
        return ["is not installed" in each.stdout for each in (lab.cli("quota", "-ojson", kubeconfig=viewer), saved)]

    wait_for(is_told, [False, False])
    assert all("403" in denial(Api(str(viewer)).get, path) for path in (CONFIGURATION, VALIDATING_WEBHOOKS))
    (webhooks,) = (item for item in lab.controller.items if item["kind"] == "ValidatingWebhookConfiguration")
    lab.delete(webhooks)
    lab.cleanup.callback(lab.api.create, VALIDATING_WEBHOOKS, webhooks)
    wait_for(is_told, [True, True])


@pytest.mark.slow
def test_helm_keeps_the_secret_and_never_conflicts_with_it(own_lab):
    lab, config = own_lab, f"--kubeconfig={own_lab.plane.kubeconfig}"
    chart.install(lab.plane, VALUES)
    assert webhook_paths(lab) == [None] * 3
    old = add_pod_of_a_released_replica(lab)
    replica = start_installed_replica(lab)
    wait_for(lambda: webhook_paths(lab), BARE_PATHS)
    chart.install(lab.plane, VALUES)  # The third revision, whose manifest has the bare paths.
    assert webhook_paths(lab) == BARE_PATHS

    lab.delete(old)
    paths = secret_paths(lab)
    chart.install(lab.plane, VALUES)
    assert webhook_paths(lab) == paths
    assert paths[0] not in chart.helm("get", "all", chart.RELEASE, config).stdout
    replica.stop()
    chart.helm("rollback", chart.RELEASE, "3", config)
    assert webhook_paths(lab) == BARE_PATHS


def start_installed_replica(lab):
    """A replica with the permissions of the chart that helm has installed."""
    write_certificate(render_controller(), lab.folder)
    replica = Replica(lab.folder, [f"--kubeconfig={lab.kubeconfig_of(NAME)}", "--quota", "--lease-duration=3"])
    lab.cleanup.callback(replica.kill)
    wait_for(lambda: "is now the leader" in replica.log)
    return replica


@pytest.mark.slow
def test_no_pod_is_refused_while_replicas_of_the_latest_release_are_replaced(own_lab):
    lab = own_lab
    lab.plane.start_controller_manager("resourcequota")
    controller, pod = Controller(lab, VALUES, ["--quota", "--lease-duration=3"]), add_pod_of_a_released_replica(lab)
    new = controller.start().leader()
    _, old = controller.start(2, program=released.LATEST.program()).replicas
    controller.balancer.ports = [old.port]
    controller.balancer.hang_up()
    team, denials = Team(lab), []
    team.set_quota({SLOTS: 1})

    def let_pods_come():
        wanted = len(denials) + 20
        wait_for(lambda: len(denials) >= wanted)

    with repeating(lambda: denials.append(team.denial(["data"])), interval=0.02):
        let_pods_come()
        controller.balancer.ports = [new.port]  # The Service drops the old pod, whose connections stay open.
        lab.delete(pod)
        secret_paths(lab)
        let_pods_come()
    assert set(denials) == {None}
    wait_for(lambda: post_review(new, "/slots", team, dry_run=True), 403, interval=0.5)
