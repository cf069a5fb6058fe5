"""What is loaded, and when."""

import sys

import pytest

from nodeagent import findings
from nodeagent.cli.main import COMMANDS, main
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


def test_quantities_and_proxies_need_no_kubernetes():
    code = """
import sys
from nodeagent.base.quantities import quantity
from nodeagent.kube import api, connection
print(quantity("1k"), connection.proxy_from_environment("https://api.example"), "kubernetes" in sys.modules)
"""
    env = {"https_proxy": "127.0.0.1:1", "no_proxy": "example"}
    assert run(sys.executable, "-c", code, env=env).stdout.split() == ["1000", "None", "False"]
