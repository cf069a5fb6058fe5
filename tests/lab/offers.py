"""The set-ups from which the files in tests/released were made. Today's code goes through the same ones."""

import json
from concurrent.futures import ThreadPoolExecutor

import yaml

from nodeagent.base import names
from nodeagent.base.names import EBS
from nodeagent.kube.installed import controller_lease
from nodeagent.rules.rule import NodeIdentity, parse_rules, settings_for
from tests.lab import chart, faults, platforms
from tests.lab.controller import Controller
from tests.lab.csi_plugin import CsiPlugin
from tests.lab.quota import SLOTS, Project, Team
from tests.lab.released import metrics_in
from tests.lab.waiting import wait_for
from tests.lab.workloads import outcome
from tests.unit.helpers import cli, explain

ACME = "disks.acme.example"
ATTACHED = {"refusing.example": 2, "quiet.example": 3, "trial.example": 4}  # Named for the state of their ceilings.


def offline_outputs(host):
    host.as_ec2(interfaces=2)
    host.write("proc", {"self/mounts": "/dev/nvme0n1 / xfs rw 0 0", "diskstats": "259 0 nvme0n1 1 0 8 0 1 0 8 0 0 0 0"})
    results = {
        "explain-local": cli("explain", "--local", f"--host-root={host.root}", "-ojson"),
        "lookup-ec2": cli("lookup", "m5.large", "-ojson"),
        "lookup-gce": cli("lookup", "n4-standard-4", "-ojson"),
        "lookup-glob": cli("lookup", "a1.m*", "-ojson"),
        "validate": cli("validate", "-", "-ojson", input="rules: [{driver: a.example, limt: 1}]"),
        "validate-warning": cli("validate", "-", "-ojson", input="rules: [{driver: a.example, reserve: 99}]"),
    }
    return {name: json.loads(result.stdout) for name, result in results.items()}


def signature_output(host, release):
    """Of a machine with a root disk, a pod's disk, one attached by hand, and one that the signature does not know."""
    host.write("sys/class/dmi/id", sys_vendor="Acme", product_name="Acme Server")
    platforms.add_qemu_disk(host)
    platforms.add_scsi_disk(host, "ACME", "Boot", page83="boot")
    for name in ("acme-3f9a1c", "acme-77b2e0"):
        platforms.add_scsi_disk(host, "ACME", "Block", page83=name)
    staged = json.dumps({"driverName": ACME, "volumeHandle": "vol-3f9a1c"})
    host.write(f"var/lib/kubelet/plugins/kubernetes.io/csi/{ACME}/1", {"vol_data.json": staged})
    folder = host.write("signatures", {"acme.yaml": release.frozen("signature.yaml")})
    plugin = CsiPlugin(host.root, ACME, 12).start()
    try:
        return explain(host, f"--signatures={folder}")
    finally:
        plugin.stop()


def settings_by_node(text):
    rules = parse_rules(text.encode())
    nodes = (NodeIdentity(f"node-{number}", {"pool": "db"}, "m5.large") for number in range(20))
    return {node.name: {each.field: each.value for each in settings_for(node, "cm", "key", rules)} for node in nodes}


def alert_names():
    groups = yaml.safe_load((chart.CHART / "files/alerts.yaml").read_text())["groups"]
    return {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}


def json_of(lab, *arguments, **options):
    done = lab.cli(*arguments, "-ojson", check=False, **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def _outputs(lab, commands):
    with ThreadPoolExecutor(3) as pool:
        return dict(zip(commands, pool.map(lambda words: json_of(lab, *words), commands.values()), strict=True))


def metrics_of(*processes):
    return {line for process in processes for line in metrics_in(process.get("/metrics").data.decode())}


def busy_node(lab):
    """It gives every field of a node's reports a value."""
    node = lab.ec2_node(interfaces=2, name="ip-10-0-9-1")
    node.add_driver(nodeAllocatableUpdatePeriodSeconds=10)
    lab.set_rules({"driver": EBS, "reserve": 30, "capacity": "1Ti"})
    lab.set_overrides({"a": "rules: 3"}, name="broken")
    team = lab.namespace("released")
    team.pod([team.claim()], nodeName=node.name)
    return node


def node_outputs(lab, node):
    rules = f"rules: [{{driver: {EBS}, limit: 99}}]"
    return {
        "status": json_of(lab, "status"),
        "explain": json_of(lab, "explain", node.name),
        "validate-against-cluster": json_of(lab, "validate", "-", "--against-cluster", input=rules),
    }


def agent_metrics(node, agent):
    with faults.forbidden(node):
        node.host.add_interface()
        wait_for(lambda: agent.metric("api_errors_total", code="403"))
    return metrics_of(agent)


def troubled_fleet(lab):
    """It has no agents. Returns a pod that is stuck and one that fits nowhere, as `explain` takes them."""
    lab.csi_driver(EBS)
    lab.csi_driver("files.example", attachRequired=False)
    labels = {names.INSTANCE_TYPE_LABEL: "m5.large", names.ZONE_LABEL: "north"}
    full, roomy, cordoned = (lab.node(labels, name=f"promised-{name}") for name in ("full", "roomy", "cordoned"))
    for node, count in ((full, 3), (roomy, 1), (cordoned, 39)):
        node.set_entry(EBS, count)
    roomy.set_entry("files.example", 4)
    lab.api.patch(cordoned.path, {"spec": {"unschedulable": True}})

    team = lab.namespace("promised")
    refused, attached = team.claim(), team.claim()
    team.attachment(full, "promised-pv0", volume="promised-pv0", error="AttachmentLimitExceeded")
    team.attachment(full, "promised-pv1", volume="promised-pv1", attached=True)
    stuck = team.pod([refused], nodeName=full.name)
    team.pod([attached], nodeName=full.name)
    # A count is judged only on a node that is not cordoned, and a low count only where it is used up.
    high, low = (lab.node(labels, name=f"promised-{name}") for name in ("high", "low"))
    for node, count in ((high, 39), (low, 1)):
        node.set_entry(EBS, count)
        lab.api.patch(node.path, {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}})
    team.pod([team.claim()], nodeName=low.name)
    too_large = team.pod(team.wait_until_refused(None, 4))
    wait_for(lambda: outcome(lab.api.get(f"{team.pods_path}/{too_large['metadata']['name']}")), "refused")

    Team(lab, name="promised-quota").create_quota({SLOTS: 5})
    template = {"metadata": {"labels": {"app": "scaler"}}}
    template["spec"] = {"containers": [{"name": "main", "image": "cluster-autoscaler:v1.34.1"}]}
    spec = {"selector": {"matchLabels": {"app": "scaler"}}, "template": template}
    lab.create("apps/v1", "Deployment", {"name": "scaler", "namespace": team.namespace}, spec=spec)
    return [f"pod/{team.namespace}/{pod['metadata']['name']}" for pod in (stuck, too_large)]


def fleet_outputs(lab, pods):
    stuck, too_large = pods
    commands = {
        "audit": ["audit"],
        "status-by-zone": ["status", "--by=zone"],
        "status-by-namespace": ["status", "--by=namespace"],
        "fit-drain": ["fit", "--drain", "promised-full", "--by=zone"],
        "fit-volumes": ["fit", "--volumes=1", f"--driver={EBS}", "--by=zone"],
        "explain-pod-stuck": ["explain", stuck],
        "explain-pod-unschedulable": ["explain", too_large],
        "quota-controller-down": ["quota"],
    }
    return _outputs(lab, commands)


def planning_outputs(lab):
    """Of the troubled fleet, from the reports that came with 0.2."""
    commands = {
        "status-by-pool": ["status", "--by=pool"],
        "fit-each": ["fit", "--each=node"],
        "fit-add-like": ["fit", "--drain", "promised-full", "--add-like=promised-roomy"],
        "explain-claim": ["explain", "pvc/promised/claim0"],
        "explain-volume": ["explain", "pv/promised-pv1"],
    }
    return _outputs(lab, commands)


def start_rescue_dry_run(lab):
    """Returns the leader."""
    lab.cleanup.callback(lab.api.delete, controller_lease(chart.NAMESPACE))
    return Controller(lab, {"rescue": {"enabled": True, "dryRun": True}}, ["--rescue-dry-run"]).start().leader()


def quota_outputs(lab):
    """Of a project with one member, and a namespace whose own quota only warns."""
    project = Project(lab, {SLOTS: 10}, {SLOTS: 4}, name="promised")
    member, outsider = project.add(name="promised-member"), Team(lab, name="promised-outsider")
    metadata = {"name": "slots", "namespace": outsider.namespace, "annotations": {names.MODE_ANNOTATION: names.WARN}}
    lab.create("v1", "ResourceQuota", metadata, spec={"hard": {SLOTS: 2}})
    outsider.wait_until_enforced("slots")
    for team in (member, outsider):
        team.pod([team.claim()], schedulerName="none")
    wait_for(lambda: (project.status("used", SLOTS), outsider.used()), ("1", "1"))
    commands = {
        "quota": ["quota"],
        "quota-in": ["quota", f"--in={member.namespace}"],
        "quota-preview": ["quota", f"--preview={outsider.namespace}", project.name],
    }
    return _outputs(lab, commands)


def learning_node(lab):
    """Each of its CSI drivers says 256, and has as many volumes attached as the cloud allows."""
    node = lab.ec2_node(name="promised-learner")
    for driver in ATTACHED:
        node.add_driver(driver, answer=256)
    volumes = [f"kubernetes.io/csi/{driver}^{number}" for driver, count in ATTACHED.items() for number in range(count)]
    status = {"volumesAttached": [{"name": name, "devicePath": ""} for name in volumes], "volumesInUse": volumes}
    lab.api.patch(f"{node.path}/status", {"status": status})
    return node
