"""Override rules that settle a problem, ready to paste."""

import json

from nodeagent.fleet.nodes import Node


def rule_for_nodes_like(node: Node, driver: str, setting: str) -> str:
    """One line of YAML. It selects the node's machine type, or else the node."""
    selector = (
        f"instanceTypes: [{json.dumps(node.machine_type)}]"
        if node.machine_type
        else f"nodes: [{json.dumps(node.name)}]"
    )
    return f"{{driver: {driver}, {selector}, {setting}}}"
