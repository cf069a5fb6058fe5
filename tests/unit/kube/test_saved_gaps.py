"""What the reports make of files that lack some objects."""

import json
import random

import pytest

from nodeagent.base import names
from tests.lab.saving import not_checked, report_from, saved
from tests.lab.troubled import FAULTS, TroubledCluster, faultless_on_ec2
from tests.unit.helpers import cli
from tests.unit.kube.saved_objects import FLEET, OBJECTS, RELEASED_DUMP, as_json, small_cluster, written

EXPLAINED = {"node": "Node", "pod": "Pod", "pvc": "PersistentVolumeClaim", "pv": "PersistentVolume"}


def subjects(findings):
    """A pod that waits may get a vaguer kind from fewer objects. Any other finding must keep its kind."""
    real = (each for each in findings if each["kind"] != "NotChecked")
    return {(each["subject"], "waits" if each["subject"].startswith("pod/") else each["kind"]) for each in real}


SEEDS = [*range(60), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(60, 1000))]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_kinds_may_be_left_out(tmp_path, seed):
    rng = random.Random(seed)
    cluster = TroubledCluster(seed, has_agents=seed % 2)
    kinds = sorted({item["kind"] for item in cluster.objects})
    for command in ("audit", "status"):
        whole = report_from(cluster.save(tmp_path / "dump.json"), command)
        for size in (0, 1, 1, 2, 3, rng.randrange(len(kinds))):
            left_out = rng.sample(kinds, size)
            kept = [item for item in cluster.objects if item["kind"] not in left_out]
            (tmp_path / "part.json").write_text(json.dumps({"kind": "List", "items": kept}))
            part = report_from(tmp_path / "part.json", command)
            case = command, left_out, [fault.__name__ for fault in cluster.faults]

            assert subjects(part["problems"]) <= subjects(whole["problems"]), case
            gaps = [each for each in part["problems"] + part["warnings"] if each["kind"] == "NotChecked"]
            assert len(gaps) <= 2, case
            found = {each["subject"] for each in part["problems"]}
            hidden = {each["kind"] for each in whole["problems"] if each["subject"] not in found}
            # The known miss: nothing points to rules that have no agent, and whose Namespace was not saved either.
            if not cluster.has_agents and {"ConfigMap", "Namespace"} <= set(left_out):
                hidden.discard("RuleMatchesNoNode")
            assert gaps or not hidden, case
            warned = subjects(each for each in part["warnings"] if each["kind"] != "WaitUnexplained")
            assert warned <= subjects(whole["problems"] + whole["warnings"]), case


def test_the_seeds_have_every_fault():
    assert {fault for seed in range(60) for fault in TroubledCluster(seed, seed % 2).faults} == set(FAULTS)


@pytest.mark.parametrize("seed", SEEDS[:20] + SEEDS[60:300])
def test_no_other_report_crashes_without_some_kinds(tmp_path, seed):
    cluster, rng = TroubledCluster(seed, has_agents=seed % 2), random.Random(seed)
    last = {item["kind"]: item["metadata"]["name"] for item in cluster.objects}
    left_out = rng.sample(sorted(last), rng.randint(1, 4))
    path = written(tmp_path, json.dumps([item for item in cluster.objects if item["kind"] not in left_out]))
    for question in (
        *(["audit", "-o", output] for output in ("wide", "html", "values")),
        *(["status", flag] for flag in ("-ohtml", "--by=pool", "--by=namespace", "-nshop")),
        *(["explain", kind, last[name], "-nshop"] for kind, name in EXPLAINED.items()),
        ["fit", "--each=node"],
    ):
        done = cli(*question, f"--from={path}")
        assert done.stdout or "Error: " in done.stderr, question


@pytest.mark.parametrize("kind", ["Node", "CSINode", "Pod", "PersistentVolume", "PersistentVolumeClaim"])
def test_a_kind_that_is_needed_is_one_problem_and_fit_gives_no_answer(tmp_path, kind):
    path = written(tmp_path, as_json(without(kind, "CSIDriver", "Namespace")))
    (gap,) = (each for each in report_from(path, "audit")["problems"] if each["kind"] == "NotChecked")
    assert f"no {kind}" in gap["message"]
    assert f"{kind.lower()}s" in gap["message"].partition("kubectl get")[2]
    refused = cli("fit", "--each=node", f"--from={path}")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert f"no {kind}" in refused.stderr


def with_fault(fault, *left_out, machine_type="m7i.large"):
    cluster = faultless_on_ec2()
    fault(cluster)
    for item in cluster.objects:
        if item["kind"] == "Node":
            item["metadata"]["labels"][names.INSTANCE_TYPE_LABEL] = machine_type
    return json.dumps([item for item in cluster.objects if item["kind"] not in left_out])


def waits_in(report):
    return [each["kind"] for each in report["problems"] if each["subject"].startswith("pod/")]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (TroubledCluster.refused_attach, "PodStuck"),
        (TroubledCluster.failing_attach, "AttachFailing"),
        (TroubledCluster.failing_mount, "MountFailing"),
        (TroubledCluster.silent_mount, "WaitUnexplained"),
        (TroubledCluster.volume_of_another_pod, "VolumeHeldByPod"),
        (TroubledCluster.dead_node, "VolumeHeldByDeadNode"),
        (TroubledCluster.missing_driver, "DriverMissing"),
        (TroubledCluster.missing_class, "ClaimUnbound"),
        (TroubledCluster.empty_zone, "VolumeHasNoNode"),
        (TroubledCluster.too_many_volumes, "PodFitsNowhere"),
    ],
)
def test_with_no_csinodes_every_wait_is_diagnosed(tmp_path, fault, kind):
    assert waits_in(report_from(written(tmp_path, with_fault(fault, "CSINode")), "audit")) == [kind]


def test_with_no_csinodes_the_tables_figure_is_shown_and_no_count(tmp_path):
    path = written(tmp_path, with_fault(TroubledCluster.refused_attach, "CSINode"))
    rows = report_from(path, "status")["limits"]
    assert {(row["driver"], row["limit"], row["count"], row["source"]) for row in rows} == {
        (names.EBS, 31, None, "table")
    }
    text = " ".join(saved(path, "audit")[1].split())
    assert " unknown 31 " in text
    assert "no limit" not in text
    assert "table: 31" in saved(path, "explain", rows[0]["node"])[1]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (TroubledCluster.refused_attach, "PodStuck"),
        (TroubledCluster.failing_mount, "MountFailing"),
        (TroubledCluster.missing_claim, "ClaimUnbound"),
        (TroubledCluster.too_many_volumes, "PodFitsNowhere"),
    ],
)
def test_pods_and_events_alone_still_tell_why_a_pod_waits(tmp_path, fault, kind):
    storage = ("CSINode", "CSIDriver", "StorageClass", "PersistentVolume", "PersistentVolumeClaim", "VolumeAttachment")
    path = written(tmp_path, with_fault(fault, *storage))
    report = report_from(path, "audit")
    assert waits_in(report) == [kind]
    assert report_from(path, "explain", report["problems"][-1]["subject"])["kind"] == kind


def test_without_events_a_pod_that_may_be_pulling_an_image_is_named_and_not_blamed(tmp_path):
    report = report_from(written(tmp_path, with_fault(TroubledCluster.silent_mount, "Event")), "audit")
    assert [each["kind"] for each in report["problems"]] == ["NotChecked"]
    assert "WaitUnexplained" in {each["kind"] for each in report["warnings"]}


def test_an_in_tree_volume_needs_no_volume_attachment(tmp_path):
    objects = [item for item in small_cluster() if item["kind"] != "VolumeAttachment"]
    for item in objects:
        if item["kind"] == "PersistentVolume":
            item["spec"] = {"vsphereVolume": {"volumePath": "[store] a.vmdk"}, "claimRef": {"namespace": "shop"}}
        elif item["kind"] == "Node":
            item["status"]["volumesAttached"] = [{"name": "kubernetes.io/vsphere-volume/[store] a.vmdk"}]
    answer = report_from(written(tmp_path, as_json(objects)), "explain", "pod/shop/db")
    assert (answer["state"], answer["volumes"][0]["state"], answer["notRead"]) == ("running", "attached", [])


@pytest.mark.parametrize("items", [[], None])
def test_an_empty_list_proves_that_a_kind_has_no_objects(tmp_path, items):
    machines = [item for item in small_cluster() if item["kind"] in ("Node", "CSINode")]
    assert any(not_checked(report_from(written(tmp_path, as_json(machines)), "audit")).values())
    no_pods = {"apiVersion": "v1", "kind": "PodList", "items": items}
    assert not_checked(report_from(written(tmp_path, as_json([*machines, no_pods])), "audit")) == {}


def test_pods_of_one_namespace_say_nothing_of_the_agents(tmp_path):
    kept = [item for item in OBJECTS if item["kind"] != "Pod" or "shop" in item["metadata"]["namespace"]]
    done = cli("status", f"--from={written(tmp_path, as_json(kept))}")
    assert "and do not show whether there are more" in done.stderr
    assert "NoAgent" not in done.stdout


@pytest.mark.parametrize(
    ("left_out", "subject"),
    [
        ([], None),
        ([("Pod", "db")], "namespaces"),
        ([("Node", "old")], "nodes"),
        ([("Node", "old"), ("CSINode", "old")], "nodes"),
        ([("PersistentVolumeClaim", "data")], "claims"),
        ([("PersistentVolume", "data")], "volumes"),
    ],
)
def test_some_objects_of_a_kind_are_never_a_clean_bill_nor_a_reason_to_detach(tmp_path, left_out, subject):
    kept = [item for item in small_cluster() if (item["kind"], item["metadata"]["name"]) not in left_out]
    path = written(tmp_path, as_json(kept))
    audit = report_from(path, "audit")
    assert [each["subject"] for each in audit["problems"]] == ([subject] if subject else [])
    assert saved(path, "fit", "--each=node", "--exit-code=3")[0] == (1 if subject else 3)
    assert audit["warnings"] == []


def test_room_that_other_namespaces_pods_may_take_is_no_yes(tmp_path):
    kept = [item for item in small_cluster() if item["metadata"].get("namespace") in (None, "shop")]
    path = written(tmp_path, as_json(kept))
    status, text = saved(path, "fit", "--drain", "old", "--exit-code=3")
    assert (status, "Not judged: other namespaces" in text) == (1, True)


def test_no_values_are_offered_for_a_fleet_that_was_not_read(tmp_path):
    path = written(tmp_path, as_json(without("CSINode")))
    assert saved(path, "audit", "-o", "values") == (1, "")
    page = saved(path, "audit", "-o", "html")[1]
    assert ("Not everything was checked" in page, "allowSwap" in page + saved(path, "audit")[1]) == (True, False)
    values = saved(written(tmp_path, as_json(without("CSIDriver"))), "audit", "-o", "values")[1]
    assert values.startswith("# Not checked: CSIDrivers, since the files have no CSIDriver.")


def test_objects_that_were_taken_out_of_a_dump_are_missed(tmp_path):
    document = json.loads(RELEASED_DUMP.read_text())
    document["items"].remove(next(item for item in document["items"] if item["kind"] == "Pod"))
    path = written(tmp_path, as_json(document))
    assert not_checked(report_from(path, "audit")) == {"Pod": True}
    assert saved(path, "fit", "--each=node") == (1, "")


def without(*kinds):
    return [item for item in OBJECTS if item["kind"] not in kinds]


@pytest.mark.parametrize(
    ("objects", "arguments", "status"),
    [
        (OBJECTS, ["status"], 0),
        (OBJECTS, ["status", "--check"], 1),
        (OBJECTS, ["status", "--exit-code=3"], 3),
        (OBJECTS, ["status", "--check", "--exit-code=0"], 0),
        (OBJECTS, ["status", "--exit-code=256"], 2),
        (without("ConfigMap"), ["audit", "--exit-code=3"], 0),
        (without("CSINode"), ["status", "--exit-code=3"], 3),
        (without("CSINode"), ["status", "--exit-code=0"], 1),
        (without("CSINode", "ConfigMap"), ["audit", "--exit-code=3"], 1),
        (OBJECTS, ["fit", "--drain", *FLEET.nodes], 1),
        (OBJECTS, ["fit", "--drain", *FLEET.nodes, "--exit-code=3"], 3),
        (OBJECTS, ["fit", "--drain", "no-such-node", "--exit-code=3"], 1),
        (OBJECTS, ["explain", "--local"], 2),
    ],
)
def test_a_finding_has_an_exit_status_of_its_own(tmp_path, objects, arguments, status):
    assert saved(written(tmp_path, as_json(objects)), *arguments)[0] == status
