"""The leader's metrics of quota. They repeat what the objects' status shows."""

from collections.abc import Callable, Iterator

from prometheus_client.core import Metric

from nodeagent.base import names
from nodeagent.base.metrics import gauge
from nodeagent.base.objects import Json
from nodeagent.base.quantities import quantity
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.controller.quota.slots import hard_of, slot_keys, used_of


def quota_metrics(objects: QuotaObjects) -> Iterator[Metric]:
    quotas = objects.quotas.copy()

    def by_slot_key(name: str, help_text: str, amounts_of: Callable[[Json], dict[str, str]]) -> Metric:
        samples = {
            (*place.split("/"), key.removeprefix(names.QUOTA_PREFIX)): float(quantity(amounts_of(quota)[key]))
            for place, quota in quotas.items()
            for key in slot_keys(quota)
            if key in amounts_of(quota)
        }
        return gauge(name, help_text, ["namespace", "quota", "resource"], samples)

    yield by_slot_key("quota_hard", "The slots that a quota allows.", hard_of)
    yield by_slot_key("quota_used", "The slots that count against it.", used_of)
