"""What a pod requests of a node's resources, and its host ports, worked out as the scheduler does."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, NamedTuple

import msgspec

from nodeagent.base.quantities import quantity
from nodeagent.base.schema import Fields

CPU, MEMORY, POD_COUNT = "cpu", "memory", "pods"
ANY_ADDRESS = "0.0.0.0"
_LARGEST = Decimal(2**63)

Quantity = Annotated[str, msgspec.Meta(pattern=r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,10}|[KMGTPE]i|[numkMGTPE])?\Z")]
Requests = tuple[tuple[str, int], ...]  # By resource, and none of them 0. CPU is in thousandths.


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


def amounts_of(quantities: Mapping[str, str]) -> dict[str, int]:
    return {resource: _amount(text, resource == CPU) for resource, text in quantities.items()}


@functools.lru_cache(maxsize=4096)
def _amount(text: str, in_thousandths: bool) -> int:
    amount = max(Decimal(0), min(quantity(text), _LARGEST))
    return math.ceil(amount * 1000 if in_thousandths else amount)


def requested(resources: Resources | None) -> Counter[str]:
    return Counter(amounts_of(resources.requests) if resources else {})


def peak_of(init_containers: Sequence[Container], containers: Sequence[Container]) -> Counter[str]:
    """The most that the containers request at one time. An init container runs beside the sidecars before it."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in init_containers:
        if container.is_sidecar:
            running += requested(container.resources)
        else:
            peak |= running + requested(container.resources)
    for container in containers:
        running += requested(container.resources)
    return peak | running


def requests_of(of_containers: Mapping[str, int], own: Resources | None, overhead: Mapping[str, str]) -> Requests:
    """A pod's requests, with its place in the pod count. Its own take the place of its containers'."""
    total = Counter({**of_containers, **requested(own), POD_COUNT: 1}) + Counter(amounts_of(overhead))
    return tuple(sorted(total.items()))


def host_ports_of(containers: Iterable[Container]) -> tuple[HostPort, ...]:
    ports = (port for container in containers for port in container.ports if port.host_port > 0)
    return tuple(
        sorted({HostPort(port.host_ip or ANY_ADDRESS, port.protocol or "TCP", port.host_port) for port in ports})
    )
