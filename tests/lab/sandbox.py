"""`python -m tests.lab.sandbox ARGUMENTS` runs Python in namespaces of its own, where a kubelet changes nothing.

A kubelet writes sysctls, cgroups and mounts. In here those are read-only or private, and the only network is loopback.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

NODE_ADDRESS = "192.0.2.10"
API_SERVICE_ADDRESS = "198.51.100.1"
MARKER = "VOLUME_LIMITS_SANDBOX"
_UNSHARE = ["unshare", "--user", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]
_AWAIT_IDS = 'until grep -q . /proc/self/gid_map; do sleep 0.02; done; exec "$@"'
_SET_UP = f"""
set -e
ip link set lo up
ip address add {NODE_ADDRESS}/32 dev lo
ip address add {API_SERVICE_ADDRESS}/32 dev lo
hostname localhost
for folder in /run /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs $folder; done
mkdir /var/lib/kubelet
mount -n --bind /var/lib/kubelet /var/lib/kubelet
mount -n --make-rshared /var/lib/kubelet
mount -n --rbind /tmp /tmp
# runc may mount /proc only where a whole one is visible.
mkdir /run/proc
mount -n -t proc proc /run/proc
mount -n --bind /proc/sys /proc/sys
mount -n --bind /run/proc/sys/net /proc/sys/net  # These belong to the sandbox's own network.
for folder in / /sys /proc/sys $(findmnt -n -l -o TARGET -t cgroup,cgroup2); do
  mount -n -o remount,bind,ro $folder
done
exec "$@"
"""


def obstacle():
    """Why the sandbox cannot run here, if it cannot."""
    if missing := [name for name in ("unshare", "ip", "containerd", "runc") if not shutil.which(name)]:
        return f"{', '.join(missing)} (Debian: util-linux, iproute2, containerd, runc)"
    if not cni_folder():
        return "the CNI plugins (Debian: containernetworking-plugins)"
    tried = subprocess.run([*_UNSHARE, "--map-root-user", "--mount-proc", "true"], capture_output=True, text=True)
    return f"user namespaces ({tried.stderr.strip()})" if tried.returncode else None


def cni_folder():
    return next((path for path in ("/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin") if os.path.isdir(path)), None)


def run_inside(arguments):
    inner = ["sh", "-c", _SET_UP, "sh", sys.executable, *arguments]
    env = os.environ | {MARKER: "1", "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": "/tmp"}
    if os.geteuid() != 0:
        return subprocess.call([*_UNSHARE, "--map-root-user", "--mount-proc", *inner], env=env)

    # Real pods need more ids than one, and only root can map them.
    with subprocess.Popen([*_UNSHARE, "--mount-proc", "sh", "-c", _AWAIT_IDS, "sh", *inner], env=env) as child:
        while child.poll() is None and os.readlink(f"/proc/{child.pid}/ns/user") == os.readlink("/proc/self/ns/user"):
            os.sched_yield()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child.pid}/{name}").write_text("0 0 65536\n")
    return child.returncode


if __name__ == "__main__":
    if problem := obstacle():
        sys.exit(f"The node lab cannot run here: it needs {problem}")
    sys.exit(run_inside(sys.argv[1:]))
