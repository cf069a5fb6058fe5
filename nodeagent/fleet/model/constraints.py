"""What a pod's spec asks of its node: resources, host ports, affinity and spread."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated

import msgspec

from nodeagent.base import names
from nodeagent.base.names import is_slot_resource
from nodeagent.base.quantities import quantity
from nodeagent.base.records import Record
from nodeagent.base.schema import Fields, Metadata
from nodeagent.fleet.model.selectors import (
    NOTHING,
    LabelSelector,
    NamespaceScope,
    NodeSelector,
    PodSelector,
    SelectorFields,
    Toleration,
    all_of,
    expressions_in,
    selector_in,
    selector_in_namespace,
    selector_of_labels,
    shared,
)
from nodeagent.rules.rule import Expression

CPU, MEMORY, POD_COUNT = "cpu", "memory", "pods"
ANY_ADDRESS = "0.0.0.0"
_LARGEST = Decimal(2**63)

Quantity = Annotated[str, msgspec.Meta(pattern=r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,10}|[KMGTPE]i|[numkMGTPE])?\Z")]
Amounts = dict[str, int]  # By resource. CPU is in thousandths.
Requests = tuple[tuple[str, int], ...]  # Amounts as sorted pairs, with none that is 0.

DEFAULT_SCHEDULER = "default-scheduler"
RESOURCE_CLAIMS = "resource claims"
_LABELS_ON_LINUX = {names.OS_LABEL: "linux", "node.kubernetes.io/windows-build": None}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class HostPort(Record, order=True):
    address: str
    protocol: str
    number: int


class Resources(Fields):
    requests: dict[str, Quantity] = {}


class _Port(Fields):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class _RestartRule(Fields):
    action: str = ""


class Container(Fields):
    name: str = ""
    args: tuple[str, ...] = ()
    resources: Resources | None = None
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[_RestartRule, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether it goes on beside the others. That is asked of init containers."""
        return self.restart_policy == "Always"


def amounts_of(quantities: Mapping[str, str]) -> Amounts:
    return {resource: _amount(text, resource == CPU) for resource, text in quantities.items()}


@functools.lru_cache(maxsize=4096)
def _amount(text: str, in_thousandths: bool) -> int:
    amount = max(Decimal(0), min(quantity(text), _LARGEST))
    return math.ceil(amount * 1000 if in_thousandths else amount)


def requested_in(resources: Resources | None) -> Amounts:
    return amounts_of(resources.requests) if resources else {}


def _added(first: Amounts, second: Amounts) -> Amounts:
    return first | {resource: first.get(resource, 0) + amount for resource, amount in second.items()}


def larger_of(first: Amounts, second: Amounts) -> Amounts:
    return first | {resource: max(first.get(resource, 0), amount) for resource, amount in second.items()}


def peak_of(init_containers: Sequence[Container], containers: Sequence[Container]) -> Amounts:
    """The most that the containers request at one time. An init container runs beside the sidecars before it."""
    running: Amounts = {}
    peak: Amounts = {}
    for container in init_containers:
        with_this_one = _added(running, requested_in(container.resources))
        if container.is_sidecar:
            running = with_this_one
        else:
            peak = larger_of(peak, with_this_one)
    for container in containers:
        running = _added(running, requested_in(container.resources))
    return larger_of(running, peak)


def requests_of(of_containers: Amounts, own: Amounts, overhead: Mapping[str, str]) -> Requests:
    """A pod's requests, with its place in the pod count. Its own take the place of its containers'.

    A slot request is left out, since it stands for volumes that are counted as such.
    """
    total = _added(of_containers | own | {POD_COUNT: 1}, amounts_of(overhead))
    return tuple(sorted([request for request in total.items() if request[1] and not is_slot_resource(request[0])]))


def slot_resources_in(amounts: Amounts) -> tuple[str, ...]:
    return tuple(sorted([resource for resource, amount in amounts.items() if amount and is_slot_resource(resource)]))


def host_ports_of(containers: Iterable[Container]) -> tuple[HostPort, ...]:
    ports = (port for container in containers for port in container.ports if port.host_port > 0)
    return tuple(
        sorted({HostPort(port.host_ip or ANY_ADDRESS, port.protocol or "TCP", port.host_port) for port in ports})
    )


class AffinityTerm(Record):
    pods: PodSelector
    topology_key: str


class Spread(Record):
    """A topology spread constraint with DoNotSchedule."""

    pods: PodSelector
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True  # Whether nodes that the pod does not select are left out of the domains.
    honours_taints: bool = False  # Whether nodes with a taint that it does not tolerate are left out too.


class Constraints(Record, cache_hash=True, gc=False):
    selectors: tuple[NodeSelector, ...] = ()  # All must select the node.
    tolerations: tuple[Toleration, ...] = ()
    operating_system: str = ""  # The scheduler overlooks it, and the kubelet refuses a pod of another.
    requests: Requests = ()
    slot_resources: tuple[str, ...] = ()  # The slot resources that it requests.
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()  # One pod must match all the terms, so they have the same selector.
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    scheduler: str = DEFAULT_SCHEDULER
    node_features: tuple[str, ...] = ()  # That its node must declare.
    device_resources: tuple[str, ...] = ()  # The extended resources that DRA has served to it.
    unmodelled: tuple[str, ...] = ()  # What else may rule a node out, in words.
    unknown_fields: tuple[str, ...] = ()  # Of its spec. Only `fit` and `explain` look for them.

    @property
    def pod_selectors(self) -> list[PodSelector]:
        return [term.pods for terms in (self.affinity, self.anti_affinity, self.spread) for term in terms]

    @property
    def follows_other_pods(self) -> bool:
        """Whether the pod must share a node with them."""
        return any(term.topology_key == names.HOSTNAME_LABEL for term in self.affinity)

    @property
    def is_for_windows(self) -> bool:
        """True if the pod names Windows as its OS, or has a selector that no Linux node can match."""
        return self.operating_system == "windows" or any(
            selector and all(any(map(rules_out_linux, term)) for term in selector) for selector in self.selectors
        )


def rules_out_linux(expression: Expression) -> bool:
    return expression.key in _LABELS_ON_LINUX and not expression.accepts(_LABELS_ON_LINUX[expression.key])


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
    required: SelectorFields | None = msgspec.field(default=None, name=REQUIRED)


class _PodAffinityTerm(Fields):
    """The API server has merged its matchLabelKeys and mismatchLabelKeys into its selector."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None

    def read(self, own_namespace: str) -> AffinityTerm:
        if self.namespace_selector is None:
            namespaces = NamespaceScope(self.namespaces or (own_namespace,))
        else:
            namespaces = NamespaceScope(self.namespaces, expressions_in(self.namespace_selector))
        return AffinityTerm(PodSelector(expressions_in(self.label_selector), (namespaces,)), self.topology_key)


class _PodAffinity(Fields):
    required: tuple[_PodAffinityTerm, ...] = msgspec.field(default=(), name=REQUIRED)


class _Affinity(Fields):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _SpreadConstraint(Fields):
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    max_skew: int = 1
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    @property
    def is_hard(self) -> bool:
        return self.when_unsatisfiable == "DoNotSchedule"

    def counts_every_pod_or_none(self) -> bool:
        return self.is_hard and not expressions_in(self.label_selector) and not self.match_label_keys

    def read(self, namespace: str, labels: Mapping[str, str]) -> Spread:
        own_labels = (Expression(key, "In", (labels[key],)) for key in self.match_label_keys if key in labels)
        expressions = (*expressions_in(self.label_selector), *own_labels)
        pods = selector_in_namespace(namespace, expressions or NOTHING)  # Here an empty selector counts no pod.
        policies = (self.node_affinity_policy == "Honor", self.node_taints_policy == "Honor")
        return Spread(pods, self.topology_key, self.max_skew, self.min_domains, *policies)


class _OperatingSystem(Fields):
    name: str = ""


class SchedulingSpec(Fields):
    """The part of a pod's spec that the scheduler's filters read."""

    node_selector: dict[str, str] = {}
    os: _OperatingSystem = _OperatingSystem()
    affinity: _Affinity = _Affinity()
    tolerations: tuple[_Toleration, ...] = ()
    topology_spread_constraints: tuple[_SpreadConstraint, ...] = ()
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    scheduler_name: str = DEFAULT_SCHEDULER
    resource_claims: tuple[Fields, ...] = ()
    scheduling_group: Fields | None = None
    workload_ref: Fields | None = None  # The same, in Kubernetes 1.35.
    host_network: bool = False
    host_users: bool = True

    def constraints(self, pod: Metadata) -> Constraints:
        """Thousands of pods have the same, and share one copy. Encoding is the fastest way to tell which do."""
        encoded = msgspec.msgpack.encode(msgspec.structs.astuple(self)[: len(_FIELD_TYPES)])
        labels = tuple(self._spread_labels(pod.labels)) if self.topology_spread_constraints else ()
        return _constraints(encoded, pod.namespace, labels)

    def node_features(self) -> Iterator[str]:
        rules = (rule for each in (*self.init_containers, *self.containers) for rule in each.restart_policy_rules)
        if any(rule.action == "RestartAllContainers" for rule in rules):
            yield "RestartAllContainersOnContainerExits"
        if self.host_network and not self.host_users:
            yield "UserNamespacesHostNetworkSupport"

    def unmodelled(self) -> Iterator[str]:
        if self.resource_claims:
            yield RESOURCE_CLAIMS
        if self.scheduling_group or self.workload_ref:
            yield "a scheduling group, whose pods may be placed all or none"
        if any(map(_SpreadConstraint.counts_every_pod_or_none, self.topology_spread_constraints)):
            yield "a topology spread with an empty selector, which counts every pod from Kubernetes 1.38 on"

    def _spread_labels(self, labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        keys = (key for constraint in self.topology_spread_constraints for key in constraint.match_label_keys)
        return ((key, labels[key]) for key in keys if key in labels)


_FIELD_TYPES = tuple(field.type for field in msgspec.structs.fields(SchedulingSpec))
_decode_fields = msgspec.msgpack.Decoder(tuple[_FIELD_TYPES]).decode  # type: ignore[valid-type]


@functools.lru_cache(maxsize=4096)
def _constraints(encoded: bytes, namespace: str, labels: tuple[tuple[str, str], ...]) -> Constraints:
    spec = SchedulingSpec(*_decode_fields(encoded))
    selectors = [selector_of_labels(spec.node_selector)] if spec.node_selector else []
    if (required := selector_in(spec.affinity.node_affinity.required)) is not None:
        selectors.append(required)
    affinity = [term.read(namespace) for term in spec.affinity.pod_affinity.required]
    followed = all_of(term.pods for term in affinity)
    hard_spread = (constraint for constraint in spec.topology_spread_constraints if constraint.is_hard)
    sidecars = [container for container in spec.init_containers if container.is_sidecar]
    peak = peak_of(spec.init_containers, spec.containers)
    constraints = Constraints(
        selectors=shared(tuple(selectors)),
        tolerations=shared(tuple(toleration.read() for toleration in spec.tolerations)),
        operating_system=spec.os.name,
        requests=shared(requests_of(peak, requested_in(spec.resources), spec.overhead)),
        slot_resources=slot_resources_in(peak),
        host_ports=host_ports_of([*sidecars, *spec.containers]),
        affinity=tuple(AffinityTerm(followed, term.topology_key) for term in affinity),
        anti_affinity=tuple(term.read(namespace) for term in spec.affinity.pod_anti_affinity.required),
        spread=tuple(constraint.read(namespace, dict(labels)) for constraint in hard_spread),
        scheduler=spec.scheduler_name,
        node_features=tuple(spec.node_features()),
        unmodelled=tuple(spec.unmodelled()),
    )
    return shared(constraints)
