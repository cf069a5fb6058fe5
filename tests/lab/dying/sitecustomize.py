"""On PYTHONPATH, this kills an agent right after its DIE_AFTER_WRITES-th write to a Node or a CSINode."""

import itertools
import os
import signal

from nodeagent.kube.api import Api

_patch = Api.patch
_writes = itertools.count(1)


def _patch_then_die(self, *arguments, dry_run=False):
    reply = _patch(self, *arguments, dry_run=dry_run)
    if not dry_run and next(_writes) == int(os.environ["DIE_AFTER_WRITES"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return reply


Api.patch = _patch_then_die
