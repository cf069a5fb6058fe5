"""What bears on a pod's place, and is beyond the model."""

from collections.abc import Iterator

from nodeagent.fleet.model.constraints import DEFAULT_SCHEDULER
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.placement import Placement

PREEMPTION = "preemption, which may evict pods of lower priority to make room"
RESOURCE_CLAIMS = "resource claims"
NAMESPACE_LABELS = "the namespace selectors of pod affinity, since Namespaces could not be listed"


def beyond_the_model(placement: Placement, applicant: Applicant) -> Iterator[str]:
    constraints = applicant.pod.constraints
    if constraints.scheduler != DEFAULT_SCHEDULER:
        yield f"any filters of its own that the scheduler {constraints.scheduler} has"
    if constraints.has_resource_claims:
        yield RESOURCE_CLAIMS
    if placement.lacks_namespace_labels:
        yield NAMESPACE_LABELS
