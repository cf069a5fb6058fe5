"""What a pod's spec asks of its node."""

import functools
from typing import NamedTuple

import msgspec

from nodeagent.base import names
from nodeagent.base.schema import Fields
from nodeagent.fleet.model.selectors import NodeSelector, SelectorFields, Toleration, selector_in, selector_of_labels

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Constraints(NamedTuple):
    selectors: tuple[NodeSelector, ...] = ()  # All must select the node.
    tolerations: tuple[Toleration, ...] = ()


class _Toleration(Fields):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def read(self) -> Toleration:
        if self.operator == "Exists":
            return Toleration(self.key, None, self.effect, seconds=self.toleration_seconds)
        return Toleration(self.key, self.value, self.effect, self.operator or "Equal", self.toleration_seconds)


class _NodeAffinity(Fields):
    required: SelectorFields | None = msgspec.field(default=None, name=_REQUIRED)


class _PodAffinityTerm(Fields):
    topology_key: str = ""


class _PodAffinity(Fields):
    required: tuple[_PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)


class _Affinity(Fields):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()


class _OperatingSystem(Fields):
    name: str = ""


class SchedulingSpec(Fields):
    """The part of a pod's spec that the scheduler's filters read."""

    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    os: _OperatingSystem = _OperatingSystem()
    affinity: _Affinity = _Affinity()
    tolerations: tuple[_Toleration, ...] = ()

    def constraints(self) -> Constraints:
        labels = tuple(self.node_selector.items())
        return _constraints(labels, self.os.name, self.affinity.node_affinity.required, self.tolerations)

    def follows_other_pods(self) -> bool:
        terms = self.affinity.pod_affinity.required
        return bool(terms) and any(term.topology_key == names.HOSTNAME_LABEL for term in terms)


@functools.lru_cache(maxsize=4096)  # Thousands of pods have the same, and share one copy.
def _constraints(
    labels: tuple[tuple[str, str], ...],
    system: str,
    affinity: SelectorFields | None,
    tolerations: tuple[_Toleration, ...],
) -> Constraints:
    selectors = []
    if labels:
        selectors.append(selector_of_labels(dict(labels)))
    if system:
        selectors.append(selector_of_labels({names.OS_LABEL: system}))
    if (required := selector_in(affinity)) is not None:
        selectors.append(required)
    return Constraints(tuple(selectors), tuple(each.read() for each in tolerations))
