"""What the agent writes on the Node, and when."""

import os
import time

from nodeagent.base.names import EBS
from tests.lab.clouds import CannedServer, ec2_metadata
from tests.lab.hosts import kernel_events
from tests.lab.needs import need, need_program
from tests.lab.node import EBS_KEY
from tests.lab.packages import install_drivers
from tests.lab.waiting import wait_for

OTHER, OTHER_KEY = "other.csi.example", "attachable-volumes-csi-other.csi.example"


def both_sections(keys):
    return {"status": {"capacity": keys, "allocatable": keys}}


def test_an_idle_agent_writes_nothing_and_neither_does_a_restarted_one(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver()
    lab.set_rules({"driver": EBS, "reserve": 1})
    agent = node.start_agent()
    wait_for(lambda: len(agent.writes()), 3)  # The count, the status and an Event.
    agent.wait_for_scans(5)
    assert len(agent.writes()) == 3
    assert agent.stop() == 0
    assert (node.limit(), node.count()) == (24, 24)

    again = node.start_agent()
    again.wait_for_scans()
    assert again.writes() == []
    assert node.events("LimitChanged") == [
        "ebs.csi.aws.com has the limit 24 (the CSI driver reports 26). Now: slots on m5.large, shared with network "
        "interfaces (27), 1 disk that Kubernetes did not attach (-1), 1 network interface beyond the first (-1), "
        "reserved by a rule (-1)"
    ]


def test_the_agent_asks_only_for_what_concerns_its_node(lab):
    node = lab.ec2_node()
    agent = node.start_agent()
    wait_for(lambda: sum(request["verb"] == "watch" for request in agent.requests()), 4)
    listed = {request["requestURI"].rpartition("/")[2] for request in agent.requests() if request["verb"] == "list"}
    assert listed == {
        f"nodes?fieldSelector=metadata.name%3D{node.name}&limit=500",
        f"csinodes?fieldSelector=metadata.name%3D{node.name}&limit=500",
        "csidrivers?limit=500",
        "configmaps?labelSelector=volumelimits.io%2Foverrides&limit=500",
    }


def test_a_deleted_rule_takes_its_keys_and_leaves_those_of_others(lab):
    node = lab.node()
    foreign = {"attachable-volumes-csi-foreign.example": "7"}
    node.patch_status(both_sections(foreign))
    rules = lab.set_rules({"driver": OTHER, "limit": 5, "capacity": "10Ti"})
    node.start_agent()
    assert node.published() == foreign | {OTHER_KEY: "5", "attachable-capacity-csi-other.csi.example": str(10 * 2**40)}
    assert node.report()["version"] == 1
    assert node.report()["keys"] == ["attachable-capacity-csi-other.csi.example", OTHER_KEY]

    lab.delete(rules)
    wait_for(node.published, foreign)


def test_a_deleted_rule_gives_the_count_back_to_the_driver(lab):
    node = lab.node()
    node.add_driver(OTHER, answer=0)
    rules = lab.set_rules({"driver": OTHER, "limit": 5})
    node.start_agent()
    assert node.count(OTHER) == 5
    lab.delete(rules)
    wait_for(node.published, {})
    assert (node.count(OTHER), node.csinode_annotations()) == (None, {})


def test_keys_that_someone_changes_or_removes_are_restored(lab):
    node = lab.ec2_node()
    node.start_agent()
    for tampered in ("99", None):
        node.patch_status(both_sections({EBS_KEY: tampered}))
        wait_for(node.limit, 26)


def test_a_large_number_that_the_server_abbreviates_is_written_once(lab):
    node = lab.node()
    lab.set_rules({"driver": OTHER, "limit": 1000})
    agent = node.start_agent()
    agent.wait_for_scans()
    assert node.published() == {OTHER_KEY: "1k"}
    assert agent.writes().count(f"{node.path}/status") == 1


def test_a_broken_config_map_gives_one_clear_event_and_changes_no_limit(lab):
    node = lab.ec2_node()
    node.add_driver()
    lab.set_rules({"driver": EBS, "reserve": 6})
    agent = node.start_agent()

    lab.set_rules({"driver": EBS, "reserv": 1})
    (message,) = wait_for(lambda: node.events("SourceFailed"))
    assert "ConfigMap overrides, key rules.yaml, line 3: rule 1, field 'reserv'" in message
    assert "the nearest valid one is 'reserve'" in message
    assert (node.limit(), node.count()) == (20, 20)
    assert agent.metric("source_up", source="override") == 0

    agent.kill()
    agent = node.start_agent()
    assert (node.limit(), node.count()) == (20, 20)
    node.host.add_interface()
    wait_for(node.limit, 19)

    lab.set_rules({"driver": EBS, "reserve": 1})
    wait_for(node.limit, 24)
    assert agent.metric("source_up", source="override") == 1
    assert len(node.events("SourceFailed")) == 1


def test_a_new_label_brings_its_rule(lab):
    node = lab.ec2_node()
    lab.set_rules({"driver": EBS, "nodeSelector": {"pool": "db"}, "limit": 9})
    lab.set_rules({"driver": EBS, "limit": 1}, name="unlabelled", labelled=False)
    node.start_agent("--rescan-interval=600")
    assert node.limit() == 26
    lab.api.patch(node.path, {"metadata": {"labels": {"pool": "db"}}})
    wait_for(node.limit, 9)


def test_once_prints_the_keys_and_a_dry_run_writes_nothing(lab):
    node = lab.ec2_node(interfaces=2)
    node.add_driver()
    before = node.read(), node.csinode()
    printed = f"{EBS_KEY}=25\nattachable-volumes-aws-ebs=25\n"
    assert node.run_once("--dry-run").stdout == printed
    assert (node.read(), node.csinode()) == before
    assert node.run_once().stdout == printed
    assert (node.limit(), node.count()) == (25, 25)


def test_an_agent_without_its_node_is_not_ready_and_once_fails(lab):
    node = lab.ec2_node()
    lab.api.delete(node.path)
    failed = node.run_once(check=False)
    assert failed.returncode == 1
    assert f"there is no Node named '{node.name}'" in failed.stderr

    agent = node.start_agent(ready=False)
    wait_for(lambda: agent.status_of("/readyz"), 503)
    assert agent.status_of("/healthz") == 200


def test_metrics_show_the_limit_its_use_and_what_is_foreign(lab):
    node = lab.ec2_node(interfaces=3, disks=2)
    node.add_driver()
    node.list_volumes(EBS, attached=["vol-1", "vol-2"], in_use=["vol-2", "vol-3"])
    agent = node.start_agent()
    assert agent.metric("slots", driver=EBS) == 23
    assert agent.metric("slots_used", driver=EBS) == 3
    assert agent.metric("foreign_slots", driver=EBS, kind="disk") == 2
    assert agent.metric("foreign_slots", driver=EBS, kind="interface") == 2
    assert agent.metric("enforced", driver=EBS) == 1
    assert [agent.metric("source_up", source=name) for name in ("ebs", "gce", "csi", "override", "api")] == [1] * 5


def test_an_unknown_type_says_so_in_the_report_and_a_metric(lab):
    node = lab.ec2_node("z99.large")
    agent = node.start_agent()
    assert node.published() == {}
    assert node.report()["drivers"][0]["unknownType"] is True
    assert agent.metric("unknown_machine_type", driver=EBS) == 1
    assert "unknown machine type 'z99.large'" in wait_for(lambda: node.events("LimitWarning"))[0]


COUNTING_DRIVER = """
class Driver:
    def inspect(self, node):
        print("scanned", flush=True)
        return []
"""


def test_a_kernel_event_brings_a_rescan_before_the_timer_and_a_storm_only_a_few(lab):
    need(os.geteuid() == 0 and os.path.exists("/dev/loop-control"), "root, to attach a loop device")
    need_program("losetup")
    node = lab.ec2_node()
    plugin = node.add_driver()
    agent = node.start_agent("--rescan-interval=3600", env=install_drivers(lab.folder, counting=COUNTING_DRIVER))
    assert agent.metric("device_events_up") == 1
    wait_for(lambda: node.events("LimitChanged"))

    node.host.add_interface()
    with kernel_events(lab.folder) as send_event:
        send_event()
        wait_for(node.limit, 25)

        scans, started = agent.log.count("scanned"), time.monotonic()
        for _ in range(100):
            time.sleep(0.02)
            send_event()
        node.host.add_interface()
        send_event()
        wait_for(node.limit, 24)
    # At most four a second, and a few that the agent's own writes bring.
    assert 0 < agent.log.count("scanned") - scans <= 4 * (time.monotonic() - started) + 5
    assert plugin.calls["NodeGetInfo"] == 0


def test_without_libudev_the_timer_still_finds_changes(lab):
    (lab.folder / "sitecustomize.py").write_text("import ctypes.util\nctypes.util.find_library = lambda name: None\n")
    node = lab.ec2_node()
    agent = node.start_agent(env={"PYTHONPATH": str(lab.folder)})
    assert agent.metric("device_events_up") == 0
    node.host.add_interface()
    wait_for(node.limit, 25)


def test_the_clouds_answer_is_remembered_in_the_report(lab):
    node = lab.node()
    node.host.as_ec2(xen=True)
    with CannedServer(ec2_metadata("m4.large")) as metadata:
        for _ in range(2):
            node.run_once("--cloud-api", env={"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{metadata.address}"})
            assert node.limit() == 38
    assert metadata.asked.count("/latest/meta-data/instance-type") == 1


def test_the_agent_loads_no_cloud_sdk_no_grpc_and_nothing_of_the_controller(lab):
    node = lab.ec2_node()
    node.add_driver()
    (lab.folder / "sitecustomize.py").write_text(
        "import atexit, sys\nif 'run' in sys.orig_argv:\n    atexit.register(lambda: print(*sys.modules))\n"
    )
    loaded = node.run_once(env={"PYTHONPATH": str(lab.folder)}).stdout.split()
    assert {"drivers.csi.rpc", "drivers.gce.driver"} <= set(loaded)
    unwanted = (
        "boto",
        "google.auth",
        "google.cloud",
        "aiohttp",
        "grpc",
        "oauthlib",
        "requests",
        "nodeagent.controller",
    )
    assert [name for name in loaded if name.startswith(unwanted)] == []
