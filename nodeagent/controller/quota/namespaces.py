"""Puts a namespace's quotas in force: the label that the webhook selects, the companions, and then `used`."""

from collections.abc import Hashable, Iterable, Mapping

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.quantities import quantity
from nodeagent.controller.events import EventRecorder
from nodeagent.controller.quota.gate import DRY_RUN_DENIAL
from nodeagent.controller.quota.objects import QuotaObjects, list_quotas
from nodeagent.controller.quota.secret_path import without_secret
from nodeagent.kube.api import NAMESPACES, Api, ApiError, in_namespace
from nodeagent.kube.node import Event
from nodeagent.quota.companions import companions_of, is_class_key
from nodeagent.quota.objects import NamespaceObject, ResourceQuota, only_warns
from nodeagent.quota.slots import slot_keys, slot_quotas_in

PROOF_TRIES = 3  # The API server needs a moment to see a new label.
ENFORCING = "true"


def _label_for(quotas: Iterable[ResourceQuota]) -> str | None:
    """The value of the namespace's label.

    It selects the webhook that fails closed, the webhook that fails open, or neither. `kubectl replace` of the
    Namespace drops the label, and pods then pass unchecked until the controller has put it back, except in a project.
    """
    modes = [only_warns(quota) for quota in quotas if slot_keys(quota)]
    if not modes:
        return None
    return names.WARN if all(modes) else ENFORCING


class Namespaces:
    def __init__(self, api: Api, objects: QuotaObjects) -> None:
        self._api = api
        self._objects = objects
        self._recorder = EventRecorder(api)

    def put_in_force(self, name: str) -> None:
        namespace = self._objects.namespaces.get(name)
        if namespace is None or namespace.metadata.deletion_timestamp:
            self._recorder.record_in_namespace(name, {})
            return
        quotas = self._quotas(name)
        self._label(namespace, _label_for(quotas.values()))
        self._keep_companions(name, quotas)

    def show_used(self, name: str) -> None:
        quotas = self._quotas(name)
        slot_quotas = slot_quotas_in(quotas.values())
        volumes = self._objects.usage(name, slot_quotas).volumes if slot_quotas else {}
        for quota_name, quota in quotas.items():
            used = {companion.key: companion.used_in(quotas.get(companion.name)) for companion in companions_of(quota)}
            used |= {slots.key: str(len(volumes[slots])) for slots in slot_quotas if slots.name == quota_name}
            self._write_used(in_namespace(name, "resourcequotas", f"{quota_name}/status"), quota, used)

    def _quotas(self, namespace: str) -> dict[str, ResourceQuota]:
        return {quota.metadata.name: quota for quota in self._objects.quotas_in.get(namespace)}

    def _label(self, namespace: NamespaceObject, wanted: str | None) -> None:
        name = namespace.metadata.name
        if wanted == namespace.metadata.labels.get(names.SLOT_QUOTA_LABEL):
            return
        # A copy that is behind must not switch a quota off.
        if wanted == ENFORCING or wanted == _label_for(list_quotas(self._api, name)):
            self._api.patch(f"{NAMESPACES}/{name}", {"metadata": {"labels": {names.SLOT_QUOTA_LABEL: wanted}}})

    def _keep_companions(self, namespace: str, quotas: Mapping[str, ResourceQuota]) -> None:
        path = in_namespace(namespace, "resourcequotas")
        wanted = {companion.name: companion for quota in quotas.values() for companion in companions_of(quota)}
        events: dict[Hashable, Event] = {}
        for name, companion in wanted.items():
            key, existing = companion.key, quotas.get(name)
            if existing is None or existing.spec != companion.spec:
                try:
                    self._api.save(path, companion.manifest(existing.metadata.resource_version if existing else None))
                except ApiError as error:
                    if error.status not in (403, 422):
                        raise
                    if existing and error.status == 422:  # Its scopes cannot change, so it is recreated.
                        self._api.delete(f"{path}/{name}")
                    events[key] = Event("Warning", "QuotaNotEnforced", f"{key} is not enforced: {error}")
        for name, quota in quotas.items():
            if names.COMPANION_LABEL in quota.metadata.labels and name not in wanted:
                self._api.delete(f"{path}/{name}")
        self._recorder.record_in_namespace(namespace, events)

    def _write_used(self, path: str, quota: ResourceQuota, used: Mapping[str, str | None]) -> None:
        shown = quota.status.used
        changes = {
            key: amount
            for key, amount in used.items()
            if amount is not None and quantity(amount) != quantity(shown.get(key, -1))
        }
        patch: Json = {"status": {"used": changes}}
        if new_keys := changes.keys() - shown.keys():  # These say "enforced", of this version of the quota.
            patch["metadata"] = {"resourceVersion": quota.metadata.resource_version}
        if not all(map(is_class_key, new_keys)):
            self._prove_enforced(path)
        if changes:
            self._api.patch(path, patch)

    def _prove_enforced(self, path: str) -> None:
        """Raises ApiError unless the API server calls the pod webhook for this namespace.

        The pod webhook also takes this dry run, so its answer is the proof.
        """
        for _ in range(PROOF_TRIES):
            try:
                self._api.patch(path, {}, dry_run=True)
            except ApiError as error:
                if DRY_RUN_DENIAL in error.message:
                    return
                raise ApiError(0, without_secret(str(error))) from None
        raise ApiError(0, "the quota is not enforced yet: the API server does not call the webhook for this namespace")
