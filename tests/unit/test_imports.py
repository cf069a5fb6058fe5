"""What is loaded, and when."""

import sys

from nodeagent import findings
from tests.lab.process import run
from tests.lab.released import frozen


def test_the_driver_interface_is_declared_and_loads_no_kubernetes():
    loaded = run(sys.executable, "-c", "import sys, nodeagent.findings; print(*sys.modules)").stdout.split()
    assert "nodeagent.findings" in loaded
    assert "kubernetes" not in loaded
    assert set(frozen("driver-interface.json")) <= set(findings.__all__) <= set(vars(findings))
