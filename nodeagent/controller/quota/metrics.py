"""The metrics of quota."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import Metric

from nodeagent.base.metrics import by_label, counter, gauge
from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import quantity
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.quota.keys import hard_of, only_warns, short_key, slot_keys, used_of


def warning_metric(objects: QuotaObjects, counts: Mapping[tuple[str, ...], int]) -> Metric:
    """The counter of the pods that passed because their quota only warns.

    Each replica has its own. It starts at 0, so that a rate shows the first pod.
    """
    places = (tuple(key.split("/")) for key, quota in objects.quotas.copy().items() if only_warns(quota))
    samples = {place: counts.get(place, 0) for place in places}
    return counter(
        "quota_would_refuse", "Pods that passed because the quota only warns.", ["namespace", "quota"], samples
    )


def quota_metrics(objects: QuotaObjects) -> Iterator[Metric]:
    """The leader's gauges of quotas and projects. They repeat what the objects' status shows."""
    quotas = objects.quotas.copy()

    def by_slot_key(name: str, help_text: str, amounts_of: Callable[[Json], dict[str, str]]) -> Metric:
        samples = {
            (*place.split("/"), short_key(key)): float(quantity(amounts_of(quota)[key]))
            for place, quota in quotas.items()
            for key in slot_keys(quota)
            if key in amounts_of(quota)
        }
        return gauge(name, help_text, ["namespace", "quota", "resource"], samples)

    yield by_slot_key("quota_hard", "The slots that a quota allows.", hard_of)
    yield by_slot_key("quota_used", "The slots that count against it.", used_of)
    verdicts = {name: dig(project, "status", "conditions") for name, project in objects.projects.copy().items()}
    is_over = {name: conditions[0]["status"] == "False" for name, conditions in verdicts.items() if conditions}
    yield gauge("project_over_budget", "1 if more is granted or used than the budget.", ["project"], by_label(is_over))
