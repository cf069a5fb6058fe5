"""Finds the selectors that select a pod, without trying every one."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from nodeagent.fleet.model.pod_selectors import NamespaceLabels, PodSelector
from nodeagent.fleet.model.pods import Labels, Pod

_ANY = ""  # In the index, for a namespace or a label that a selector does not name.


class SelectorIndex:
    """Files each selector under its namespaces and under its rarest label."""

    def __init__(self, selectors: Iterable[PodSelector], namespaces: NamespaceLabels) -> None:
        distinct = dict.fromkeys(selectors)
        self._namespaces = namespaces
        self._keys = {expression.key for selector in distinct for expression in selector.labels}
        self._filed: defaultdict[str, dict[tuple[str, str], list[PodSelector]]] = defaultdict(dict)
        self._found: dict[tuple[str, Labels], tuple[PodSelector, ...]] = {}
        uses = Counter(expression for selector in distinct for expression in selector.labels)
        for selector in distinct:
            listing = [expression for expression in selector.labels if expression.operator == "In"]
            rarest = min(listing, key=uses.__getitem__, default=None)
            labels = {(rarest.key, each) for each in rarest.values} if rarest else {(_ANY, _ANY)}
            scope = selector.namespaces[0]
            for namespace in set(scope.names) if scope.labels is None else [_ANY]:
                for label in labels:
                    self._filed[namespace].setdefault(label, []).append(selector)

    def selecting(self, pod: Pod) -> tuple[PodSelector, ...]:
        namespace, labels = pod.namespace, pod.labels
        for label in pod.passing_labels:
            if label[0] in self._keys:
                labels += (label,)
        found = self._found.get((namespace, labels))
        if found is None:
            found = self._found[namespace, labels] = self._search(namespace, labels)
        return found

    def _search(self, namespace: str, labels: Labels) -> tuple[PodSelector, ...]:
        files = [self._filed[name] for name in (namespace, _ANY) if name in self._filed]
        candidates = (each for filed in files for label in (*labels, (_ANY, _ANY)) for each in filed.get(label, ()))
        by_key = dict(labels)
        return tuple([each for each in candidates if each.selects(namespace, by_key, self._namespaces)])
