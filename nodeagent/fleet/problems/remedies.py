"""The remedies that several problems share: a running agent or controller, and override rules ready to paste."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.text import plural, some_of
from nodeagent.fleet.model.attaches import is_stuck
from nodeagent.fleet.model.nodes import POOL_LABELS, Node, Pool, labelled_pool_of
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import OfferedRule, Problem, Remedy, describe, kubectl, volume_limits
from nodeagent.fleet.problems.rules import RuledLimits

_OURS = f"app.kubernetes.io/name={names.PRODUCT}"
LIST_DAEMON_SETS = kubectl("get", "daemonsets", "-A", "-o", "wide", "-l", _OURS)
LIST_CONTROLLERS = kubectl("get", "pods", "-A", "-l", f"{_OURS},app.kubernetes.io/component=controller")


def rule_for_nodes_like(node: Node, driver: str, field: str, value: int | str) -> OfferedRule:
    """Returns a rule for the node's machine type, or else for the node. `Scopes` narrows it to the pool."""
    return OfferedRule(driver, field, value, node.machine_type, "" if node.machine_type else node.name)


def node_problem(
    node: Node,
    kind: Kind,
    cause: str,
    remedy: Remedy,
    driver: str | None = None,
    rule: tuple[str, int | str] | None = None,
    detail: str = "",
) -> Problem:
    """Makes a problem of one node. `rule` is the field and the value of the rule that would settle the problem."""
    offered = rule_for_nodes_like(node, driver, *rule) if driver and rule else None
    return Problem(kind, cause, remedy, driver, f"node/{node.name}", node.name, offered, detail)


def explain_node_command(node: Node) -> str:
    return volume_limits("explain", node.name)


def has_agents(fleet: Fleet) -> bool:
    """Whether a pod or a DaemonSet of the agent was seen."""
    return bool(fleet.startup_taints or fleet.snapshot.agent_daemon_sets)


def start_agent(fleet: Fleet, usage: NodeUsage) -> Remedy:
    """The remedy for a node on which no agent is at work."""
    if usage.has_dry_run_agent:
        return Remedy("Run the agent without --dry-run, so that the agent corrects the CSINode count")
    if usage.has_agent:
        return read_agent_log(usage)
    if usage.agent_pods:
        return Remedy("Find out why the agent's pod is not ready", (describe("pod", usage.agent_pods[0].key),))
    if selecting := fleet.daemon_sets_for(usage.node):
        return Remedy("Find out why the agent's DaemonSet has no pod there", (describe("daemonset", selecting[0].key),))
    if has_agents(fleet):
        return Remedy("Check that the agent's DaemonSet selects the node and tolerates its taints", (LIST_DAEMON_SETS,))
    return Remedy("Install volume-limits. To check the cluster with nothing installed, run", ("volume-limits audit",))


def start_controller(value: str) -> Remedy:
    """The remedy where a feature of the controller is not at work. `value` switches that feature on in the chart."""
    return Remedy(f"Check that {value} is set in the chart's values, and that the controller runs", (LIST_CONTROLLERS,))


def read_agent_log(usage: NodeUsage) -> Remedy:
    commands = tuple(kubectl("logs", "-n", pod.namespace, pod.name) for pod in usage.agent_pods[:1])
    return Remedy("Read the log of the node's volume-limits agent", commands)


class Scopes:
    """The nodes that an offered rule selects: those of one machine type in one pool.

    Another pool of the same type may use other disks, and more of them.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def narrow(self, rule: OfferedRule, node_name: str) -> OfferedRule:
        """Returns the rule for a machine type, narrowed to the pool of that node."""
        if not rule.machine_type:
            return rule
        pool = self._pool_of(self._fleet.snapshot.nodes[node_name])
        absent = tuple(sorted(self._outranking_labels.get((pool, rule.machine_type), ())))
        return replace(rule, pool_labels=((pool.label, pool.name),) if pool.label else (), absent_labels=absent)

    def selected_with(self, node_name: str) -> list[NodeUsage]:
        """The nodes that the rule for this node selects."""
        usage = self._fleet.nodes[node_name]
        if not usage.node.machine_type:
            return [usage]
        return self._pools_by_type[usage.node.machine_type][self._pool_of(usage.node)]

    def _pool_of(self, node: Node) -> Pool:
        return labelled_pool_of(node, self._fleet.snapshot.pool_label)

    @functools.cached_property
    def _pools_by_type(self) -> dict[str, dict[Pool, list[NodeUsage]]]:
        pools: dict[str, dict[Pool, list[NodeUsage]]] = defaultdict(lambda: defaultdict(list))
        for usage in self._fleet.nodes.values():
            pools[usage.node.machine_type][self._pool_of(usage.node)].append(usage)
        return pools

    @functools.cached_property
    def _outranking_labels(self) -> dict[tuple[Pool, str], set[str]]:
        """By pool and machine type, the labels that put nodes into other pools though this pool's label selects them.

        A pool with no label selects every node of its machine type.
        """
        outranking = defaultdict(set)
        keys = (self._fleet.snapshot.pool_label, *POOL_LABELS)
        for node in self._fleet.snapshot.nodes.values():
            own = self._pool_of(node)
            labelled = (Pool(key, node.labels[key]) for key in keys if key in node.labels)
            for pool in (*labelled, Pool("", node.machine_type)):
                if own.label and pool != own:
                    outranking[pool, node.machine_type].add(own.label)
        return outranking


def with_finished_rules(fleet: Fleet, problems: Iterable[Problem], ruled: RuledLimits) -> Iterator[Problem]:
    """Yields the problems, each rule narrowed to its pool and with any warning.

    A warning also covers selected nodes that do not have the problem.
    """
    scopes = Scopes(fleet)
    finished: dict[tuple[Kind, OfferedRule], OfferedRule] = {}  # Many nodes are offered the same rule.
    for problem in problems:
        if not problem.rule or not problem.node:
            yield problem
            continue
        rule = scopes.narrow(problem.rule, problem.node)
        if (problem.kind, rule) not in finished:
            selected = [usage for usage in scopes.selected_with(problem.node) if usage.node.expects_agent]
            warning = _below_use(fleet, rule, selected)
            if warning is None and problem.kind is Kind.LIMIT_DEPENDS_ON_DISK_TYPE:
                warning = _above_present_limit(rule, selected, ruled)
            finished[problem.kind, rule] = replace(rule, warning=warning or "")
        yield replace(problem, rule=finished[problem.kind, rule])


def _below_use(fleet: Fleet, rule: OfferedRule, selected: Sequence[NodeUsage]) -> str | None:
    left_out, driver = {}, rule.driver
    for usage in selected:
        limit = _limit_under(rule, usage)
        if limit is not None and usage.used(driver) > limit and _slots_in_use(fleet, usage, driver) > limit:
            left_out[usage.node.name] = _pods_left_out(fleet, usage, driver, limit)
    if not left_out:
        return None
    warning = f"Warning: the rule gives fewer slots than are in use on {some_of(sorted(left_out))}"
    pods = sum(left_out.values())
    return f"{warning}, so {plural(pods, 'pod')} could not restart there" if pods else warning


def _above_present_limit(rule: OfferedRule, selected: Sequence[NodeUsage], ruled: RuledLimits) -> str | None:
    """The warning that a rule which is meant to lower limits would raise some: its `limit` is final, up or down."""
    raised = []
    for usage in selected:
        limits = (usage.limit(rule.driver).published, ruled.of(usage.node, rule.driver))
        if any(limit is not None and limit < int(rule.value) for limit in limits):
            raised.append(usage.node.name)
    return f"Warning: the rule would raise the lower limit of {some_of(sorted(raised))}" if raised else None


def _slots_in_use(fleet: Fleet, usage: NodeUsage, driver: str) -> int:
    """The used slots, without the volumes that stuck pods wait for in vain."""
    in_vain = 0
    for handle, pods in usage.users.get(driver, {}).items():
        volume = Volume(driver, handle)
        is_awaited = bool(pods) and all(pod.is_pending for pod in pods) and not fleet.is_attached(usage, volume)
        if is_awaited and volume.is_counted and all(is_stuck(fleet, pod) for pod in pods):
            in_vain += 1
    return usage.used(driver) - in_vain


def _limit_under(rule: OfferedRule, usage: NodeUsage) -> int | None:
    if rule.field == "limit":
        return int(rule.value)
    machine, decision = usage.machine_for(rule.driver), usage.node.decisions.get(rule.driver)
    if rule.field == "reserveInterfaces":
        return machine.least if machine else None
    # What remains is `source: host`.
    if decision and decision.limit is not None:
        return decision.limit + decision.stranded
    return machine.limit if machine else None


def _pods_left_out(fleet: Fleet, usage: NodeUsage, driver: str, limit: int) -> int:
    """How many pods would find no slots if all restarted under that limit, the largest first.

    A stuck pod has no slot to lose.
    """
    if fleet.snapshot.pods is None:  # Without the pods, each volume stands for one.
        return usage.used(driver) - limit
    handles_of = defaultdict(set)
    for handle, pods in usage.users[driver].items():
        for pod in pods:
            if Volume(driver, handle).is_counted and not is_stuck(fleet, pod):
                handles_of[pod.key].add(handle)
    taken, left_out = set[str](), 0
    for handles in sorted(handles_of.values(), key=len, reverse=True):
        if len(taken | handles) <= limit:
            taken |= handles
        else:
            left_out += 1
    return left_out
