"""What a pod requests of a node's resources, and its host ports, worked out as the scheduler does."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, NamedTuple

import msgspec

from nodeagent.base.keys import is_slot_resource
from nodeagent.base.quantities import quantity
from nodeagent.base.schema import Fields

CPU, MEMORY, POD_COUNT = "cpu", "memory", "pods"
ANY_ADDRESS = "0.0.0.0"
_LARGEST = Decimal(2**63)

Quantity = Annotated[str, msgspec.Meta(pattern=r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,10}|[KMGTPE]i|[numkMGTPE])?\Z")]
Amounts = dict[str, int]  # By resource. CPU is in thousandths.
Requests = tuple[tuple[str, int], ...]  # The same, sorted, and with none that is 0.


class HostPort(NamedTuple):
    address: str
    protocol: str
    number: int


class Resources(Fields):
    requests: dict[str, Quantity] = msgspec.field(default_factory=dict)


class _Port(Fields):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class Container(Fields):
    name: str = ""
    args: tuple[str, ...] = ()
    resources: Resources | None = None
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""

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


def _requested(resources: Resources | None) -> Amounts:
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
        with_this_one = _added(running, _requested(container.resources))
        if container.is_sidecar:
            running = with_this_one
        else:
            peak = larger_of(peak, with_this_one)
    for container in containers:
        running = _added(running, _requested(container.resources))
    return larger_of(running, peak)


def requests_of(of_containers: Amounts, own: Resources | None, overhead: Mapping[str, str]) -> Requests:
    """A pod's requests, with its place in the pod count. Its own take the place of its containers'.

    A slot request is left out, since it stands for volumes that are counted as such.
    """
    total = _added(of_containers | _requested(own) | {POD_COUNT: 1}, amounts_of(overhead))
    return tuple(sorted([request for request in total.items() if request[1] and not is_slot_resource(request[0])]))


def slot_resources_in(amounts: Amounts) -> tuple[str, ...]:
    return tuple(sorted([resource for resource, amount in amounts.items() if amount and is_slot_resource(resource)]))


def host_ports_of(containers: Iterable[Container]) -> tuple[HostPort, ...]:
    ports = (port for container in containers for port in container.ports if port.host_port > 0)
    return tuple(
        sorted({HostPort(port.host_ip or ANY_ADDRESS, port.protocol or "TCP", port.host_port) for port in ports})
    )
