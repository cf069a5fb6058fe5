"""Registers quota and its metrics with the manager."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import Metric

from nodeagent.base.quantities import quantity
from nodeagent.base.serving import by_label, counter, gauge
from nodeagent.controller.manager import Manager
from nodeagent.controller.quota.checks import Checks, Validity
from nodeagent.controller.quota.gate import Gate
from nodeagent.controller.quota.namespaces import Namespaces
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.controller.quota.projects import Projects
from nodeagent.controller.quota.secret_path import CHECK_PATH, SLOTS_PATH, SecretPath
from nodeagent.quota.objects import ResourceQuota, only_warns
from nodeagent.quota.slots import short_key, slot_keys

USED_REST = 1.0  # More frequent writes of `used` make native admission fail with conflicts.
PROJECT_REST = 0.2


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

    def by_slot_key(name: str, help_text: str, amounts_of: Callable[[ResourceQuota], dict[str, str]]) -> Metric:
        samples = {
            (*place.split("/"), short_key(key)): float(quantity(amounts_of(quota)[key]))
            for place, quota in quotas.items()
            for key in slot_keys(quota)
            if key in amounts_of(quota)
        }
        return gauge(name, help_text, ["namespace", "quota", "resource"], samples)

    yield by_slot_key("quota_hard", "The slots that a quota allows.", lambda quota: quota.spec.hard)
    yield by_slot_key("quota_used", "The slots that count against a quota.", lambda quota: quota.status.used)
    verdicts = {name: project.status.conditions for name, project in objects.projects.copy().items()}
    is_over = {name: conditions[0]["status"] == "False" for name, conditions in verdicts.items() if conditions}
    yield gauge("project_over_budget", "1 if more is granted or used than the budget.", ["project"], by_label(is_over))


def add_quota(manager: Manager, configuration_name: str, reservation_timeout: float) -> None:
    def namespace_changed(name: str) -> None:
        enforcing.add(name)
        counting.add(name)

    def project_changed(name: str) -> None:
        granting.add(name)

    api = manager.api
    objects = QuotaObjects(manager.cache, namespace_changed, project_changed)
    namespaces, validity = Namespaces(api, objects), Validity(api, manager.namespace)
    enforcing = manager.add_worker("Namespace", namespaces.put_in_force, rest=0)
    counting = manager.add_worker("Usage", namespaces.show_used, USED_REST)
    granting = manager.add_worker("Project", Projects(api, objects, validity).reconcile, PROJECT_REST)
    gate = Gate(manager, objects, reservation_timeout)

    def resync() -> None:
        objects.announce_all()
        for namespace in objects.quotas_in.groups():
            if any(map(slot_keys, objects.quotas_in.get(namespace))):
                gate.tidying.add(namespace)

    manager.add_resync(resync)
    manager.add_metrics(lambda: [warning_metric(objects, gate.would_have_denied)])
    manager.add_metrics(lambda: quota_metrics(objects) if manager.is_leader() else ())
    accepts = SecretPath(manager, configuration_name).accepts
    manager.add_webhook(SLOTS_PATH, gate.admit, needs_cache=True, check_secret=accepts)
    manager.add_webhook(CHECK_PATH, Checks(api, objects, validity).check, needs_cache=True, check_secret=accepts)
