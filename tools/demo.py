"""`make demo`: the real product and control plane, with simulated hosts, CSI plugins and attacher."""

from nodeagent.base.names import EBS
from tests.lab.attaching import Cloud, attaching_plane, start_rescue
from tests.lab.control_plane import MUTABLE
from tests.lab.lab import Lab
from tests.lab.waiting import wait_for

PODS = 28


def known_machine(lab):
    node = lab.ec2_node("m5.large", interfaces=3, disks=2, name="ip-10-0-1-17")
    node.add_driver(EBS, answer=26)

    def show(step, count):
        wait_for(node.count, count)
        lab.workloads.clear()
        placed = lab.workloads.offer(node, PODS)
        print(f"  {step:<44} the scheduler places {placed} of {PODS} pods", flush=True)
        assert placed == count

    print("An m5.large has 27 slots. Its root, a forgotten disk and 2 extra interfaces take 4, which leaves 23.")
    print("Its CSI driver says 26. Each pod wants one volume.\n")
    show("Without the agent (3 would hang):", 26)
    node.start_agent()
    show("With the agent:", 23)
    node.host.add_interface()
    show("An interface is plugged in:", 22)
    lab.set_rules({"driver": EBS, "instanceTypes": ["m5.*"], "reserve": 2})
    show("A rule reserves 2 slots on m5.*:", 20)

    print("\n$ volume-limits status")
    print(lab.cli("status").stdout, end="")


def unknown_cloud(lab):
    print("\nA cloud that no table knows holds 5 volumes a node, and its CSI driver says 256. Rescue is on.\n")
    start_rescue(lab)
    cloud = Cloud(lab, "disks.example", "shop")
    full, other = cloud.node(holds=5, name="full"), cloud.node(name="spare")
    cloud.fill(full, 5)
    full.start_agent()
    cloud.workload("StatefulSet", "db", full)

    def show(step, seen):
        print(f"  {step:<44} {seen}", flush=True)

    wait_for(lambda: cloud.attacher.refused_at)
    show("A sixth volume is refused:", f"db-0 hangs on the node {cloud.places('db')[0][0]}")
    wait_for(lambda: full.count(cloud.driver), 5)
    show("The agent learns from that:", f"the node's count is {full.count(cloud.driver)}")
    wait_for(lambda: cloud.places("db"), [(other.name, "Running")])
    show(f"The controller evicts {', '.join(cloud.evictions())}:", f"it runs on the node {other.name}")


if __name__ == "__main__":
    print(f"Starting etcd and a Kubernetes {MUTABLE.version} control plane on loopback\n", flush=True)
    with attaching_plane(MUTABLE) as plane:
        for act in (known_machine, unknown_cloud):
            with Lab(plane) as lab:
                act(lab)
