"""Every report and metric gives a node the same limit and the same free slots."""

import json
import random
import re
from dataclasses import dataclass

import pytest

from nodeagent.agent.metrics import AgentCollector, AgentState
from nodeagent.agent.sources import machine_limits
from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.controller.fleet_metrics import fleet_metrics
from nodeagent.findings import Finding
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input
from nodeagent.limits.learning import LearnedLimit
from nodeagent.limits.report import Report
from nodeagent.limits.report_format import encode_report
from nodeagent.limits.volumes import ListedHandles
from tests.lab.agent import agent_pod
from tests.lab.saving import report_from, saved
from tests.lab.workloads import claim_object, pod_object, volume_object
from tests.unit.fleets import fleet_of

# What each machine type holds at most, by EC2's documentation. No table knows the last.
HOLDS = {"m5.large": 26, "m7i.large": 31, "g4dn.xlarge": 24, "t2.micro": 39, "homemade": None}


@dataclass
class Machine:
    """One node, with the limit that it should be found to have. It is alone in its zone, for the zones' figures."""

    name: str
    machine_type: str
    count: int | None
    used: int
    limit: int | None
    report: Report | None = None
    case: str = "no agent"

    @property
    def free(self):
        return max(0, self.limit - self.used)

    def objects(self):
        labels = {names.INSTANCE_TYPE_LABEL: self.machine_type, names.ZONE_LABEL: self.name}
        annotations = {names.REPORT_ANNOTATION: encode_report(self.report)} if self.report else {}
        metadata = {"name": self.name, "labels": labels, "annotations": annotations}
        yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {"pods": "250"}}}
        entry = {"name": EBS, "allocatable": {} if self.count is None else {"count": self.count}}
        yield storage_object("CSINode", self.name, spec={"drivers": [entry]})
        if self.report:  # Without it, the files would look like those of one namespace.
            yield agent_pod(f"agent-{self.name}", self.name) | {"status": {"phase": "Running"}}
        for number in range(self.used):
            name = f"{self.name}-{number}"
            yield volume_object(name, {"csi": {"driver": EBS, "volumeHandle": name}})
            yield claim_object("shop", name, name)
            yield pod_object("shop", name, [name], nodeName=self.name) | {"status": {"phase": "Running"}}
            spec = {"attacher": EBS, "nodeName": self.name, "source": {"persistentVolumeName": name}}
            yield storage_object("VolumeAttachment", name, spec=spec, status={"attached": True})


def storage_object(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}


def random_machine(rng, name):
    machine_type = rng.choice(list(HOLDS))
    if rng.random() < 0.5:
        count, holds = rng.choice([None, 3, 25, 39, 127]), HOLDS[machine_type]
        limit = min((known for known in (count, holds) if known is not None), default=None)
        case = "no agent" if limit == count else "capped by the table"
        return Machine(name, machine_type, count, rng.randint(0, 30), limit, case=case)

    slots, learned, trial = rng.randint(6, 50), rng.choice([None, 2, 5]), rng.choice([0, 1, 4])
    learned_limits = {EBS: LearnedLimit(learned, trial=trial)} if learned else {}
    (decision,) = decide({"ebs": Input((Finding(EBS, slots),))}, learned_limits=learned_limits)
    count = rng.choice([decision.limit, 60])  # The count may be immutable.
    report = Report(drivers=(decision,), machine_type=machine_type, learned_limits=learned_limits)
    case = "on trial" if learned and trial else "agent"
    return Machine(name, machine_type, count, rng.randint(0, 8), learned or slots, report, case)


def saved_fleet(folder, machines):
    objects = [item for machine in machines for item in machine.objects()]
    objects += [storage_object("StorageClass", "gp3", provisioner=EBS), storage_object("CSIDriver", EBS)]
    # Files with no pod at all are refused, since the pods may just not have been saved.
    objects.append(pod_object("kube-system", "dns", [], nodeName=machines[0].name) | {"status": {"phase": "Running"}})
    path = folder / "fleet.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path, objects


def samples(metrics, name, label):
    own = (sample for metric in metrics for sample in metric.samples if sample.name == f"volume_limits_{name}")
    return {sample.labels[label]: sample.value for sample in own}


def free_by_agent(machine):
    handles = frozenset(str(number) for number in range(machine.used))
    state = AgentState(machine.report, volumes={EBS: ListedHandles(handles)})
    metrics = list(AgentCollector(lambda: state).collect())
    return max(0, samples(metrics, "slots", "driver")[EBS] - samples(metrics, "slots_used", "driver")[EBS])


def free_by_view(path, objects):
    """By node, the free slots in each place where users read them."""
    rows = report_from(path, "status")["limits"]
    text_rows = re.findall(r"^(node-\d+) +\d+ +\d+ +(\d+) +(\d+)", saved(path, "status")[1], re.MULTILINE)
    page = saved(path, "status", "-o", "html")[1]
    bars = re.findall(r'<span>(node-\d+).*?title="\d+ used, (\d+) free', page, re.DOTALL)
    room = report_from(path, "fit", "--volumes=1", f"--driver={EBS}", "--by=zone")["groups"]
    metrics = list(fleet_metrics(fleet_of(objects, machines=machine_limits(HOLDS))))
    return {
        "JSON": {row["node"]: row["free"] for row in rows},
        "JSON, usable": {row["node"]: row["usable"] for row in rows},
        "text": {name: int(free) for name, free, _ in text_rows},
        "text, usable": {name: int(usable) for name, _, usable in text_rows},
        "page": {name: int(free) for name, free in bars},
        "fit": {group["group"]: group["room"] for group in room if group["room"] is not None},
        "fleet_usable_slots": samples(metrics, "fleet_usable_slots", "zone"),
        "pool_free_slots": samples(metrics, "pool_free_slots", "zone"),
    }


@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_every_view_of_a_random_fleet_gives_the_same_free_slots(tmp_path, seeds):
    cases = set()
    for seed in seeds:
        rng = random.Random(seed)
        machines = [random_machine(rng, f"node-{number}") for number in range(rng.randint(1, 8))]
        expected = {machine.name: machine.free for machine in machines if machine.limit is not None}
        for view, free in free_by_view(*saved_fleet(tmp_path, machines)).items():
            assert free == expected, (seed, view)
        for machine in machines:
            assert machine.report is None or free_by_agent(machine) == machine.free, (seed, machine.name)
            cases.add(machine.case)
    assert cases == {"no agent", "capped by the table", "agent", "on trial"}


def test_a_drain_does_not_fill_slots_that_only_the_count_promises(tmp_path):
    path, _ = saved_fleet(tmp_path, [Machine("a", "m5.large", 39, 20, 26), Machine("b", "m5.large", 39, 15, 26)])
    assert len(report_from(path, "fit", "--drain", "a")["unplaced"]) == 9
    rows = report_from(path, "status")["limits"]
    assert [(row["limit"], row["count"], row["source"]) for row in rows] == [(26, 39, "table")] * 2
