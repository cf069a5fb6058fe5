"""What is loaded, and when."""

import sys
import tomllib
from importlib.metadata import version

import pytest

from nodeagent import findings
from nodeagent.cli.main import COMMANDS, main
from tests.lab import REPOSITORY
from tests.lab.process import run
from tests.lab.released import LATEST


def test_the_driver_interface_is_declared_and_loads_no_kubernetes():
    loaded = run(sys.executable, "-c", "import sys, nodeagent.findings; print(*sys.modules)").stdout.split()
    assert "nodeagent.findings" in loaded
    assert "kubernetes" not in loaded
    assert set(LATEST.frozen("driver-interface.json")) <= set(findings.__all__) <= set(vars(findings))


def test_help_loads_no_command_and_no_library_but_click():
    code = (
        "import sys; from nodeagent.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = set(run(sys.executable, "-c", code).stdout.splitlines()[-1].split())
    assert "click" in loaded
    assert loaded & {"nodeagent.cli.status", "kubernetes", "msgspec", "pydantic", "urllib3", "yaml"} == set()


@pytest.mark.parametrize(("name", "summary"), COMMANDS.items())
def test_a_commands_summary_is_how_its_own_help_begins(name, summary):
    assert main.get_command(None, name).help.startswith(summary)


def test_the_client_library_whose_private_parts_we_use_has_an_upper_bound():
    dependencies = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    major = int(version("kubernetes").partition(".")[0])
    assert f"kubernetes>={major},<{major + 1}" in dependencies


def test_the_typed_client_is_loaded_only_for_a_driver_that_asks_for_it():
    code = """
import sys
from nodeagent.base.client_library import kubernetes
print("kubernetes.client.api_client" in sys.modules)
print(isinstance(kubernetes.config.kube_config.ApiClient(), kubernetes.client.ApiClient))
"""
    assert run(sys.executable, "-c", code).stdout.split() == ["False", "True"]
