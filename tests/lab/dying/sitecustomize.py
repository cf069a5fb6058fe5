"""On PYTHONPATH, this kills the product after write number DIE_AFTER_WRITES. Events and the Lease do not count."""

import itertools
import os
import signal

from nodeagent.kube.api import Api

_call = Api._call
_writes = itertools.count(1)


def _call_then_die(self, method, path, query, *rest):
    reply = _call(self, method, path, query, *rest)
    is_write = method != "GET" and "dryRun" not in query and "/events" not in path and "/leases" not in path
    if is_write and next(_writes) == int(os.environ["DIE_AFTER_WRITES"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return reply


Api._call = _call_then_die
