"""The real Kubernetes programs, fetched once from conda-forge. `python -m tests.lab.binaries` fetches them."""

import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "volume-limits"
CURRENT, OLD = "1.34.3", "1.31.4"
PACKAGES = {
    "tools": ["etcd==3.4.16", f"kubernetes-client=={CURRENT}", "kubernetes-helm==4.2.0"],
    CURRENT: [f"kubernetes-server=={CURRENT}"],
    OLD: [f"kubernetes-server=={OLD}"],
    "python": ["python=3.13"],  # Fetched only by the test that needs it.
}


def program(name, group="tools"):
    return str(_installed(group) / "bin" / name)


@functools.cache
def _installed(group):
    prefix = CACHE / group
    marker = prefix / "packages.txt"
    wanted = "\n".join(PACKAGES[group])

    def is_complete():
        return marker.exists() and marker.read_text() == wanted

    if not is_complete():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_complete():
                print(f"Fetching {', '.join(PACKAGES[group])} (once)", file=sys.stderr)
                fetch = Path(__file__).with_name("fetch.py")
                subprocess.run([sys.executable, "-P", fetch, prefix, *PACKAGES[group]], check=True)
                marker.write_text(wanted)
    return prefix


if __name__ == "__main__":
    for name in ("tools", CURRENT, OLD):
        _installed(name)
