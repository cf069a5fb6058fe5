"""A short hash of a pod template, which is the same before and after the API server has filled in its defaults.

It tells whether applying a manifest would restart the pods. A dump keeps it in the place of the images and the
environments. It is no longer than Kubernetes's own hash of the template, which a dump has in each pod's labels.
"""

import contextlib
import hashlib
import json
from typing import Any

from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import quantity

DIGEST_ANNOTATION = "volumelimits.io/template-digest"  # Only in a dump.

_DEFAULTS = {
    "apiVersion": "v1",
    "defaultMode": "420",
    "divisor": "0",
    "dnsPolicy": "ClusterFirst",
    "expirationSeconds": "3600",
    "failureThreshold": "3",
    "path": "/",
    "periodSeconds": "10",
    "protocol": "TCP",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "successThreshold": "1",
    "terminationGracePeriodSeconds": "30",
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": "1",
    "volumeMode": "Filesystem",
}
# Kubernetes or kubectl adds these, and applying a manifest leaves them as they are.
_ADDED = {
    "creationTimestamp",
    "serviceAccount",
    "kubectl.kubernetes.io/restartedAt",
    *(prefix + label for prefix in ("", "batch.kubernetes.io/") for label in ("controller-uid", "job-name")),
}
_QUANTITIES = ("requests", "limits", "sizeLimit", "divisor")
_BOOLEANS = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}


def digest_of(template: Json) -> str | None:
    """None for a template that has been cut down, as in a dump."""
    if not all(container.get("image") for container in dig(template, "spec", "containers") or [{}]):
        return None
    return hashlib.sha256(json.dumps(_plain(template, ""), sort_keys=True).encode()).hexdigest()[:8]


def _plain(value: Any, field: str) -> Any:
    """The value with every scalar as text in one spelling. What is empty or a default becomes None."""
    if isinstance(value, list):
        return [_plain(item, field) for item in value] or None
    if isinstance(value, dict):
        given = {name: each for name, each in value.items() if name not in _ADDED}
        if "image" in given and given.get("imagePullPolicy") == _default_pull_policy(str(given["image"])):
            del given["imagePullPolicy"]
        fields = {name: _plain(each, field if field in _QUANTITIES else name) for name, each in given.items()}
        return {name: each for name, each in fields.items() if each is not None} or None
    text = _spelled(str(value), field) if value is not None else ""
    is_unset = text == "" or (text in ("0", "false") and field != "value")  # Go leaves most zeros out.
    return None if is_unset or text == _DEFAULTS.get(field) else text


def _spelled(text: str, field: str) -> str:
    with contextlib.suppress(ValueError, ArithmeticError):
        if field in _QUANTITIES:
            return str(quantity(text).normalize())
        if field in ("mode", "defaultMode") and text.startswith("0"):
            return str(int(text, 8))
    return _BOOLEANS.get(text.lower(), text)


def _default_pull_policy(image: str) -> str:
    name, has_digest, _ = image.rpartition("/")[2].partition("@")
    tag = name.partition(":")[2]
    return "Always" if tag == "latest" or not (tag or has_digest) else "IfNotPresent"
