"""Why a stuck pod is left alone."""

from typing import NamedTuple

from nodeagent.base import names


class Hold(NamedTuple):
    reason: str  # A metric's label.
    message: str


OPTED_OUT = Hold("OptedOut", f"it or its namespace has {names.RESCUE_OPT_OUT}=false")
NO_OWNER = Hold("NoOwner", "only a pod of a StatefulSet, a ReplicaSet or a Job is sure to be replaced")
TIED_TO_NODE = Hold("TiedToNode", "it can run only on this node")
DETACHING = Hold("Waiting", "a volume is detaching, which may free a slot")
SWAPPING = Hold("Waiting", "the node's count is being changed")
NOT_LEARNED = Hold("Waiting", "the node's limit has not fallen yet, and the refusal may pass")
TOLERATES_TAINT = Hold("WouldReturn", f"it tolerates {names.RESCUE_TAINT}, so its replacement could return")
NO_ROOM = Hold("NoRoom", "no other node has room, and its replacement would return")
BACKING_OFF = Hold("BackingOff", "a pod with its volumes was evicted a short while ago")
NODE_CAP = Hold("Capped", "the most evictions a minute for one node have been made")
FLEET_CAP = Hold("Capped", "the most evictions a minute for the fleet have been made")
DRY_RUN = Hold("DryRun", "it would be evicted, but this is a dry run")
