"""What a snapshot keeps of a PodDisruptionBudget."""

from typing import NamedTuple

from nodeagent.base.schema import ApiObject, Fields, reader_of
from nodeagent.fleet.model.pod_selectors import LabelSelector, PodSelector, expressions_in, selector_in_namespace

BUDGETS_UNREAD = "disruption budgets"


class DisruptionBudget(NamedTuple):
    pods: PodSelector
    allowed: int = 0  # Evictions, now.
    lets_unready_go: bool = False  # Without using up one of those.


class _BudgetSpec(Fields):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Fields):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class BudgetObject(ApiObject):
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


@reader_of(BudgetObject)
def read_budget(budget: BudgetObject) -> DisruptionBudget:
    spec, status = budget.spec, budget.status
    is_met = status.current_healthy >= status.desired_healthy > 0
    return DisruptionBudget(
        selector_in_namespace(budget.metadata.namespace, expressions_in(spec.selector)),
        status.disruptions_allowed,
        is_met or spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
    )
