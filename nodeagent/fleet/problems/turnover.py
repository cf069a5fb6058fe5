"""Nodes that are joining or leaving, and agents that are about to start. What is amiss there ends by itself."""

from nodeagent.fleet.model.usage import Fleet, NodeUsage


def is_coming_or_going(fleet: Fleet, usage: NodeUsage) -> bool:
    """Whether the node takes no pods yet, or none any more. A ready node whose agent crashes is not excused."""
    node = usage.node
    if node.is_unready:
        return True
    is_coming = fleet.is_new(node) and any(map(node.has_taint, fleet.startup_taints))
    return (is_coming or node.is_leaving) and not _has_crashing_agent(usage)


def awaits_agent(fleet: Fleet, usage: NodeUsage) -> bool:
    """Whether an agent is about to report on the node, because the node is new or its agent is being replaced."""
    if not usage.node.expects_agent or usage.has_dry_run_agent or _has_crashing_agent(usage):
        return False
    return should_have_agent(fleet, usage) and (fleet.is_new(usage.node) or fleet.is_replacing_agent(usage))


def should_have_agent(fleet: Fleet, usage: NodeUsage) -> bool:
    """Whether a DaemonSet selects the node. Where DaemonSets were not read, an agent on any node is the sign."""
    if fleet.snapshot.agent_daemon_sets is None:
        return fleet.is_installed
    return bool(fleet.daemon_sets_for(usage.node))


def _has_crashing_agent(usage: NodeUsage) -> bool:
    return any(pod.has_restarted and not (pod.is_ready_agent or pod.is_terminating) for pod in usage.agent_pods)
