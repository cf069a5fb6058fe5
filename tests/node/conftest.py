import pytest

from tests.lab.kubelet import containerd


@pytest.fixture(scope="session", autouse=True)
def container_runtime():
    with containerd() as process:
        yield process
