import contextlib
import functools

import pytest

pytest.register_assert_rewrite("tests.lab")

from tests.lab import control_plane, quota  # noqa: E402
from tests.lab.attaching import attaching_plane  # noqa: E402
from tests.lab.hosts import Host, short_folder  # noqa: E402
from tests.lab.lab import Lab, plane_with_chart  # noqa: E402


@pytest.fixture(scope="session")
def shared_plane():
    """Gives the control plane of a flavour, started at its first use."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda flavour: stack.enter_context(plane_with_chart(flavour)))


def _lab_fixture(name, flavour):
    @pytest.fixture(name=name)
    def fixture(shared_plane):
        with Lab(shared_plane(flavour)) as lab:
            yield lab

    return fixture


lab = _lab_fixture("lab", control_plane.MUTABLE)
immutable_lab = _lab_fixture("immutable_lab", control_plane.IMMUTABLE_WITH_POLICY)
old_lab = _lab_fixture("old_lab", control_plane.OLD)


@pytest.fixture
def any_lab(request, shared_plane):
    """Parametrise it indirectly, with flavours."""
    with Lab(shared_plane(request.param)) as lab:
        yield lab


@pytest.fixture(scope="session")
def shared_quota_controller():
    with quota.running_controller() as controller:
        yield controller


@pytest.fixture
def quota_lab(shared_quota_controller):
    """Beside two replicas of the controller, and a controller manager."""
    with Lab(shared_quota_controller.lab.plane) as lab:
        lab.controller = shared_quota_controller.start(2)
        lab.log_folders.append(lab.controller.lab.folder)
        yield lab


@pytest.fixture(scope="session")
def shared_attaching_plane():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda flavour: stack.enter_context(attaching_plane(flavour)))


@pytest.fixture
def attaching_lab(request, shared_attaching_plane):
    """Beside the attach/detach and workload controllers. It may be parametrised indirectly, with flavours."""
    with Lab(shared_attaching_plane(getattr(request, "param", control_plane.MUTABLE))) as lab:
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
