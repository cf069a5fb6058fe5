"""What `explain` is asked about."""

import re
from dataclasses import dataclass

import click

from nodeagent.base.dns import is_dns_name
from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.kube.reader import ApiReader

FORMS = "NODE, pod/[NAMESPACE/]NAME, pvc/[NAMESPACE/]NAME or pv/NAME"
_NODE_KINDS, _POD_KINDS = ("node", "nodes", "no"), ("pod", "pods", "po")
_CLAIM_KINDS = ("pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_VOLUME_KINDS = ("pv", "persistentvolume", "persistentvolumes")
# Before a slash, these are more likely a kind than a namespace.
_OTHER_KIND = re.compile(
    r"sc|ns|deploy|sts|ds|rs|job|cj|svc|cm|storageclass(es)?|(cronjob|service|configmap)s?"
    r"|(volumeattachment|csinode|namespace|deployment|(stateful|daemon|replica)set)s?"
)


@dataclass(frozen=True)
class PodName:
    namespace: str | None
    name: str


@dataclass(frozen=True)
class ClaimName:
    namespace: str | None
    name: str


@dataclass(frozen=True)
class VolumeName:
    name: str


def read_target(typed: str) -> str | PodName | ClaimName | VolumeName:
    """Returns the name of a node as it is, and any other by its kind. NAMESPACE/NAME is a pod, as reports write one."""
    parts = typed.strip().split("/")
    kind = parts[0].lower().partition(".")[0]
    if all(map(is_dns_name, parts)):
        match parts:
            case [name]:
                return name
            case [_, name] if kind in _NODE_KINDS:
                return name
            case [_, name] if kind in _VOLUME_KINDS:
                return VolumeName(name)
            case [_, name] if kind in _POD_KINDS + _CLAIM_KINDS:
                return PodName(None, name) if kind in _POD_KINDS else ClaimName(None, name)
            case [_, namespace, name] if kind in _POD_KINDS + _CLAIM_KINDS:
                return PodName(namespace, name) if kind in _POD_KINDS else ClaimName(namespace, name)
            case [namespace, name] if not _OTHER_KIND.fullmatch(kind):
                return PodName(namespace, name)
    raise click.UsageError(printable(f"cannot explain {typed!r}. Give {FORMS}"))


def namespaces_for(api: ApiReader, target: PodName | ClaimName) -> tuple[str, str]:
    """The target's namespace, and the product's own.

    As with kubectl, --namespace says where the target is, unless its name does.
    """
    if target.namespace:
        return target.namespace, options.product_namespace()
    return options.given_namespace() or api.default_namespace, options.usual_namespace()
