"""Finds what `karpenter.enabled` has left beside the nodes: its NodeOverlays, and the pods with a slot request."""

from nodeagent.fleet.model.overlays import read_overlay
from nodeagent.fleet.model.pods import Pod, PodObject, read_pod
from nodeagent.kube.api import NODE_OVERLAYS, PODS, Api
from nodeagent.kube.long_list import decoder_of
from nodeagent.kube.server import is_served


def our_overlays(api: Api) -> list[str]:
    overlays = map(read_overlay, api.items(NODE_OVERLAYS)) if is_served(api, NODE_OVERLAYS) else ()
    return [overlay.name for overlay in overlays if overlay.is_ours]


def pods_with_a_slot_request(api: Api) -> list[Pod]:
    pods = (read_pod.read(item) for _, item in api.recent_items(PODS, decoder_of(PodObject)))
    return sorted((pod for pod in pods if pod and pod.constraints.slot_resources), key=lambda pod: pod.key)
