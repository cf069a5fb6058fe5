"""The manual's story on its example cluster: a stuck pod, its fix, and agents that observe and then enforce."""

import re

from tests.lab import REPOSITORY, chart
from tests.lab.control_plane import MUTABLE
from tests.lab.example import FULL, SAVED, SPARE, example_cluster
from tests.lab.golden import assert_golden
from tests.lab.saving import live, saved
from tests.lab.waiting import wait_for


def test_the_saved_example_is_that_cluster_and_the_agents_correct_it():
    with example_cluster(MUTABLE) as example:
        lab, nodes = example.lab, example.statuses.nodes
        explain = ("explain", "pod", "orders-0", "-n", "shop")
        for arguments in (("fit", "-f", REPOSITORY / "examples/kafka.yaml"), explain):
            assert live(lab, *arguments) == saved(SAVED, *arguments)

        example.paste(re.findall(r"kubectl .*", saved(SAVED, *explain)[1]))
        wait_for(lambda: example.places("orders"), [(SPARE, "Running")])
        nodes[SPARE].host.add_ebs_disk(example.volume_of("data-orders-0"))
        example.kubectl("uncordon", FULL)
        wait_for(lambda: len(example.attachments()), 49)

        chart.install(lab.plane, {"agent": {"observeOnly": True}})
        lab.wait_for_holder(True)
        agents = [node.start_agent("--observe-only") for node in nodes.values()]
        assert_golden("status-observing.txt", lab.cli("status").stdout)
        assert_golden("explain-observed.txt", lab.cli("explain", FULL).stdout.partition("\n  DEVICE")[0])

        chart.install(lab.plane, {"agent": {"observeOnly": False}})
        for agent, node in zip(agents, nodes.values(), strict=True):
            agent.stop()
            node.start_agent()
        wait_for(nodes[FULL].reason, "Enforced")
        assert_golden("status-enforced.txt", lab.cli("status").stdout)
