"""What each release of Cluster Autoscaler is told to set."""

import pytest

from nodeagent.base.names import NODE_POOL_LABEL, RESCUE_TAINT, STARTUP_TAINT, SWAP_TAINT
from nodeagent.fleet.model.workloads import CSI_AWARE_FLAG as AWARE
from nodeagent.fleet.reports.autoscalers import autoscalers_of, managed_cluster_autoscaler
from nodeagent.kube.saved.dump import Redactor
from nodeagent.kube.saved.kinds import SAVED_KINDS
from tests.unit.fleets import fleet, fleet_of, node

IGNORED = [f"--ignore-taint={key}" for key in (STARTUP_TAINT, SWAP_TAINT, RESCUE_TAINT)]
BY_KIND = [f"--startup-taint={STARTUP_TAINT}", f"--status-taint={SWAP_TAINT}", f"--status-taint={RESCUE_TAINT}"]


def deployment_of(container):
    template = {"spec": {"containers": [container]}}
    return {"kind": "Deployment", "metadata": {"name": "scaler"}, "spec": {"template": template}}


def all_found(container, cluster=(1, 34)):
    """What a dump keeps of the container must give the same answer."""
    kept = Redactor().redacted(SAVED_KINDS["Deployment"], deployment_of(container))
    live = autoscalers_of(fleet_of([deployment_of(container)]), cluster)
    dumped = autoscalers_of(fleet_of([kept] if kept else []), cluster)
    assert live == dumped
    return live


def found(tag, arguments, cluster=(1, 34)):
    (autoscaler,) = all_found({"image": f"registry.example:5000/cluster-autoscaler{tag}", "args": arguments}, cluster)
    return autoscaler


@pytest.mark.parametrize(
    "container",
    [
        {"image": "rancher/hardened-cluster-autoscaler:v1.10.3"},
        {"image": "mirror.example/cluster-autoscaler:v1.9.0", "command": ["/cluster-proportional-autoscaler"]},
        {"image": "quay.io/openshift/origin-cluster-autoscaler-operator:4.18"},
    ],
)
def test_a_program_with_a_similar_name_is_no_autoscaler(container):
    assert all_found(container) == []


@pytest.mark.parametrize(("release", "knows"), [((1, 36), False), ((1, 37), True)])
def test_from_1_37_it_knows_a_new_nodes_limit_by_default(release, knows):
    own, managed = found(":latest", [], release), managed_cluster_autoscaler("configmap/a", release)
    assert (own.knows_new_limits, managed.knows_new_limits) == (knows, knows)


@pytest.mark.parametrize(
    ("tag", "arguments", "settings"),
    [
        (":v1.28.7", [], IGNORED),
        (":v1.28.7", IGNORED[:1], IGNORED[1:]),
        (":v1.29.0", [], BY_KIND),
        (":v1.29.0", IGNORED, []),
        (":v1.34.1", ["--startup-taint", STARTUP_TAINT], BY_KIND[1:]),
        (":v1.34.1", ["-c", f"./cluster-autoscaler --v=4 --status-taint='{SWAP_TAINT}'"], BY_KIND[::2]),
        (":v1.35.0", [], BY_KIND),
        (":v1.36.0", [], [*BY_KIND, AWARE]),
        (":v1.36.0", [AWARE, *BY_KIND], []),
        (":v1.36.0", [f"{AWARE}=false", *BY_KIND], [AWARE]),
        (":v1.37.0", [], BY_KIND),
        (":v1.37.0", [f"{AWARE}=false", *BY_KIND], [AWARE]),
        (":v1.37.0", ["--startup-taint-prefix=volumelimits.io/"], []),
        (":v1.37.0", ["--startup-taint-prefix=example.com/"], BY_KIND),
    ],
)
def test_it_is_told_only_flags_that_it_has_and_that_work(tag, arguments, settings):
    assert list(found(tag, arguments).settings) == settings


@pytest.mark.parametrize(
    ("cluster", "settings"), [((1, 28), IGNORED), ((1, 35), BY_KIND), ((1, 36), [*BY_KIND, AWARE])]
)
@pytest.mark.parametrize("tag", [":latest", "@sha256:12ab"])
def test_an_image_with_no_version_is_taken_to_match_the_cluster(tag, cluster, settings):
    assert list(found(tag, [], cluster).settings) == settings


@pytest.mark.parametrize(
    ("tag", "arguments", "warnings"),
    [
        (":v1.35.0", [AWARE, "--cloud-provider=aws"], 1),
        (":v1.35.2", [f"{AWARE}=True", "--cloud-provider", "azure"], 1),
        (":v1.35.2", [AWARE], 1),
        (":v1.35.2", [AWARE, "--cloud-provider=clusterapi"], 0),
        (":v1.35.2", [AWARE, f"{AWARE}=false"], 0),
        (":v1.35.2", [], 0),
        (":v1.36.0", [AWARE, "--cloud-provider=aws"], 0),
    ],
)
def test_the_flag_earns_a_warning_where_it_stops_scaling_from_zero(tag, arguments, warnings):
    assert len(found(tag, arguments).problems) == warnings


@pytest.mark.parametrize(("cluster", "prefix"), [((1, 28), "ignore-taint"), ((1, 29), "startup-taint")])
def test_where_its_flags_are_fixed_the_taint_gets_a_prefix_that_it_knows(cluster, prefix):
    key = f"{prefix}.cluster-autoscaler.kubernetes.io/volume-limits"
    autoscalers = autoscalers_of(fleet([node(labels={NODE_POOL_LABEL: "spot"})]), cluster, "configmap/a")
    assert (autoscalers[0].startup_taint, [key in each.settings[0] for each in autoscalers]) == (key, [True, True])
