"""The waits for a part of the cluster that is not there. None has a holder, or ends by itself."""

import functools

from nodeagent.fleet.model.usage import NodeUsage
from nodeagent.fleet.problems.kinds import Blockage, HeldBy, Kind
from nodeagent.fleet.problems.waits.wait import DOES_NOT_END, SETTLE_SECONDS, Wait, Wanted
from nodeagent.limits.volume_attachment import Attachment


def driver_missing(usage: NodeUsage, driver: str) -> Wait | None:
    if not usage.lacks_driver(driver):
        return None
    node = usage.node.name
    return Wait(
        Kind.DRIVER_MISSING,
        f"its node {node} does not run the CSI driver {driver}: the CSINode has no entry for it. {DOES_NOT_END}",
        f"If the driver's node plugin has a pod on {node}, read its log and its registrar's. If it has none, let its "
        "DaemonSet select the node and tolerate its taints",
        driver,
        shared_cause=(driver, node),
    )


def attacher_down(unanswered: Attachment, now: float) -> Wait | None:
    return _attacher_down(unanswered.driver) if now >= unanswered.created + SETTLE_SECONDS else None


@functools.lru_cache  # Every new pod of the cluster has the same.
def _attacher_down(driver: str) -> Wait:
    return Wait(
        Kind.ATTACHER_DOWN,
        f"nobody has taken up the VolumeAttachment of its volume, so the attacher of {driver} is down or far behind. "
        f"{DOES_NOT_END} while the attacher is down",
        "See that the driver's controller plugin runs, and read the log of its container csi-attacher. If the driver "
        "needs no attach, its CSIDriver must say `attachRequired: false`",
        driver,
        shared_cause=driver,
    )


def controller_manager_down(wanted: Wanted, sign: str, held_by: HeldBy | None = None) -> Wait:
    return Wait(
        Kind.ATTACHER_DOWN,
        f"{sign}. So Kubernetes's attach/detach controller is not at work. {DOES_NOT_END}, unless a detach has just "
        "ended after failures: that controller then pauses for two minutes",
        "See that kube-controller-manager runs and has a leader, and read its log. On a managed cluster, ask the "
        "provider",
        wanted.volume.driver,
        Blockage(held_by or HeldBy()),
        shared_cause="kube-controller-manager",
    )
