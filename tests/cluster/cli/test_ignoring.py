"""`--ignore` and the annotation, and the verdict that counts what they accept."""

import json
import re

import pytest

from nodeagent.base import names
from nodeagent.base.names import EBS, GCE
from nodeagent.quota.slots import SLOT_PREFIX
from tests.lab import chart
from tests.lab.audited import AuditedCluster
from tests.lab.karpenter import add_crds, node_pool_object
from tests.lab.saving import dump, live, report_from
from tests.lab.workloads import pod_object

PARTS = ("problems", "warnings", "ignored")


def report(lab, *arguments):
    return json.loads(live(lab, *arguments, "-o", "json")[1])


def named(findings):
    return sorted((each["kind"], each["subject"]) for each in findings)


def node_with_count(lab, count, name=None):
    node = lab.node({names.INSTANCE_TYPE_LABEL: "m5.large"}, name=name)
    node.set_entry(EBS, count)
    return node


def failing_pod(lab, node):
    shop = lab.workloads
    claim = shop.claim()
    volume = f"{shop.namespace}-pv{claim.removeprefix('claim')}"
    shop.attachment(node, volume, volume=volume, error="it failed")
    return shop.bound_pod([claim], node)


def counts_in(verdict):
    def count(words):
        return sum(map(int, re.findall(rf"(\d+) (?:{words})", verdict)))

    return [count("pods? wait|other problem|problem"), count("warning"), count("ignored")]


@pytest.mark.parametrize("command", ["audit", "status"])
def test_the_flag_accepts_a_kind_or_some_subjects_and_every_format_counts_alike(lab, command):
    failing_pod(lab, node_with_count(lab, 39, "gpu-1"))
    lab.workloads.attachment(node_with_count(lab, 39, "db-1"), "left", volume=lab.workloads.volume(), attached=True)
    before = report(lab, command)

    some = ("--ignore=CountTooHigh=node/gpu-*", "--ignore", "AttachFailing=pod/elsewhere/*")
    assert named(report(lab, command, *some)["ignored"]) == [("CountTooHigh", "node/gpu-1")]
    assert live(lab, command, "--check", *some)[0] == 1

    every = [f"--ignore={each['kind'].lower()}" for each in before["problems"]]
    after = report(lab, command, *every)
    assert (after["problems"], after["warnings"], after["ignored"]) == ([], before["warnings"], before["problems"])
    assert live(lab, command, "--check", *every)[0] == 0

    for flags in ((), some, every):
        lengths = [len(report(lab, command, *flags)[part]) for part in PARTS]
        heading = re.search("<h1>.*</h1>", live(lab, command, *flags, "-o", "html")[1])[0]
        assert counts_in(live(lab, command, *flags)[1].splitlines()[0]) == counts_in(heading) == lengths


def test_the_annotation_works_on_every_kind_of_subject_and_a_dump_keeps_it(lab):
    shop, node = lab.workloads, node_with_count(lab, 39)
    node_with_count(lab, 26)
    add_crds(lab)
    template = pod_object(shop.namespace, "web", [shop.claim()], app="web")
    in_shop = {"name": "web", "namespace": shop.namespace}
    deployment = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    startup_taint = {"key": names.STARTUP_TAINT, "effect": "NoSchedule"}
    subjects = {
        "CountTooHigh": node.read(),
        "AttachFailing": failing_pod(lab, node),
        "AttachmentLeftover": shop.attachment(node, "left", volume=shop.volume(handle="left"), attached=True),
        "RolloutWillHang": lab.create("apps/v1", "Deployment", in_shop, spec=deployment),
        "ControllerDown": lab.create("v1", "ResourceQuota", in_shop, spec={"hard": {f"{SLOT_PREFIX}csi-{EBS}": 5}}),
        "RulesBroken": lab.set_overrides({"a": "rules: [{driver: a.example, limt: 1}]"}),
        "AutoscalerMisled": lab.apply(node_pool_object("tainted", taints=[startup_taint])),
    }
    before = report(lab, "status")
    for kind, item in subjects.items():
        annotations = {names.IGNORE_ANNOTATION: f" NodeFull ,\n{kind.upper()} nonsense"}
        lab.api.patch(f"{chart.path_of(item)}/{item['metadata']['name']}", {"metadata": {"annotations": annotations}})

    after = report(lab, "status")
    assert {each["kind"] for each in after["ignored"]} == subjects.keys()
    assert named(each for part in PARTS for each in after[part]) == named(before["problems"] + before["warnings"])
    assert ("NoAgent", f"node/{node.name}") in named(after["problems"])
    assert report_from(dump(lab), "status") == after


def test_an_ignored_gap_passes_the_check_and_the_verdict_still_tells_of_it(lab):
    node_with_count(lab, 24)
    reader = lab.reader("nodes", "csinodes")
    assert live(lab, "audit", "--check", kubeconfig=reader)[0] == 1
    status, text = live(lab, "audit", "--check", "--ignore=NotChecked", kubeconfig=reader)
    assert (status, text.splitlines()[0].endswith("ignored. Not everything was checked")) == (0, True)


def test_an_ignored_finding_offers_no_rule(tmp_path):
    cluster = AuditedCluster(tmp_path)
    cluster.node("db", "c3-standard-4", 127)
    cluster.running("db", "hyperdisk")
    assert [rule["driver"] for rule in cluster.values()["overrides"]["rules"]] == [GCE]
    assert GCE + "," not in (text := cluster.audit("-o", "values", "--ignore=LimitDependsOnDiskType")[1])
    assert "overrides" not in text
