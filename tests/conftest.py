import pytest

pytest.register_assert_rewrite("tests.lab")

from tests.lab.hosts import Host  # noqa: E402
from tests.lab.lab import Lab, short_folder  # noqa: E402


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
