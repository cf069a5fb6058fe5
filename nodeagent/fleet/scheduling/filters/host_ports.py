"""No other pod on the node may have one of the pod's host ports."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.resources import ANY_ADDRESS, HostPort
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.filters.verdict import Reason, Verdict
from nodeagent.fleet.scheduling.node_sets import NodeSet


class HostPortsFilter:
    def __init__(self) -> None:
        self._users: Counter[tuple[HostPort, int]] = Counter()  # By position. A pod that names its node can clash.
        self._in_use: defaultdict[tuple[str, int], dict[str, NodeSet]] = defaultdict(dict)  # And then by address.

    def verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        for port in applicant.pod.constraints.host_ports:
            reason = Reason("hostPorts", f"has the host port {port.number}/{port.protocol} in use")
            for address, nodes in self._in_use[port.protocol, port.number].items():
                if address == port.address or ANY_ADDRESS in (address, port.address):
                    yield reason, ~nodes

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        for port in pod.constraints.host_ports:
            self._users[port, position] += change
            by_address, node = self._in_use[port.protocol, port.number], 1 << position
            others = by_address.get(port.address, 0) & ~node
            by_address[port.address] = others | node if self._users[port, position] else others
