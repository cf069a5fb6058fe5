"""`dump` and --from, beside the live reports, with files that the real kubectl wrote."""

import json
import re

import pytest

from nodeagent.base.names import EBS, INSTANCE_TYPE_LABEL, SWAP_TAINT
from nodeagent.base.objects import key_of
from nodeagent.fleet.model.selectors import parse_selector
from nodeagent.kube.api import NODES, ApiError
from nodeagent.quota.slots import SLOT_PREFIX
from tests.lab.chart import NAMESPACE
from tests.lab.draining import LiveFleet, judged
from tests.lab.lab import Lab
from tests.lab.pod_specs import container
from tests.lab.saving import KUBECTL_KINDS, dump, kubectl_get, live, must_gather, not_checked, report_from, saved

SECRET = "hunter2"


def questions_about(fleet):
    pod = next(pod for pod in fleet.pods if pod["spec"]["volumes"])
    claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    return [
        ["status"],
        ["status", "--by=pool", "-l", "pool in (db, web)"],
        ["status", "--by=namespace"],
        ["audit"],
        ["fit", "--drain", *fleet.drained],
        ["fit", "--drain", *fleet.drained, f"--add-like={fleet.drained[0]}"],
        ["fit", "--each=node"],
        ["fit", "--each=zone"],
        ["fit", "--volumes=2", f"--driver={EBS}", "--by=zone"],
        ["explain", f"pod/{key_of(pod)}"],
        ["explain", f"pvc/{pod['metadata']['namespace']}/{claim}"],
        ["explain", f"pv/{claim}"],
    ]


@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(150), marks=[pytest.mark.slow, pytest.mark.timeout(1200)])], ids=str
)
def test_each_report_from_a_dump_equals_the_live_one(lab, seeds):
    for seed in seeds:
        with Lab(lab.plane) as own:
            fleet = LiveFleet(own, seed)
            if seed % 2:  # Then some pods wait for a node.
                fleet.cordon()
                fleet.move_all()
            path = dump(own, "-o", "yaml" if seed % 3 == 0 else "json")
            for question in questions_about(fleet):
                status, text = live(own, *question, "-o", "json")
                assert text.startswith("{"), (seed, question)
                assert saved(path, *question, "-o", "json") == (status, text), (seed, question)


@pytest.fixture
def troubled(lab):
    """A cluster with an agent, a pin that nothing holds, a rule, a quota, an autoscaler and a stuck pod."""
    lab.csi_driver(EBS, nodeAllocatableUpdatePeriodSeconds=10)
    lab.set_rules({"driver": EBS, "reserve": 20}, {"driver": EBS, "nodes": ["gone"], "limit": 1})
    lab.set_rules({"driver": EBS, "nodes": [SECRET], "limit": 1}, name="forgotten", labelled=False)
    lab.set_overrides({"password": SECRET}, name="unrelated", labelled=False)
    node = lab.ec2_node(labels={INSTANCE_TYPE_LABEL: "m5.large"}, annotations={"owner": SECRET})
    node.add_driver()
    with Lab(lab.plane) as holding:
        holding.add_policy_holder()
        node.run_once()

    workloads = lab.workloads
    private = container() | {"image": SECRET, "args": [SECRET], "env": [{"name": "KEY", "value": SECRET}]}
    stuck = workloads.pod([workloads.claim()], nodeName=node.name, containers=[private])
    volume = f"{workloads.namespace}-pv0"
    workloads.attachment(node, volume, volume=volume, error="AttachmentLimitExceeded")
    secret_source = {"csi": {"driver": EBS, "volumeHandle": "left", "volumeAttributes": {"key": SECRET}}}
    workloads.attachment(node, "left", volume=workloads.volume(source=secret_source), attached=True)
    too_large = judged(lab, workloads.pod([workloads.claim() for _ in range(7)]))
    about = {"kind": "Pod", **{field: stuck["metadata"][field] for field in ("name", "namespace", "uid")}}
    pulling = {"involvedObject": about, "type": "Normal", "reason": "Pulling", "message": f"Pulling image {SECRET}"}
    lab.create("v1", "Event", {"name": "pulling", "namespace": workloads.namespace}, **pulling)
    crashing = workloads.pod([], nodeName=node.name)["metadata"]["name"]
    waiting = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull", "message": SECRET}}}
    status = {"phase": "Running", "containerStatuses": [waiting]}
    lab.api.patch(f"{workloads.pods_path}/{crashing}/status", {"status": status})
    in_team = {"name": "slots", "namespace": workloads.namespace}
    lab.create("v1", "ResourceQuota", in_team, spec={"hard": {SLOT_PREFIX + EBS: "50"}})
    flags = ["--status-taint", SWAP_TAINT, "--enable-csi-node-aware-scheduling", f"--token={SECRET}"]
    autoscaler = private | {"image": f"{SECRET}/cluster-autoscaler:v1.35.0", "command": flags}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [autoscaler]}}
    lab.create("apps/v1", "Deployment", in_team, spec={"selector": {"matchLabels": {"app": "a"}}, "template": template})
    return [
        ["status"],
        ["audit"],
        ["explain", node.name],
        *(["explain", f"pod/{key_of(pod)}"] for pod in (stuck, too_large)),
        ["fit", "--drain", node.name],
    ]


def test_a_dump_has_all_that_the_reports_read_and_nothing_private(lab, troubled):
    path = dump(lab)
    assert SECRET not in path.read_text()
    assert json.loads(path.read_text())["kind"] == "List"
    kinds = {each["kind"] for each in report_from(path, "status")["problems"]}
    assert kinds >= {"PodStuck", "HolderMissing", "ControllerDown", "RulesUnlabelled", "RuleMatchesNoNode"}
    assert report_from(path, "audit")["autoscalers"][0]["warnings"]
    for question in (*troubled, ["audit", "-o", "values"]):
        assert saved(path, *question) == live(lab, *question), question
    for question in troubled:
        assert saved(path, *question, "-o", "json") == live(lab, *question, "-o", "json"), question


def findings_of(report):
    return [each for each in report["problems"] + report["warnings"] if each["kind"] != "NotChecked"]


def test_what_kubectl_wrote_gives_the_live_findings(lab, troubled):
    status = json.loads(live(lab, "status", "-o", "json")[1])
    only_live = ("HolderMissing", "ControllerDown")  # That something is absent, kubectl's files cannot show.
    expected = [each for each in findings_of(status) if each["kind"] not in only_live]
    for output in ("json", "yaml"):
        paths = [
            kubectl_get(lab, KUBECTL_KINDS, "-A", output=output),
            kubectl_get(lab, "configmaps", "-n", NAMESPACE, output=output),
        ]
        report = report_from(paths, "status")
        assert (findings_of(report), report["limits"]) == (expected, status["limits"])
        assert not_checked(report)["what protects pinned counts; whether the controller is running"] is False
        assert saved(paths, *troubled[2]) == live(lab, *troubled[2])

        joined = lab.folder / f"joined.{output}"  # As >> makes it in Windows PowerShell.
        joined.write_text("".join(path.read_text() for path in paths), encoding="utf-16", newline="\r\n")
        assert report_from(joined, "status") == report


def test_a_must_gather_names_the_namespaces_that_it_lacks(lab, troubled):
    team, status = lab.workloads.namespace, json.loads(live(lab, "status", "-o", "json")[1])
    claim = lab.api.get(f"/api/v1/namespaces/{team}/persistentvolumeclaims/claim0")
    volume = f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}"
    lab.api.patch(volume, {"spec": {"claimRef": {"namespace": team, "name": "claim0"}}})
    lab.api.patch(f"{volume}/status", {"status": {"phase": "Bound"}})

    whole = report_from(must_gather(lab, [NAMESPACE, team]), "status")
    assert whole["limits"] == status["limits"]
    assert "PodStuck" in {each["kind"] for each in whole["problems"]}
    assert "namespaces" not in not_checked(whole)

    folder = must_gather(lab, [NAMESPACE])
    usual = report_from(folder, "status")
    (gap,) = (each for each in usual["problems"] if each["kind"] == "NotChecked")
    assert f"no pods of some namespaces with volumes or workloads ({team})" in gap["message"]
    assert usual["limits"][0]["used"] == status["limits"][0]["used"]
    leftovers = [[each for each in report["warnings"] if "Leftover" in each["kind"]] for report in (usual, status)]
    assert leftovers[0] == leftovers[1]  # The stuck pod's volume is none, though its pod was not saved.
    assert saved(folder, "fit", "--each=node") == (1, "")


def test_a_dump_keeps_what_its_author_could_not_read(lab, troubled):
    reader = lab.reader("nodes", "csinodes")
    path = dump(lab, kubeconfig=reader)
    assert len(not_checked(report_from(path, "status"))) >= 3
    for command in ("status", "audit"):
        (_, from_dump), (_, expected) = saved(path, command, "-ojson"), live(lab, command, "-ojson", kubeconfig=reader)
        user = re.search(r'User \\"(.+?)\\"', expected)[1]
        assert user not in path.read_text()
        assert re.sub("masked[0-9a-f]+", user, from_dump) == expected
    assert live(lab, "dump", kubeconfig=lab.reader("pods"))[0] == 1


def test_a_dump_remembers_the_products_namespace(lab):
    lab.node()
    other = lab.namespace().namespace
    path = dump(lab, "-n", other)
    assert not_checked(report_from(path, "status")) == {}
    assert not_checked(report_from(path, "status", "-n", NAMESPACE)) == {"override rules": True}


SELECTORS = (
    "a=1|a==1|a!=1|a|!a|! a|a=|a!=|a in (1,2)|a notin (1)|a in (,1)|a in ()| a = 1 , b |a in(1, 2),!b|a>1|a<2"
    "|x.example/b=c-d|a=1,a=2|a=1,|,a|=1|a=1=2|a in 1|a in (1|a b|a>b|a=(1)|!a=1"
)


def test_a_selector_picks_the_nodes_that_the_api_server_picks(lab):
    every_labels = [{}, {"a": ""}, {"a": "1"}, {"a": "2", "b": "1"}, {"a": "1", "b": "x", "x.example/b": "c-d"}]
    nodes = {lab.node(labels).name: labels for labels in every_labels}
    for text in SELECTORS.split("|"):
        try:
            picked = {node["metadata"]["name"] for node in lab.api.items(NODES, labelSelector=text)}
        except ApiError:
            with pytest.raises(ValueError, match="is not a label selector"):
                parse_selector(text)
            continue
        term = parse_selector(text)
        ours = {name for name, labels in nodes.items() if all(each.accepts(labels.get(each.key)) for each in term)}
        assert ours == picked, text
