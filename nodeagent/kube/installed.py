"""Whether the controller and the admission policy for pins are at work, for those who may only read."""

import contextlib
from collections.abc import Iterable

import msgspec

from nodeagent.base import names
from nodeagent.base.objects import dig
from nodeagent.base.schema import ApiObject, Fields, Schema, typed
from nodeagent.kube.api import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, ApiReader, in_namespace
from nodeagent.kube.errors import NoAccessError, NotSavedError
from nodeagent.kube.lists import decoder_of

SLOTS_WEBHOOK = "slots.volumelimits.io"
SLOT_REQUESTS_WEBHOOK = "slot-requests.volumelimits.io"
QUOTA_WEBHOOK_MARKER = "volume-limits-quota-webhook"  # A ConfigMap that exists while quota's webhook does.

ADMISSION = "/apis/admissionregistration.k8s.io"


class _MatchCondition(Fields):
    expression: str = ""


class _Service(Fields):
    namespace: str = ""


class _ClientConfig(Fields):
    service: _Service = _Service()


class _Webhook(Fields):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()
    match_conditions: tuple[_MatchCondition, ...] = ()


class WebhookConfigurationObject(ApiObject):
    webhooks: tuple[_Webhook, ...] = ()


class PolicyObject(ApiObject):
    spec: dict[str, object] = {}


class _BindingSpec(Fields):
    policy_name: str = ""


class BindingObject(ApiObject):
    spec: _BindingSpec = _BindingSpec()


def leases_in(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def controller_lease(namespace: str) -> str:
    return f"{leases_in(namespace)}/{names.CONTROLLER_LEASE}"


def why_quota_is_down(api: ApiReader, namespace: str) -> str | None:
    """Why the controller keeps no quotas. None where it is up, or where its state may not be read."""
    try:
        namespace_of_webhook = _namespace_behind(api, VALIDATING_WEBHOOKS, SLOTS_WEBHOOK, namespace)
    except NoAccessError as error:
        if not isinstance(error, NotSavedError) and _lacks_marker(api, namespace):
            return "the quota webhook is not installed, or its controller has never run"
        namespace_of_webhook = namespace
    if namespace_of_webhook is None:
        return "the quota webhook is not installed, so pods are admitted unchecked"
    if _lacks_leader(api, namespace_of_webhook):
        return "no controller is working, so pods with volumes are refused, or pass unchecked if the mode is warn"
    return None


def why_slot_webhook_is_down(api: ApiReader, namespace: str) -> str | None:
    """Why no slot requests are added. None where the webhook is up, or where its state may not be read."""
    namespace_of_webhook: str | None = namespace
    with contextlib.suppress(NoAccessError):
        namespace_of_webhook = _namespace_behind(api, MUTATING_WEBHOOKS, SLOT_REQUESTS_WEBHOOK, namespace)
    if namespace_of_webhook is None:
        return "the webhook is not installed"
    return "no controller is working" if _lacks_leader(api, namespace_of_webhook) else None


def _namespace_behind(api: ApiReader, configurations: str, name: str, default: str) -> str | None:
    """The namespace of the controller that serves a webhook. None where that webhook is not installed."""
    listed: Iterable[WebhookConfigurationObject] = api.items(configurations, decoder_of(WebhookConfigurationObject))
    ours = next((webhook for each in listed for webhook in each.webhooks if webhook.name == name), None)
    return None if ours is None else ours.client_config.service.namespace or default


def _lacks_marker(api: ApiReader, namespace: str) -> bool:
    """The viewer role may not read quota's webhook, whose path is a secret, and goes by this instead."""
    with contextlib.suppress(NoAccessError):
        return api.find(in_namespace(namespace, "configmaps", QUOTA_WEBHOOK_MARKER)) is None
    return False


def _lacks_leader(api: ApiReader, namespace: str) -> bool:
    with contextlib.suppress(NoAccessError):
        return not api.is_lease_held(controller_lease(namespace))
    return False


def is_holder_installed(api: ApiReader) -> bool | None:
    """Whether a holder is installed. None where the policies or the webhooks may not be read."""
    try:
        return _finds_holder(api)
    except NoAccessError:
        return None


def _finds_holder(api: ApiReader) -> bool:
    """Whether any bound policy, or any webhook, speaks of pins. It counts as a holder, whoever installed it."""

    def listed(version: str, resource: str, schema: type[Schema]) -> list[Schema]:
        return [typed(item, schema) for item in dig(api.find(f"{ADMISSION}/{version}/{resource}"), "items") or ()]

    for version in ("v1", "v1beta1"):
        policies = listed(version, "mutatingadmissionpolicies", PolicyObject)
        if holders := {policy.metadata.name for policy in policies if references_pin_annotation(policy.spec)}:
            bindings = listed(version, "mutatingadmissionpolicybindings", BindingObject)
            if any(binding.spec.policy_name in holders for binding in bindings):
                return True
    configurations = listed("v1", "mutatingwebhookconfigurations", WebhookConfigurationObject)
    return any(references_pin_annotation(each.webhooks) for each in configurations)


def references_pin_annotation(spec: object) -> bool:
    return names.PIN_PREFIX in msgspec.json.encode(spec).decode()
