"""Whether a holder is installed, for those who may only read. The agents find out by dry runs."""

import json

from nodeagent.base import names
from nodeagent.base.objects import Json, dig, name_of
from nodeagent.kube.api import ApiError
from nodeagent.kube.reader import ApiReader

ADMISSION = "/apis/admissionregistration.k8s.io"


def is_holder_installed(api: ApiReader) -> bool | None:
    """Whether a holder is installed. None where the policies or the webhooks may not be read."""
    try:
        return _finds_holder(api)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _finds_holder(api: ApiReader) -> bool:
    """Whether any bound policy, or any webhook, speaks of pins. It counts as a holder, whoever installed it."""

    def listed(version: str, resource: str) -> list[Json]:
        return dig(api.find(f"{ADMISSION}/{version}/{resource}"), "items") or []

    for version in ("v1", "v1beta1"):
        policies = listed(version, "mutatingadmissionpolicies")
        if holders := {name_of(policy) for policy in policies if speaks_of_pins(policy["spec"])}:
            bindings = listed(version, "mutatingadmissionpolicybindings")
            if any(binding["spec"]["policyName"] in holders for binding in bindings):
                return True
    return any(speaks_of_pins(item.get("webhooks")) for item in listed("v1", "mutatingwebhookconfigurations"))


def speaks_of_pins(spec: object) -> bool:
    return names.PIN_PREFIX in json.dumps(spec)
