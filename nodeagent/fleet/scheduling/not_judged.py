"""What bears on a pod's place, and is beyond the model."""

from collections.abc import Iterator

from nodeagent.fleet.model.constraints import DEFAULT_SCHEDULER
from nodeagent.fleet.model.pods import Pod

PREEMPTION = "preemption, which may evict pods of lower priority to make room"
NAMESPACE_LABELS = "the namespace selectors of pod affinity, since Namespaces were not read"


def beyond_the_model(pod: Pod) -> Iterator[str]:
    if pod.constraints.scheduler != DEFAULT_SCHEDULER:
        yield f"any filters of its own that the scheduler {pod.constraints.scheduler} has"
    if pod.constraints.has_resource_claims:
        yield "resource claims"
    if pod.names_its_node and pod.owner:
        yield "a nodeName that the owner sets, which would send the replacement to the same node"
