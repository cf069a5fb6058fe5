"""Override rules that settle a problem, ready to paste."""

import json

from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.problems.kinds import Kind, Problem


def rule_for_nodes_like(node: Node, driver: str, setting: str) -> str:
    """One line of YAML. It selects the node's machine type, or else the node."""
    selector = (
        f"instanceTypes: [{json.dumps(node.machine_type)}]"
        if node.machine_type
        else f"nodes: [{json.dumps(node.name)}]"
    )
    return f"{{driver: {driver}, {selector}, {setting}}}"


def node_problem(
    node: Node, kind: Kind, message: str, driver: str | None = None, setting: str | None = None
) -> Problem:
    """Makes a problem of one node. `setting` is the field of the rule that would settle the problem."""
    rule = rule_for_nodes_like(node, driver, setting) if driver and setting else None
    return Problem(kind, f"node/{node.name}", f"{driver}: {message}" if driver else message, node.name, driver, rule)
