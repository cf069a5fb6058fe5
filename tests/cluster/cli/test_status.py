"""`status` and `validate --against-cluster`."""

import json
import os
import pty
import random
import subprocess
from pathlib import Path

import pytest

from nodeagent.base.names import EBS, MODE_ANNOTATION
from nodeagent.base.objects import key_of
from nodeagent.cli.output import PROGRESS_EVERY
from nodeagent.quota.slots import SLOT_PREFIX
from tests.lab import binaries
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import MUTABLE, OLD
from tests.lab.golden import assert_golden
from tests.lab.manual import DOCS, Reader
from tests.lab.misfits import make_odd
from tests.lab.pod_specs import container
from tests.lab.process import VOLUME_LIMITS, run
from tests.lab.waiting import wait_for
from tests.lab.workloads import CLAIM_SPEC, claim_object
from tests.unit.helpers import cli
from tools.bench import create_all


def status(lab, *flags, **options):
    return json.loads(lab.cli("status", "-o", "json", *flags, **options).stdout)


def problems(lab, *flags, **options):
    return {(found["kind"], found["subject"]): found["message"] for found in status(lab, *flags, **options)["problems"]}


def published_node(lab, *arguments, pods=0, answer=26, **options):
    node = lab.ec2_node(*arguments, **options)
    node.add_driver(answer=answer)
    node.run_once()
    if pods:
        claims = [lab.workloads.claim() for _ in range(pods)]
        lab.workloads.pod(claims, nodeName=node.name, containers=[container(cpu=str(2 * pods))])
    return node


def test_the_fleet_is_shown_with_problems_first(lab):
    lab.csi_driver(EBS, nodeAllocatableUpdatePeriodSeconds=10)
    published_node(lab, "m5.large", pods=24, name="ip-10-0-1-17", labels={"pool": "db"})
    published_node(lab, "m7i.large", pods=9, answer=31, name="ip-10-0-2-40")
    published_node(lab, "r5.4xlarge", pods=5, interfaces=4, name="ip-10-0-3-8")
    assert_golden("status.txt", lab.cli("status").stdout)
    assert_golden("status-wide.txt", lab.cli("status", "-o", "wide", "-l", "pool=db", "--check").stdout)
    assert lab.cli("status", "--check", check=False).returncode == 1

    lab.create("storage.k8s.io/v1", "StorageClass", {"name": lab.unique("class")}, provisioner="other.example")
    assert status(lab, "--driver", "other.example", "--check") == {
        "cluster": "lab",
        "problems": [],
        "warnings": [],
        "ignored": [],
        "limits": [],
        "totals": [],
    }
    for typed in ("ebs", "ebs.csi.aws.con"):
        refused = lab.cli("status", f"--driver={typed}", "--check", check=False)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert f"no node has the driver {typed!r}. Did you mean {EBS}?" in refused.stderr


def test_each_thing_that_needs_a_person_is_named(lab):
    bare, orphan, unknown = lab.node(), published_node(lab), published_node(lab, "z9.large")
    lab.api.delete(f"{orphan.agent_pod_path}?gracePeriodSeconds=0&")
    orphan.set_entry(EBS, 30)
    overfull = published_node(lab, interfaces=25, pods=3)
    volume = f"{lab.workloads.namespace}-pv0"
    lab.workloads.attachment(overfull, volume, volume=volume, error="AttachmentLimitExceeded")
    lab.set_rules({"driver": EBS, "nodes": [orphan.name], "reserve": 1}, {"driver": EBS, "nodes": ["x*"], "limit": 1})
    lab.set_rules({"driver": EBS, "limit": 1}, name="forgotten", labelled=False)
    lab.set_overrides({"a": "rules: [{driver: a.example, limt: 1}]"}, name="broken")
    lab.set_overrides({"a": "port: 80"}, name="unrelated", labelled=False)

    found = problems(lab)
    stuck = f"pod/{lab.workloads.namespace}/{lab.workloads.pods()[0]['metadata']['name']}"
    assert found.keys() == {
        ("NoAgent", f"node/{bare.name}"),
        ("NoReport", f"node/{bare.name}"),
        ("NoAgent", f"node/{orphan.name}"),
        ("NotEnforced", f"node/{orphan.name}"),
        ("UnknownType", f"node/{unknown.name}"),
        ("PodStuck", stuck),
        ("RuleMatchesNoNode", "configmap/overrides"),
        ("RulesUnlabelled", "configmap/forgotten"),
        ("RulesBroken", "configmap/broken"),
    }
    load = f"0 volumes of {EBS} attached and 1 refused and 2 waiting, with a limit of 2"
    assert f"{overfull.name} is full. It has {load}" in found["PodStuck", stuck]
    assert "matches no node. It is rule 2 in rules.yaml" in found["RuleMatchesNoNode", "configmap/overrides"]

    lab.set_rules({"driver": EBS, "instanceTypes": "z9.*", "limit": 5}, {"driver": "ebs.csi.aws.con", "limit": 5})
    unknown.run_once()
    kinds = {kind for kind, _ in problems(lab)}
    assert ("UnknownType" in kinds, "RuleDriverMisspelt" in kinds) == (False, True)
    assert "no node has the labels a=b" in lab.cli("status", "-l", "a=b", check=False).stderr
    assert "will undo the pruning" in lab.cli("prune", "--stop-daemonset=typo").stderr


def test_a_volume_that_is_still_detaching_takes_its_slot(lab):
    """kubernetes 126502"""
    node = published_node(lab, pods=25)
    lab.workloads.attachment(node, "leaving", volume=lab.workloads.volume(handle="leaving"))
    (row,) = status(lab)["limits"]
    assert (row["limit"], row["used"], row["free"]) == (26, 26, 0)
    lab.workloads.wait_until_refused(node, 1)


def test_a_pod_that_fits_nowhere(lab):
    """karpenter 1857"""
    workloads = lab.workloads
    published_node(lab, pods=24)
    shared = [workloads.claim() for _ in range(25)]
    workloads.pod(shared, nodeName=published_node(lab).name)
    for claims in ([workloads.claim() for _ in range(28)], [workloads.claim() for _ in range(3)], shared[:5]):
        workloads.pod(claims, schedulerName="none")
    assert sorted(problems(lab).values()) == [
        f"The pod fits on no node: it needs 28 volumes of {EBS}, and no node holds more than 26. "
        "Add a node that holds that many volumes, or give the pod fewer",
        f"The pod fits on no node: it needs 3 volumes of {EBS}, and no node has more than 2 free. "
        "Add a node, or move other pods away",
    ]


def test_a_hint_names_its_node_and_disk_and_only_if_that_is_enough(lab):
    workloads, node = lab.workloads, published_node(lab, disks=2, pods=24)
    two, three = (workloads.pod([workloads.claim() for _ in range(count)], schedulerName="none") for count in (2, 3))
    messages = {each["subject"].rpartition("/")[2]: each["message"] for each in status(lab)["problems"]}
    hint = f"Node {node.name} would have room without 1 disk that Kubernetes did not attach (vol-0f{1:015x})"
    assert hint in messages[two["metadata"]["name"]]
    assert "would have room" not in messages[three["metadata"]["name"]]


def random_volume(lab, rng, storage_class, claims):
    workloads, kind = lab.workloads, rng.randrange(8)
    if kind == 0 and claims:
        return rng.choice(claims)
    if kind == 1:
        unbound = claim_object(workloads.namespace, lab.unique("unbound"), storageClassName=storage_class)
        claims.append(lab.apply(unbound)["metadata"]["name"])
    elif kind == 2:
        return {"ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC | {"storageClassName": storage_class}}}}
    elif kind == 3:
        return rng.choice([{"csi": {"driver": EBS}}, {"emptyDir": {}}, workloads.claim("other.example")])
    else:
        claims.append(workloads.claim(handle=rng.choice(["one-disk-twice", None, None])))
    return claims[-1]


def fill_at_random(lab, rng, nodes):
    workloads, claims = lab.workloads, []
    storage_class = lab.unique("class")
    lab.create("storage.k8s.io/v1", "StorageClass", {"name": storage_class}, provisioner=EBS)
    for node in rng.choices(nodes, k=12):
        volumes = [random_volume(lab, rng, storage_class, claims) for _ in range(rng.randint(1, 3))]
        pod = workloads.pod(volumes, nodeName=node.name)
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        for volume in pod["spec"]["volumes"]:
            if "ephemeral" in volume and rng.random() < 0.8:
                claim = claim_object(workloads.namespace, f"{name}-{volume['name']}", storageClassName=storage_class)
                claim["metadata"]["ownerReferences"] = [
                    {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
                ]
                lab.apply(claim)
        if rng.random() < 0.15:
            lab.api.patch(f"{workloads.pods_path}/{name}/status", {"status": {"phase": "Succeeded"}})
    for node in nodes:
        for handle in rng.sample(["one-disk-twice", "left-1", "left-2"], rng.randint(0, 3)):
            workloads.attachment(node, handle, volume=workloads.volume(handle=handle))


@pytest.mark.parametrize(
    ("any_lab", "seed"),
    [(MUTABLE, 1), (MUTABLE, 2), (OLD, 3), *(pytest.param(MUTABLE, n, marks=pytest.mark.slow) for n in range(4, 14))],
    indirect=["any_lab"],
)
def test_free_slots_are_what_the_scheduler_admits(any_lab, seed):
    lab = any_lab
    nodes = {node.name: node for node in (published_node(lab, disks=10, answer=17) for _ in range(3))}
    fill_at_random(lab, random.Random(seed), list(nodes.values()))
    rows = status(lab)["limits"]
    assert len(rows) == 3
    assert sum(row["used"] for row in rows) > 5
    claims = [lab.workloads.claim() for _ in range(18)]
    for row in rows:

        def admitted(node=nodes[row["node"]], free=row["free"]):
            return [lab.workloads.is_admitted(node, claims[:count]) for count in (free + 1, free)]

        wait_for(admitted, [False, True], timeout=20)


def test_the_viewer_role_is_enough_and_less_than_that_is_said(lab):
    node = published_node(lab, pods=2)
    node.list_volumes(EBS, attached=["one"])
    name = lab.unique("viewer")
    lab.create("v1", "ServiceAccount", {"name": name, "namespace": NAMESPACE})
    kubeconfig = lab.kubeconfig_of(name)

    def bind(kind, role, **metadata):
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}]
        role_ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role}
        metadata["name"] = lab.unique(name)
        lab.create("rbac.authorization.k8s.io/v1", f"{kind}Binding", metadata, roleRef=role_ref, subjects=subjects)

    bind("ClusterRole", "volume-limits-agent")  # It may list nodes, and no pods.
    wait_for(lambda: lab.cli("status", kubeconfig=kubeconfig, check=False).returncode, 0)
    assert [kind for kind, _ in problems(lab, kubeconfig=kubeconfig)] == ["NotChecked"] * 4
    assert status(lab, kubeconfig=kubeconfig)["limits"][0]["used"] == 1

    bind("ClusterRole", "volume-limits-viewer")
    bind("Role", "volume-limits-viewer", namespace=NAMESPACE)
    wait_for(lambda: problems(lab, kubeconfig=kubeconfig), {})
    assert "limit 26, used 2" in lab.cli("explain", node.name, kubeconfig=kubeconfig).stdout


def test_colour_only_on_a_terminal_and_the_plugin_name_works(lab):
    published_node(lab)
    env = {"PATH": str(Path(VOLUME_LIMITS).parent), "KUBECONFIG": str(lab.plane.kubeconfig)}
    piped = run(binaries.program("kubectl"), "volume-limits", "status", env=env).stdout
    assert "26" in piped
    assert "\x1b" not in piped
    reader, terminal = pty.openpty()
    subprocess.run([VOLUME_LIMITS, "status", f"--kubeconfig={lab.plane.kubeconfig}"], stdout=terminal, check=True)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        assert b"\x1b[32m[....." in screen.read(4096)


@pytest.mark.slow
def test_a_long_listing_shows_progress_only_on_a_terminal(own_lab):
    create_all(own_lab.api, (claim_object("default", f"claim-{number}") for number in range(PROGRESS_EVERY + 1)))
    assert own_lab.cli("audit").stderr == ""
    reader, terminal = pty.openpty()
    subprocess.run([VOLUME_LIMITS, "audit", f"--kubeconfig={own_lab.plane.kubeconfig}"], stderr=terminal, check=True)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        assert b"Reading the cluster: 500 objects" in screen.read(4096)


def test_the_first_rule_in_the_docs_lowers_one_pool(lab):
    published_node(lab, pods=18, name="ip-10-0-1-17", labels={"pool": "db"})
    published_node(lab, name="ip-10-0-2-40")
    assert_golden("validate.txt", Reader(DOCS / "tasks/set-a-limit.md", lab).run_through("validate"))


def test_validate_shows_which_limits_would_change_and_they_do(lab):
    lab.set_rules({"driver": EBS, "reserve": 1})
    db, web = published_node(lab, labels={"pool": "db"}), published_node(lab)
    rules = f"rules:\n- {{driver: {EBS}, nodeSelector: {{pool: db}}, limit: 30}}\n"

    def changes(file_name):
        (lab.folder / file_name).write_text(rules)
        done = lab.cli("validate", lab.folder / file_name, "--against-cluster", "-o", "json")
        return {found["node"]: (found["before"], found["after"]) for found in json.loads(done.stdout)["changes"]}

    assert changes("more.yaml") == {db.name: (25, 30)}
    assert changes("rules.yaml") == {db.name: (25, 30), web.name: (25, 26)}
    live = json.dumps(lab.set_overrides({"renamed.yaml": rules}))
    shown = lab.cli("validate", "-", "--against-cluster", input=live).stdout
    assert "above the discovered 26" in " ".join(shown.split())
    assert "The limits of 2 nodes would change" in shown
    for node in (db, web):
        node.run_once()
    assert (db.limit(), web.limit()) == (30, 26)


def test_with_no_controller_a_quota_that_only_warns_is_a_warning_in_every_report(lab):
    def severities():
        commands = (["status"], ["audit"], ["quota"], ["quota", "--in", lab.workloads.namespace])
        reports = (json.loads(lab.cli(*command, "-ojson").stdout) for command in commands)
        return [[part for part in ("problems", "warnings") if "ControllerDown" in str(each[part])] for each in reports]

    metadata, spec = {"namespace": lab.workloads.namespace}, {"hard": {f"{SLOT_PREFIX}csi-{EBS}": 5}}
    lab.create("v1", "ResourceQuota", metadata | {"name": "soft", "annotations": {MODE_ANNOTATION: "warn"}}, spec=spec)
    assert severities() == [["warnings"]] * 4
    assert "ControllerDown (warning)" in lab.cli("quota").stdout
    lab.create("v1", "ResourceQuota", metadata | {"name": "hard"}, spec=spec)
    assert [each[0] for each in severities()] == ["problems"] * 4


def test_the_total_says_why_free_slots_are_not_usable_and_tolerate_counts_them(lab):
    published_node(lab, taints=[{"key": "dedicated", "value": "db", "effect": "NoSchedule"}])
    published_node(lab).set_entry(EBS, 20)
    shown = " ".join(lab.cli("status").stdout.split())
    assert "52 free, 20 usable Not usable: 6 on nodes whose CSINode count is below the limit." in shown
    assert "Not usable: 26 on nodes that are tainted with dedicated. `--tolerate KEY`" in shown

    (total,) = status(lab, "--tolerate=dedicated=db:NoSchedule")["totals"]
    assert (total["usable"], total["outOfReach"]) == (46, {"lower count": 6})
    room = lab.cli("fit", "--volumes=1", f"--driver={EBS}", "--tolerate=dedicated:NoSchedule", "-ojson").stdout
    assert json.loads(room)["room"] == 46


def test_fit_notes_that_a_namespace_does_not_narrow_it(lab):
    published_node(lab)
    fit = ("fit", "--volumes=1", f"--driver={EBS}", "-ojson")
    for namespace in (lab.workloads.namespace, "nosuch"):
        done = lab.cli(*fit, "-n", namespace)
        assert (json.loads(done.stdout)["room"], "is of the whole cluster" in done.stderr) == (26, True)
    assert lab.cli(*fit).stderr == lab.cli(*fit, "-n", NAMESPACE, env={"POD_NAMESPACE": "other"}).stderr == ""


def test_a_field_of_an_unexpected_type_ends_no_report(lab, monkeypatch):
    node = published_node(lab, pods=3)
    pod, kubeconfig = key_of(lab.workloads.pods()[0]), f"--kubeconfig={lab.plane.kubeconfig}"
    make_odd(monkeypatch, b'"name":"v0"', b'"name":["v0"]')
    monkeypatch.setattr("gc.disable", lambda: None)
    report = json.loads(cli("status", "-ojson", kubeconfig).stdout)
    assert [row["used"] for row in report["limits"]] == [3]
    assert [(each["kind"], each["subject"]) for each in report["problems"]] == [("NotChecked", f"pod/{pod}")]
    assert ".spec.volumes[0].name" in report["problems"][0]["message"]

    room = cli("fit", "--volumes=1", f"--driver={EBS}", "-ojson", kubeconfig)
    assert (json.loads(room.stdout)["room"], f"pod/{pod}" in room.stderr) == (23, True)
    assert cli("audit", kubeconfig).exit_code == cli("explain", node.name, kubeconfig).exit_code == 0


def test_a_drain_is_not_called_safe_where_a_misfit_may_hide_volumes(lab, monkeypatch):
    drained = published_node(lab, pods=1)
    published_node(lab)
    monkeypatch.setattr("gc.disable", lambda: None)
    command = ("fit", "--drain", drained.name, f"--kubeconfig={lab.plane.kubeconfig}")
    assert cli(*command).exit_code == 0
    make_odd(monkeypatch, b'"persistentVolumeClaim":{', b'"persistentVolumeClaim":7,"other":{')
    assert cli(*command).exit_code == 1


@pytest.mark.parametrize("field", ["spec", "status", "annotations", "hard", "used"])
def test_a_misfit_ends_no_quota_report_or_explanation(lab, monkeypatch, field):
    node, namespace = published_node(lab, pods=1), lab.workloads.namespace
    spec = {"hard": {f"{SLOT_PREFIX}aws-ebs": "3"}}
    lab.create("v1", "ResourceQuota", {"name": "slots", "namespace": namespace}, spec=spec)
    pod = key_of(lab.workloads.pods()[0])
    make_odd(monkeypatch, f'"{field}":{{'.encode(), f'"{field}":7.5,"other":{{'.encode())
    monkeypatch.setattr("gc.disable", lambda: None)
    for command in (["quota"], ["quota", "--in", namespace], ["explain", node.name], ["explain", f"pod/{pod}"]):
        done = cli(*command, f"--kubeconfig={lab.plane.kubeconfig}")
        assert done.exception is None, (command, done.exc_info)
