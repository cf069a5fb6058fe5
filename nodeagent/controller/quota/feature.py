"""Registers quota with the manager."""

from nodeagent.controller.manager import Manager
from nodeagent.controller.quota.checks import Checks
from nodeagent.controller.quota.gate import Gate
from nodeagent.controller.quota.metrics import quota_metrics, warning_metric
from nodeagent.controller.quota.namespaces import Namespaces
from nodeagent.controller.quota.objects import QuotaObjects
from nodeagent.controller.quota.projects import Projects
from nodeagent.controller.quota.secret_path import CHECK_PATH, SLOTS_PATH, SecretPath
from nodeagent.controller.quota.validity import Validity
from nodeagent.quota.keys import slot_keys

USED_REST = 1.0  # More frequent writes of `used` make native admission fail with conflicts.
PROJECT_REST = 0.2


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

    def look_at_all() -> None:
        objects.announce_all()
        for namespace in objects.quotas_in.groups():
            if any(map(slot_keys, objects.quotas_in.get(namespace))):
                gate.tidying.add(namespace)

    manager.add_resync(look_at_all)
    manager.add_metrics(lambda: [warning_metric(objects, gate.would_have_denied)])
    manager.add_metrics(lambda: quota_metrics(objects) if manager.is_leader() else ())
    accepts = SecretPath(manager, configuration_name).accepts
    manager.add_webhook(SLOTS_PATH, gate.admit, needs_cache=True, check_secret=accepts)
    manager.add_webhook(CHECK_PATH, Checks(api, objects, validity).check, needs_cache=True, check_secret=accepts)
