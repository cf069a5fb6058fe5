"""Whether a Lease has a live holder, for those who may only read."""

import time
from collections.abc import Callable

from nodeagent.base.objects import Json, dig, parse_timestamp

RENEWALS_IN_A_LEASE = 5


def is_held(read_lease: Callable[[], Json | None]) -> bool:
    """Whether a live replica holds the Lease.

    A Lease that looks old is read again, since our clock may differ from the leader's.
    """
    spec: Json = dig(read_lease(), "spec") or {}
    if not spec:
        return False
    duration = spec.get("leaseDurationSeconds", 0)
    if spec.get("holderIdentity") and abs(time.time() - parse_timestamp(spec["renewTime"])) < duration:
        return True
    time.sleep(min(duration / RENEWALS_IN_A_LEASE + 1, 15))
    later = dig(read_lease(), "spec")
    return later != spec and bool(dig(later, "holderIdentity"))
