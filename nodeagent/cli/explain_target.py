"""What `explain` is asked about."""

import re
from typing import NamedTuple

import click

from nodeagent.base.dns import is_dns_name
from nodeagent.base.text import printable

FORMS = "NODE, pod/NAME or pod/NAMESPACE/NAME"
_NODE_KINDS, _POD_KINDS = ("node", "nodes", "no"), ("pod", "pods", "po")
# Before a slash, these are more likely a kind than a namespace.
_OTHER_KIND = re.compile(
    r"pvc|pv|sc|ns|deploy|sts|ds|rs|job|cj|svc|cm|storageclass(es)?|(cronjob|service|configmap)s?"
    r"|(persistentvolume(claim)?|volumeattachment|csinode|namespace|deployment|(stateful|daemon|replica)set)s?"
)


class PodName(NamedTuple):
    namespace: str | None
    name: str


def read_target(typed: str) -> str | PodName:
    """Returns a node's name, or a pod's. NAMESPACE/NAME is a pod, as the reports write one."""
    parts = typed.strip().split("/")
    kind = parts[0].lower().partition(".")[0]
    if all(map(is_dns_name, parts)):
        match parts:
            case [name]:
                return name
            case [_, name] if kind in _NODE_KINDS:
                return name
            case [_, name] if kind in _POD_KINDS:
                return PodName(None, name)
            case [_, namespace, name] if kind in _POD_KINDS:
                return PodName(namespace, name)
            case [namespace, name] if not _OTHER_KIND.fullmatch(kind):
                return PodName(namespace, name)
    raise click.UsageError(printable(f"cannot explain {typed!r}. Give {FORMS}"))
