import contextlib
import os

import pytest

pytest.register_assert_rewrite("tests.lab")

from tests.lab import control_plane, quota  # noqa: E402
from tests.lab.applying import applying_plane  # noqa: E402
from tests.lab.attaching import attaching_plane  # noqa: E402
from tests.lab.hosts import Host, short_folder  # noqa: E402
from tests.lab.lab import Lab, plane_with_chart  # noqa: E402
from tests.lab.moving import moving_plane  # noqa: E402
from tests.lab.provisioning import binding_plane  # noqa: E402

# The workers keep every core busy, and then a Go program's further threads only spin.
os.environ["GOMAXPROCS"] = "1"

WITH_CONTROLLERS = ("attaching_lab", "moving_lab", "binding_lab", "quota_lab", "applying_lab")
LAB_FIXTURES = ("lab", "any_lab", "immutable_lab", "old_lab", *WITH_CONTROLLERS)
FLAVOURS = {"immutable_lab": control_plane.IMMUTABLE_WITH_POLICY, "old_lab": control_plane.OLD}


def pytest_collection_modifyitems(items):
    """Tests that can share a control plane run in a row."""

    def plane_of(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        name = next((name for name in reversed(LAB_FIXTURES) if name in item.fixturenames), None)
        if name is None:
            return ()
        kind = name if name in WITH_CONTROLLERS else "lab"
        return kind, repr(given.get(name) or FLAVOURS.get(name, control_plane.MUTABLE))

    items.sort(key=plane_of)


@pytest.fixture(scope="session")
def shared():
    """Keeps what was last started for the next test. Only that, since even idle control planes slow the rest."""
    running = {}
    with contextlib.ExitStack() as stack:

        def share(start, *arguments):
            if (start, arguments) not in running:
                running.clear()
                stack.close()
                running[start, arguments] = stack.enter_context(start(*arguments))
            return running[start, arguments]

        yield share


def _lab_fixture(name, start=plane_with_chart):
    """It may be parametrised indirectly, with flavours."""

    @pytest.fixture(name=name)
    def fixture(request, shared):
        flavour = getattr(request, "param", FLAVOURS.get(name, control_plane.MUTABLE))
        with Lab(shared(start, flavour)) as lab:
            yield lab

    return fixture


lab, any_lab, immutable_lab, old_lab = map(_lab_fixture, ("lab", "any_lab", "immutable_lab", "old_lab"))
attaching_lab = _lab_fixture("attaching_lab", attaching_plane)  # Beside the attach/detach and workload controllers.
moving_lab = _lab_fixture("moving_lab", moving_plane)  # Also beside those that roll pods out and notice dead nodes.
binding_lab = _lab_fixture("binding_lab", binding_plane)  # Also beside those that bind claims.


@pytest.fixture
def quota_lab(shared):
    """Beside two replicas of the controller, and a controller manager."""
    controller = shared(quota.running_controller)
    with Lab(controller.lab.plane) as lab:
        lab.controller = controller.start(2)
        lab.log_folders.append(lab.controller.lab.folder)
        yield lab


@pytest.fixture
def applying_lab(shared):
    """Beside the controllers of workloads, claims and quotas, ours among them."""
    with Lab(shared(applying_plane).lab.plane) as lab:
        yield lab


@pytest.fixture
def own_lab():
    """On a control plane that the test may break."""
    with plane_with_chart(control_plane.MUTABLE) as plane, Lab(plane) as lab:
        yield lab


@pytest.fixture
def host():
    with short_folder() as root:
        yield Host(root)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure shows the logs of the processes that the test started."""
    report = yield
    if report.failed and call.when == "call":
        for lab in item.funcargs.values():
            if isinstance(lab, Lab):
                report.sections += lab.logs().items()
    return report
