"""A short hash of a pod template, which is the same before and after the API server has filled in its defaults.

It tells whether applying a manifest would restart the pods. A dump keeps it in the place of the images and the
environments.
"""

import contextlib
import hashlib
import json
from collections.abc import Set
from typing import Any

from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import quantity
from nodeagent.fleet.manifests.files import BOOLEANS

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
    **dict.fromkeys(("hostIPC", "hostNetwork", "hostPID", "readOnly", "stdin", "stdinOnce", "tty"), "false"),
    **dict.fromkeys(("hostPort", "initialDelaySeconds"), "0"),
}
# Kubernetes, or a tool that restarts pods, adds these, and applying a manifest leaves them as they are.
_ADDED = {
    "creationTimestamp",
    "serviceAccount",
    "cattle.io/timestamp",
    "keel.sh/update-time",
    "kubectl.kubernetes.io/restartedAt",
    "reloader.stakater.com/last-reloaded-from",
    "vso.secrets.hashicorp.com/restartedAt",
    *(prefix + label for prefix in ("", "batch.kubernetes.io/") for label in ("controller-uid", "job-name")),
}
_ADDED_VARIABLES = "STAKATER_"  # By Reloader.
_MAY_BE_SECRET = {"annotations", "args", "command", "env"}
_QUANTITIES = ("requests", "limits", "sizeLimit", "divisor")


def digest_of(template: Json, rolls: bool) -> str | None:
    """None for a template that has been cut down, as in a dump.

    A hash lets someone test guesses at a password. So it covers such text only for a workload that `rolls` its pods,
    which have Kubernetes's own hash of that text, of the same length, in a label.
    """
    with contextlib.suppress(AttributeError, TypeError):  # A file may have anything there.
        if all(container.get("image") for container in dig(template, "spec", "containers") or [{}]):
            plain = _plain(template, "", _ADDED if rolls else _ADDED | _MAY_BE_SECRET)
            return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:8]
    return None


def _plain(value: Any, field: str, skipped: Set[str]) -> Any:
    """The value with every scalar as text in one spelling. What is empty or a default becomes None."""
    if isinstance(value, list):
        items = (item for item in value if not (field == "env" and item.get("name", "").startswith(_ADDED_VARIABLES)))
        return [_plain(item, field, skipped) for item in items] or None
    if isinstance(value, dict):
        given = {name: each for name, each in value.items() if name not in skipped}
        if "image" in given and given.get("imagePullPolicy") == _default_pull_policy(str(given["image"])):
            del given["imagePullPolicy"]
        fields = {name: _plain(each, field if field in _QUANTITIES else name, skipped) for name, each in given.items()}
        return {name: each for name, each in fields.items() if each is not None} or None
    text = "" if value is None else _spelled(str(value), field)
    return None if text in ("", _DEFAULTS.get(field)) else text


def _spelled(text: str, field: str) -> str:
    with contextlib.suppress(ValueError, ArithmeticError):
        if field in _QUANTITIES:
            return str(quantity(text).normalize())
        if field in ("mode", "defaultMode") and text.startswith("0"):
            return str(int(text, 8))
    return BOOLEANS.get(text.lower(), text)


def _default_pull_policy(image: str) -> str:
    name, has_digest, _ = image.rpartition("/")[2].partition("@")
    tag = name.partition(":")[2]
    return "Always" if tag == "latest" or not (tag or has_digest) else "IfNotPresent"
