"""`make demo`: the real agent, API server and scheduler, with a simulated EC2 host and CSI plugin."""

from nodeagent.base.names import EBS
from tests.lab.control_plane import MUTABLE
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.waiting import wait_for

PODS = 28


def demo(lab):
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


if __name__ == "__main__":
    print(f"Starting etcd, kube-apiserver and kube-scheduler {MUTABLE.version} on loopback\n", flush=True)
    with plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
        demo(lab)
