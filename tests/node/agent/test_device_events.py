"""The sandbox hears only the kernel events of its own network, so no other test's disks disturb this one."""

import pyudev

from nodeagent.host.events import DeviceEvents
from tests.lab.process import run


def test_a_pods_network_interface_is_no_reason_to_rescan():
    events = DeviceEvents()
    witness = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
    witness.start()
    run("ip", "link", "add", "pod0", "type", "veth", "peer", "name", "pod1")
    run("ip", "link", "delete", "pod0")
    assert "net" in {device.subsystem for device in iter(lambda: witness.poll(0), None)}
    assert not events.any_during(0.1)
