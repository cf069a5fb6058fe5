"""Runs the product as a pod does: with a service account's files and KUBERNETES_SERVICE_HOST, and no kubeconfig."""

import shutil

from tests.lab.chart import NAMESPACE
from tests.lab.process import VOLUME_LIMITS

# The mount is private to the process. The last --kubeconfig wins, so the lab's own flag has no effect.
_SCRIPT = """#!/usr/bin/env -S unshare --map-root-user --mount sh
set -e
mount -n -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io
ln -s '{folder}' /var/run/secrets/kubernetes.io/serviceaccount
export KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={port} KUBECONFIG='{folder}/absent'
exec '{program}' "$@" --kubeconfig=
"""


def program_in_pod(plane, folder, token):
    """A program to start in the place of `volume-limits`. The service account's files are in `folder`."""
    folder.mkdir()
    shutil.copy(plane.ca_file, folder / "ca.crt")
    (folder / "token").write_text(token)
    (folder / "namespace").write_text(NAMESPACE)
    program = folder / "volume-limits"
    program.write_text(_SCRIPT.format(folder=folder, port=plane.port, program=VOLUME_LIMITS))
    program.chmod(0o755)
    return program
