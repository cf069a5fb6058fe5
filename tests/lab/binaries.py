"""The real Kubernetes programs, fetched once from conda-forge. `python -m tests.lab.binaries` fetches them.

KUBERNETES_BIN may name a folder with the API server, scheduler, controller manager and kubelet of a newer release.
"""

import fcntl
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "volume-limits"
GIVEN = "KUBERNETES_BIN"
CURRENT, OLD = "1.34.3", "1.31.4"
PACKAGES = {
    "tools": ["etcd==3.4.16", f"kubernetes-client=={CURRENT}", "kubernetes-helm==4.2.0"],
    CURRENT: [f"kubernetes-server=={CURRENT}"],
    OLD: [f"kubernetes-server=={OLD}"],
    "python": ["python=3.13"],  # Fetched only by the test that needs it.
}


def program(name, group="tools"):
    if group != GIVEN:
        return str(_installed(group) / "bin" / name)
    path = Path(os.environ[GIVEN]).resolve() / name
    assert path.is_file(), f"{GIVEN} names {path.parent}, which has no {name}"
    return str(path)


def given_release():
    """The release of the programs in KUBERNETES_BIN, as in (1, 36). None where that variable is not set."""
    if not os.environ.get(GIVEN):
        return None
    version = subprocess.run([program("kube-apiserver", GIVEN), "--version"], capture_output=True, check=True).stdout
    return tuple(map(int, re.search(rb"v(\d+)\.(\d+)", version).groups()))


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
