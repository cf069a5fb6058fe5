"""What the API server does to a new pod: it fills in defaults, or refuses the pod. Webhooks are not modelled."""

import copy
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from nodeagent.base.objects import Json, dig
from nodeagent.base.quantities import bounded_quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, Fields
from nodeagent.fleet.model.constraints import CPU, MEMORY, REQUIRED, Quantity

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

Quantities = dict[str, Quantity]


class _Limit(Fields):
    type: str = ""
    default: Quantities = {}
    default_request: Quantities = {}
    min: Quantities = {}
    max: Quantities = {}
    max_limit_request_ratio: Quantities = {}

    def breaches(self, requests: Quantities, limits: Quantities) -> Iterator[str]:
        for resource, least in self.min.items():
            if bounded_quantity(requests.get(resource, 0)) < bounded_quantity(least):
                yield f"a request of at least {least} of {resource}"
        for resource, most in self.max.items():
            if resource not in limits or bounded_quantity(limits[resource]) > bounded_quantity(most):
                yield f"at most {most} of {resource}"
        for resource, ratio in self.max_limit_request_ratio.items():
            if bounded_quantity(limits.get(resource, 1)) > bounded_quantity(ratio) * bounded_quantity(
                requests.get(resource, 0)
            ):
                yield f"a limit of {resource} of at most {ratio} times the request"


class _LimitRangeSpec(Fields):
    limits: tuple[_Limit, ...] = ()


class LimitRangeObject(ApiObject):
    spec: _LimitRangeSpec = _LimitRangeSpec()


class PriorityClassObject(ApiObject):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Overhead(Fields):
    pod_fixed: Quantities = {}


class _Scheduling(Fields):
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []


class RuntimeClassObject(ApiObject):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


class _Resources(Fields):
    requests: Quantities = {}
    limits: Quantities = {}


class _Container(Fields):
    resources: _Resources = _Resources()


class _Term(Fields):
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _Terms(Fields):
    required: tuple[_Term, ...] = msgspec.field(default=(), name=REQUIRED)


class _Affinity(Fields):
    pod_affinity: _Terms = _Terms()
    pod_anti_affinity: _Terms = _Terms()


class _PodSpec(_Container, kw_only=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    affinity: _Affinity = _Affinity()
    priority_class_name: str = ""
    runtime_class_name: str = ""
    host_network: bool = False

    def has_a_container_with(self, resource: str) -> bool:
        resources = (container.resources for container in (*self.init_containers, *self.containers))
        return any(resource in each.requests or resource in each.limits for each in resources)


class SubmittedPod(Fields):
    """The fields that only admission reads."""

    spec: _PodSpec


class Admission(Record):
    """The objects that bear on new pods. The classes are None where they could not be read."""

    limit_ranges: Mapping[str, LimitRangeObject] = {}
    priority_classes: Mapping[str, PriorityClassObject] | None = None
    runtime_classes: Mapping[str, RuntimeClassObject] | None = None

    def admitted(self, pod: Json, submitted: SubmittedPod) -> Json:
        """The pod as the scheduler would see it. `submitted` is the same pod."""
        pod = copy.deepcopy(pod)
        spec, limits = pod["spec"], [limit for _, limit in self._limits(pod["metadata"]["namespace"], "Container")]
        for container in _containers(spec):
            _default_resources(container.setdefault("resources", {}), limits)
            for port in container.get("ports", ()) if submitted.spec.host_network else ():
                port.setdefault("hostPort", port.get("containerPort", 0))
        for resource, amount in submitted.spec.resources.limits.items():
            if not submitted.spec.has_a_container_with(resource):
                spec["resources"].setdefault("requests", {}).setdefault(resource, amount)
        _merge_label_keys(spec, pod["metadata"]["labels"])
        self._add_priority(spec, submitted.spec.priority_class_name)
        if runtime := (self.runtime_classes or {}).get(submitted.spec.runtime_class_name):
            spec["overhead"] = runtime.overhead.pod_fixed
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | runtime.scheduling.node_selector
            spec["tolerations"] = spec.get("tolerations", []) + runtime.scheduling.tolerations
        requests = [dig(each, "resources", "requests") or {} for each in (spec, *_containers(spec))]
        is_best_effort = not any(CPU in own or MEMORY in own for own in requests)
        return pod | {"status": {"phase": "Pending", "qosClass": "BestEffort" if is_best_effort else "Burstable"}}

    def refusals(self, admitted: Json) -> Iterator[str]:
        spec = admitted["spec"]
        for kind, field, classes in (
            ("PriorityClass", "priorityClassName", self.priority_classes),
            ("RuntimeClass", "runtimeClassName", self.runtime_classes),
        ):
            name = spec.get(field)
            if name and classes is not None and name not in classes and name not in _BUILT_IN_PRIORITIES:
                yield f"its {kind} {name} does not exist"
        for resource, amount in (dig(spec, "resources", "requests") or {}).items():
            parts = (bounded_quantity(each["resources"]["requests"].get(resource, 0)) for each in spec["containers"])
            if sum(parts) > bounded_quantity(amount):
                yield f"its containers request more {resource} than the pod's {amount}"
        for container in _containers(spec):
            requests, limits = container["resources"]["requests"], container["resources"]["limits"]
            if above := [name for name in limits if bounded_quantity(requests[name]) > bounded_quantity(limits[name])]:
                yield f"a container requests more {above[0]} than its limit of {limits[above[0]]}"
            for name, limit in self._limits(admitted["metadata"]["namespace"], "Container"):
                yield from (
                    f"the LimitRange {name} asks each container for {what}" for what in limit.breaches(requests, limits)
                )

    def claim_refusals(self, namespace: str, requests: Quantities) -> Iterator[str]:
        for name, limit in self._limits(namespace, "PersistentVolumeClaim"):
            yield from (
                f"the LimitRange {name} asks each claim for {what}" for what in limit.breaches(requests, requests)
            )

    def not_judged(self, admitted: Json) -> Iterator[str]:
        spec = admitted["spec"]
        if self.priority_classes is None and spec.get("priorityClassName") and "priority" not in spec:
            yield f"the PriorityClass {spec['priorityClassName']}, since PriorityClasses were not read"
        if self.runtime_classes is None and spec.get("runtimeClassName"):
            yield f"the RuntimeClass {spec['runtimeClassName']}, since RuntimeClasses were not read"
        for name, _ in self._limits(admitted["metadata"]["namespace"], "Pod"):
            yield f"the limits that the LimitRange {name} sets for a whole pod"
        if spec.get("schedulingGates"):
            yield "a scheduling gate, which keeps the pod from every node until it is lifted"

    def _limits(self, namespace: str, limit_type: str) -> Iterator[tuple[str, _Limit]]:
        for item in self.limit_ranges.values():
            if item.metadata.namespace == namespace:
                yield from ((item.metadata.name, limit) for limit in item.spec.limits if limit.type == limit_type)

    def _add_priority(self, spec: Json, name: str) -> None:
        classes = self.priority_classes or {}
        defaults = (each for each in classes.values() if each.global_default)
        if found := classes.get(name) if name else min(defaults, key=lambda each: each.value, default=None):
            spec["priorityClassName"], spec["priority"] = found.metadata.name, found.value
            spec["preemptionPolicy"] = found.preemption_policy
        elif name in _BUILT_IN_PRIORITIES:
            spec["priority"] = _BUILT_IN_PRIORITIES[name]


def _containers(spec: Json) -> list[Json]:
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _default_resources(resources: Json, ranges: Sequence[_Limit]) -> None:
    """A request defaults to the container's own limit, and only then to a LimitRange's."""
    limits = resources.get("limits", {})
    requests = limits | resources.get("requests", {})
    for limit in ranges:
        limits = limit.max | limit.default | limits
        requests = limit.min | limit.max | limit.default | limit.default_request | requests
    resources |= {"requests": requests, "limits": limits}


def _merge_label_keys(spec: Json, labels: Mapping[str, str]) -> None:
    for side in ("podAffinity", "podAntiAffinity"):
        for term in dig(spec, "affinity", side, REQUIRED) or ():
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
                for key in term.get(field, ()):
                    if key in labels and "labelSelector" in term:
                        expression = {"key": key, "operator": operator, "values": [labels[key]]}
                        term["labelSelector"].setdefault("matchExpressions", []).append(expression)
