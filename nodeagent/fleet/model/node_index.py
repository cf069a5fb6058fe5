"""Narrows a fleet down to the nodes that a selector may match, so that a selector for each node stays linear."""

import bisect
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nodeagent.fleet.model.selectors import NodeSelector, Term, selects
from nodeagent.rules.labels import NAME_FIELD
from nodeagent.rules.rule import NodeIdentity, Rule


class NodeIndex:
    def __init__(self, nodes: Iterable[NodeIdentity]) -> None:
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._by_label = functools.cache(self._grouped_by)

    def matching(self, rule: Rule) -> Iterator[NodeIdentity]:
        """The nodes that the rule's selectors match, however far its rollout has come."""
        choices: list[Sequence[NodeIdentity]] = [self._nodes]
        if rule.nodes:
            choices.append([node for glob in rule.nodes for node in self._named_like(glob)])
        if selector := rule.node_selector:
            choices += [self._with_label(key, [label]) for key, label in selector.match_labels.items()]
            listing = (each for each in selector.match_expressions if each.operator == "In")
            choices += [self._with_label(each.key, each.values) for each in listing]
        fewest = min(choices, key=len)
        return (node for node in fewest if rule.selects(node))

    def selected(self, selector: NodeSelector) -> set[str]:
        """The names of the nodes that it selects."""
        candidates = min(self._nodes, self._candidates(selector), key=len)
        return {node.name for node in candidates if selects(selector, node.name, node.labels)}

    def _candidates(self, selector: NodeSelector) -> Sequence[NodeIdentity]:
        def of_term(term: Term) -> Sequence[NodeIdentity]:
            listing = (self._with_label(each.key, each.values) for each in term if each.operator == "In")
            return min([self._nodes, *listing], key=len)

        return of_term(selector[0]) if len(selector) == 1 else [node for term in selector for node in of_term(term)]

    def _named_like(self, glob: str) -> Sequence[NodeIdentity]:
        prefix = re.split(r"[*?[]", glob)[0]
        last = prefix if prefix == glob else f"{prefix}~"  # That sorts after every character of a name.
        start = bisect.bisect_left(self._nodes, prefix, key=lambda node: node.name)
        return self._nodes[start : bisect.bisect_right(self._nodes, last, key=lambda node: node.name)]

    def _with_label(self, key: str, values: Sequence[str]) -> Sequence[NodeIdentity]:
        groups = [self._by_label(key).get(value, []) for value in values]
        return groups[0] if len(groups) == 1 else [node for group in groups for node in group]

    def _grouped_by(self, key: str) -> dict[str | None, list[NodeIdentity]]:
        groups = defaultdict(list)
        for node in self._nodes:
            groups[node.name if key == NAME_FIELD else node.labels.get(key)].append(node)
        return groups
