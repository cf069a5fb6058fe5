"""Each page's commands, pasted in their order, with real helm, the real image and a real kubelet."""

import json

import pytest
import yaml

from nodeagent.base.names import EBS
from nodeagent.kube.api import Api
from tests.lab import REPOSITORY, chart, image
from tests.lab.control_plane import IMMUTABLE, MUTABLE
from tests.lab.install import cluster_with_image
from tests.lab.karpenter import Karpenter
from tests.lab.kubelet import KubeletNode, ctr
from tests.lab.lab import denial
from tests.lab.manual import DOCS, MANUAL, Reader, commands_of
from tests.lab.waiting import wait_for
from tools import manifest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

REGISTRY_IMAGE = "registry.example.com/volume-limits"
REPORTED = 26
INSTALL, GATE, PLAIN = (
    DOCS / name for name in ("get-started/install.md", "tasks/check-a-manifest.md", "tasks/deploy-in-other-ways.md")
)
OTHER_PAGES = [
    page
    for page in MANUAL
    if page not in (INSTALL, GATE, PLAIN) and any(command.needs_a_cluster for command in commands_of(page))
]


@pytest.fixture
def node(request):
    """The image is on the node under the names that the manual gives it, so nothing is pulled."""
    with cluster_with_image(getattr(request, "param", MUTABLE)) as lab:
        for name in (REGISTRY_IMAGE, "docker.io/library/volume-limits"):
            ctr("images", "tag", "--force", image.PRODUCT, f"{name}:{manifest.version()}")
        node = KubeletNode(lab, name="ip-10-0-1-17")
        node.add_driver(answer=REPORTED)
        yield node


@pytest.mark.parametrize("node", [MUTABLE, IMMUTABLE], ids=["in-place", "swapped"], indirect=True)
def test_the_install_page_observes_enforces_switches_off_and_leaves_nothing(node):
    reader = Reader(INSTALL, node.lab)
    reader.run_through("helm install")
    node.lab.set_rules({"driver": EBS, "reserve": 2})  # This machine is no cloud's, so a rule makes the difference.
    assert "The limit is 24, and the CSINode count is 26" in reader.run_through("volume-limits status")

    reader.run_through("observeOnly=false")
    reader.run_through("rollout status")
    wait_for(lambda: (node.count(), node.reason()), (24, "Enforced"), timeout=90)
    assert "no problems found" in reader.run_through("volume-limits status")

    reader.run_through("observeOnly=true")
    reader.run_through("rollout status")
    wait_for(lambda: (node.count(), node.taints()), (REPORTED, []))
    assert "(ObserveOnly)" in reader.run_through("volume-limits status")

    assert "No node has anything to prune" in reader.run_through("prune --dry-run")
    assert (node.count(), node.report(), node.csinode_annotations()) == (REPORTED, {}, {})
    reader.finish()


def test_the_account_for_ci_may_judge_a_manifest_and_does_not_obstruct_the_chart(node):
    lab = node.lab
    reader = Reader(GATE, lab)
    reader.finish()
    kubeconfig = reader.folder / "ci.kubeconfig"
    assert [user["name"] for user in yaml.safe_load(kubeconfig.read_text())["users"]] == ["ci"]
    assert kubeconfig.stat().st_mode & 0o777 == 0o600
    wait_for(lambda: denial(Api(str(kubeconfig)).get, node.path), None)
    lab.namespace("shop")
    fit = ("fit", "-f", REPOSITORY / "examples/kafka.yaml", "-o", "json")
    as_admin, as_ci = (json.loads(lab.cli(*fit, kubeconfig=each, check=False).stdout) for each in (None, kubeconfig))
    assert as_ci == as_admin
    chart.install(lab.plane, {})


def test_the_plain_manifest_runs_an_agent_and_leaves_nothing(node):
    reader = Reader(PLAIN, node.lab)
    reader.run_through("kubectl apply")
    wait_for(node.limit, REPORTED, timeout=120)
    reader.run_through("prune")
    assert (node.published(), node.report()) == ({}, {})
    reader.finish()


@pytest.mark.parametrize("page", OTHER_PAGES, ids=lambda page: page.stem)
def test_every_command_of_a_page_succeeds(node, page):
    lab = node.lab
    Karpenter(lab)
    for name in ("shop", "search"):
        lab.namespace(name)
    lab.plane.kubectl("label", "node", node.name, "pool=db")
    chart.install(lab.plane, {"image": {"repository": REGISTRY_IMAGE}}, "--wait", "--timeout=4m")
    Reader(page, lab).finish()
