"""Why a stuck pod is left alone."""

from typing import NamedTuple

from nodeagent.base import names


class Hold(NamedTuple):
    reason: str  # A metric's label.
    message: str


OPTED_OUT = Hold("OptedOut", f"it or its namespace has {names.RESCUE_MARK}=false")
NO_OWNER = Hold("NoOwner", "it has no owner, so nothing would replace it")
INVALID_OWNER = Hold("NoOwner", "no object can have the name of its owner, so nothing would replace it")
TIED_TO_NODE = Hold("TiedToNode", "it can run only on this node")
JOB_WOULD_FAIL = Hold("JobWouldFail", "its Job would count a failure. A podFailurePolicy can ignore DisruptionTarget")
WOULD_UPGRADE = Hold("WouldUpgrade", "its owner's template has changed, so its replacement would be another revision")
SCALED_DOWN = Hold("WouldNotBeReplaced", "its StatefulSet no longer wants a pod of its number")
CANNOT_CREATE = Hold("WouldNotBeReplaced", "its ReplicaSet is failing to create pods")
POD_SECURITY = Hold("WouldNotBeReplaced", "its namespace's Pod Security level may have been raised since it was made")
OTHERS_PENDING = Hold("WouldNotBeReplaced", "its owner makes no pod while one is Pending, and not all of those can go")
REPLACEMENT_MISSING = Hold("ReplacementMissing", "its owner has not replaced a pod that was evicted earlier")
WOULD_PREEMPT = Hold("WouldPreempt", "no other node has room, and its replacement could preempt a running pod")
TOLERATES_TAINT = Hold("WouldReturn", f"it tolerates {names.RESCUE_TAINT}, so its replacement could return")

DETACHING = Hold("Waiting", "a volume is detaching, which may free a slot")
SLOT_FREED = Hold("Waiting", "a slot has come free, and its volume has not been tried again yet")
WILL_FIT = Hold("Waiting", "it fits once the others have gone, and its volume has not been tried again yet")
SWAPPING = Hold("Waiting", "the node's count is being changed")
NOT_LEARNED = Hold("Waiting", "the node's limit has not fallen yet, and the refusal may pass")
STAYS_TO_RETRY = Hold("Waiting", "no other node has room, and it has not been refused for two minutes yet")
OWNER_BUSY = Hold("Waiting", "its owner has not yet caught up with a change or an eviction")
NODE_BUSY = Hold("Waiting", "the rescue that is under way on this node has not ended yet")
OWNER_UNREAD = Hold("Waiting", "its owner has not been read yet")

BACKING_OFF = Hold("BackingOff", "a pod with its volumes was evicted a short while ago")
NODE_CAP = Hold("Capped", "the most evictions a minute for one node have been made")
FLEET_CAP = Hold("Capped", "the most evictions a minute for the fleet have been made")
DRY_RUN = Hold("DryRun", "it would be evicted, but this is a dry run")
KEEPS_CHANGING = Hold("EvictionFailed", "twice it changed at the last moment, or its eviction was answered with 409")


def in_doubt(misfit_object: str) -> Hold:
    return Hold("Waiting", f"{misfit_object} has a field of an unexpected type, so an eviction cannot be judged")


def no_room(why: str) -> Hold:
    return Hold("NoRoom", f"no other node has room, and its replacement would return: {why}")


def failed(error: Exception) -> Hold:
    return Hold("EvictionFailed", str(error))
