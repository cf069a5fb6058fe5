"""A ResourceQuota's scopes. Kubernetes accepts them beside our keys, and leaves the matching to us."""

from collections.abc import Collection
from typing import NamedTuple

from nodeagent.base.objects import Json, dig

PRIORITY_CLASS = "PriorityClass"
ATTRIBUTES_CLASS = "VolumeAttributesClass"


class Scope(NamedTuple):
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def matches(self, names_held: Collection[str]) -> bool:
        """Whether a pod or a claim is in this scope.

        `names_held` holds what the pod or claim has under this scope's name. Any one of the names may match.
        """
        if self.operator in ("Exists", "DoesNotExist"):
            return bool(names_held) == (self.operator == "Exists")
        return any((name in self.values) == (self.operator == "In") for name in names_held or [""])


def scopes_of(quota: Json | None) -> list[Scope]:
    expressions = dig(quota, "spec", "scopeSelector", "matchExpressions") or ()
    return [
        *map(Scope, dig(quota, "spec", "scopes") or ()),
        *(Scope(term["scopeName"], term["operator"], tuple(term.get("values") or ())) for term in expressions),
    ]


def priority_classes_of(quota: Json | None) -> set[str]:
    return {name for scope in scopes_of(quota) if scope.name == PRIORITY_CLASS for name in scope.values}


def pod_scopes(pod: Json) -> dict[str, str]:
    """The scopes that the pod is in, each with its value."""
    spec = pod["spec"]
    scopes = {
        "BestEffort" if dig(pod, "status", "qosClass") == "BestEffort" else "NotBestEffort": "true",
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "true",
    }
    if priority_class := spec.get("priorityClassName"):
        scopes[PRIORITY_CLASS] = priority_class
    if _has_cross_namespace_affinity(spec):
        scopes["CrossNamespacePodAffinity"] = "true"
    return scopes


def _has_cross_namespace_affinity(spec: Json) -> bool:
    terms = [
        term.get("podAffinityTerm", term)
        for kind in ("podAffinity", "podAntiAffinity")
        for strength in ("required", "preferred")
        for term in dig(spec, "affinity", kind, f"{strength}DuringSchedulingIgnoredDuringExecution") or ()
    ]
    return any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms)
