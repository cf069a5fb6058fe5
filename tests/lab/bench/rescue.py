"""How soon a stuck pod is replaced, beside the kubelet's own remedy."""

import json
import statistics
import sys

from tests.lab import sandbox
from tests.lab.bench import report
from tests.lab.process import run


def stuck_pods():
    measured = json.loads(
        run(sys.executable, "-m", sandbox.__name__, "-m", "tests.lab.bench.stuck_pod", timeout=1200).stdout
    )
    kubelet = measured["kubelet"]
    report("first refusal to replacement bound, by the kubelet alone", f"{kubelet:.0f} s")
    for kind, seconds in measured["rescue"].items():
        median, slowest = statistics.median(seconds), max(seconds)
        figures = f"median {median:.1f} s ({kubelet / median:.1f}x sooner), "
        figures += f"slowest {slowest:.1f} s ({kubelet / slowest:.1f}x)"
        report(f"the same with rescue, for a {kind}", figures, slowest <= min(30, kubelet / 4))
