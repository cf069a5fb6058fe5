"""Removes what says that a quota is enforced. ProjectQuotas, and the quotas that they granted, stay."""

from collections.abc import Iterable

from nodeagent.base import names
from nodeagent.base.objects import labels_of, name_of
from nodeagent.kube.api import NAMESPACES, RESOURCE_QUOTAS, Api, in_namespace
from nodeagent.kube.controller import controller_lease
from nodeagent.quota.companions import is_class_key
from nodeagent.quota.keys import SLOT_PREFIX, used_of


def prune_quota(api: Api, own_namespace: str, labelled: Iterable[str]) -> None:
    for namespace in labelled:
        api.patch(f"{NAMESPACES}/{namespace}", {"metadata": {"labels": {names.SLOT_QUOTA_LABEL: None}}})
    for quota in api.items(RESOURCE_QUOTAS):
        path = in_namespace(quota["metadata"]["namespace"], "resourcequotas", name_of(quota))
        if names.COMPANION_LABEL in labels_of(quota):
            api.delete(path)
        elif ours := [key for key in used_of(quota) if key.startswith(SLOT_PREFIX) or is_class_key(key)]:
            api.patch(f"{path}/status", {"status": {"used": dict.fromkeys(ours)}})
    for ledger in api.items(in_namespace(own_namespace, "configmaps"), labelSelector=names.LEDGER_LABEL):
        api.delete(in_namespace(own_namespace, "configmaps", name_of(ledger)))
    api.delete(controller_lease(own_namespace))
