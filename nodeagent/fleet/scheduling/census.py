"""Where the pods of each selector are, for the filters that look at other pods."""

from nodeagent.fleet.scheduling.node_sets import Domains, NodeOrder, NodeSet, has


class DomainCounts:
    """How many pods each domain has on the nodes `among`."""

    def __init__(self, domains: Domains, among: NodeSet) -> None:
        self.among = among
        self._domains = domains
        self._pods: dict[str, int] = {}  # Only of the domains that have any.
        self._nodes_by_count: dict[int, NodeSet] = {}  # The same.

    def count(self, position: int, change: int) -> None:
        domain = self._domains.of_position[position]
        if domain is None or not has(self.among, position):
            return
        before = self._pods.pop(domain, 0)
        if after := before + change:
            self._pods[domain] = after
        for count in (before, after):
            if count and (nodes := self._nodes_by_count.pop(count, 0) ^ self._domains.nodes[domain]):
                self._nodes_by_count[count] = nodes

    def above(self, most: int) -> NodeSet:
        """The nodes whose domain has more pods than that."""
        return sum([nodes for count, nodes in self._nodes_by_count.items() if count > most])

    def least(self, domains: int) -> int:
        """The fewest pods in a domain, where there are that many domains."""
        return min(self._nodes_by_count, default=0) if len(self._pods) >= domains else 0


class Census:
    """Some pods, by node. Their counts by domain are made when first asked for, and then kept current."""

    __slots__ = ("_by_key", "_by_position", "_nodes")

    def __init__(self, nodes: NodeOrder) -> None:
        self._nodes = nodes
        self._by_position: dict[int, int] = {}
        self._by_key: dict[str, DomainCounts] = {}

    def count(self, position: int, change: int) -> None:
        if pods := self._by_position.pop(position, 0) + change:
            self._by_position[position] = pods
        for counts in self._by_key.values():
            counts.count(position, change)

    def by_domain(self, topology_key: str, among: NodeSet) -> DomainCounts:
        counts = self._by_key.get(topology_key)
        if counts is None or counts.among != among:
            counts = self._by_key[topology_key] = DomainCounts(self._nodes.domains(topology_key), among)
            for position, pods in self._by_position.items():
                counts.count(position, pods)
        return counts

    def near(self, topology_key: str) -> NodeSet:
        """The nodes that share a domain with one of the pods."""
        return self.by_domain(topology_key, self._nodes.every).above(0)
