"""Runs in the sandbox. Prints the seconds that a real kubelet takes to pass on a driver's new answer."""

import time

from tests.lab.control_plane import MUTABLE
from tests.lab.kubelet import KubeletNode, containerd
from tests.lab.lab import Lab, plane_with_chart
from tests.lab.waiting import wait_for
from tools.bench import timed

PERIOD = 10

with containerd(), plane_with_chart(MUTABLE) as plane, Lab(plane) as lab:
    node = KubeletNode(lab)
    plugin = node.add_driver(answer=20, nodeAllocatableUpdatePeriodSeconds=PERIOD)
    plugin.answer += 1
    wait_for(node.count, plugin.answer)
    for phase in (0.1, 0.3, 0.5, 0.7, 0.9):  # Changes fall evenly over the period.
        time.sleep(phase * PERIOD)
        plugin.answer += 1
        print(timed(wait_for, node.count, plugin.answer))
