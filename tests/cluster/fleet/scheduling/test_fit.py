"""`fit`, beside what the real scheduler then does."""

import json

from nodeagent.base.names import EBS, ZONE_LABEL
from nodeagent.base.objects import annotations_of, key_of
from nodeagent.fleet.model.storage import SELECTED_NODE
from nodeagent.kube.api import in_namespace
from tests.lab.draining import fit
from tests.lab.pod_specs import requiring
from tests.lab.waiting import wait_for
from tests.lab.workloads import outcome


def test_a_zone_that_cannot_be_drained(lab):
    orders = lab.namespace("orders")
    for name, zone, pods in (("db-1", "1a", 3), ("db-2", "1a", 2), ("db-3", "1b", 1)):
        lab.node({ZONE_LABEL: f"us-east-{zone}"}, name=name).set_entry(EBS, 4)
        topology = {"nodeAffinity": {"required": requiring(ZONE_LABEL, "In", f"us-east-{zone}")}}
        for _ in range(pods):
            source = {"csi": {"driver": EBS, "volumeHandle": lab.unique("disk")}} | topology
            orders.pod([orders.claim(source=source)], nodeName=name)
    (reason,) = fit(lab, "--drain", "db-1")["reasons"].values()
    assert reason == f"it needs 1 volume of {EBS}, and every node in us-east-1a that it can use is full"

    whole_zone = fit(lab, "--drain", "-l", f"{ZONE_LABEL}=us-east-1a", "--by=namespace")
    assert whole_zone["groups"] == [{"group": "orders", "pods": 5, "unplaced": 5}]
    assert fit(lab, "--volumes=1", f"--driver={EBS}", "-l", f"{ZONE_LABEL}=us-east-1b")["room"] == 3
    for flags, status, cause in (
        (["--drain", "db-11"], 1, "there is no node 'db-11'. Did you mean db-1?"),
        (["--drain"], 2, "--drain takes NODEs or -l"),
        (["--each=node", "db-1"], 2, "--each takes -l"),
        (["--each=node", "--add-like=db-1"], 2, "--add-like goes with -f or --drain"),
        (["--drain", "db-1", "--slots=9"], 2, "--slots goes with --add-like"),
        (["--drain", "db-1", "--add-like=db-22"], 1, "there is no node 'db-22'"),
        (["--drain", "db-1", "--pool-label=zone"], 1, f"no node has the label 'zone'. Did you mean {ZONE_LABEL}?"),
        (["--volumes=1"], 2, "--volumes N --driver NAME"),
        (["--volumes=1", "--driver=ebs"], 1, f"Did you mean {EBS}?"),
        (["--drain", "db-1", "--by=zoen"], 1, "no node has the label 'zoen'"),
    ):
        refused = lab.cli("fit", *flags, check=False)
        assert (refused.returncode, cause in refused.stderr) == (status, True), refused.stderr


def test_a_pod_that_waits_for_provisioning_has_its_slots(lab):
    workloads, leaving, target = lab.workloads, lab.node(), lab.node()
    for node in (leaving, target):
        node.set_entry(EBS, 2)
    for _ in range(2):
        workloads.bound_pod([workloads.claim()], leaving)
        claim = workloads.unprovisioned_claim()
        pod = workloads.pod([claim], target)
        path = in_namespace(workloads.namespace, "persistentvolumeclaims", claim)
        wait_for(lambda path=path: annotations_of(lab.api.get(path)).get(SELECTED_NODE), target.name)
    other = workloads.pod([workloads.claim()])
    wait_for(lambda: outcome(lab.api.get(f"{workloads.pods_path}/{other['metadata']['name']}")), "refused")

    drain, room = fit(lab, "--drain", leaving.name), fit(lab, "--volumes=1", f"--driver={EBS}")
    assert (len(drain["unplaced"]), drain["waiting"], room["room"], room["waiting"]) == (2, 1, 0, 1)
    assert "1 unscheduled pod" in lab.cli("fit", "--volumes=1", f"--driver={EBS}").stdout

    involved = {"kind": "PersistentVolumeClaim", "namespace": workloads.namespace, "name": claim}
    event = {"metadata": {"name": claim}, "involvedObject": involved, "type": "Warning", "reason": "ProvisioningFailed"}
    lab.api.create(in_namespace(workloads.namespace, "events"), event | {"message": "out of disks"})
    answer = json.loads(lab.cli("explain", f"pod/{key_of(pod)}", "-o", "json").stdout)
    assert answer["state"] == "waiting"
    assert all(words in answer["cause"] for words in (f"provisioning on {target.name}", "out of disks"))
    assert claim in answer["advice"]
