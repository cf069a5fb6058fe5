"""What `status` and `audit` cover, by -n, -l, --driver and --ignore, and the heading that says so."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.base.gaps import Missing
from nodeagent.base.records import Record
from nodeagent.base.text import plural
from nodeagent.cli import options
from nodeagent.cli.fleet import check_driver, read_fleet, require, saved_paths, selected_nodes
from nodeagent.cli.output import coloured, echo_line, echo_paragraph
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.problems.ignoring import Ignore
from nodeagent.fleet.reports.namespaces import needs_other_pods, nodes_of_namespace
from nodeagent.fleet.reports.parts import Selection
from nodeagent.fleet.reports.verdict import Verdict
from nodeagent.kube.api import Api, ApiReader, release_of
from nodeagent.kube.namespaces import few_nodes_with_pods_of, has_the_product, namespace_of_agents
from nodeagent.kube.nearby import Nearby
from nodeagent.kube.snapshots import PartialLists


class Heading(Record):
    """What a report says before its verdict, for a reader who did not see the command."""

    narrowing: Sequence[str]  # Sentences.
    cluster: str | None
    release: str | None  # Saved objects may not tell.
    is_of_saved_objects: bool

    def title(self, nodes: int) -> str:
        release = f"Kubernetes {self.release}, " if self.release else ""
        return f"{self.cluster or 'Cluster'} ({release}{plural(nodes, 'node')})"


def show_heading(heading: Heading, verdict: Verdict) -> None:
    for sentence in heading.narrowing:
        echo_paragraph(sentence)
    colour = {"bad": "red", "unsure": "yellow", "good": "green"}[verdict.grade]
    echo_line(coloured(f"{heading.title(verdict.nodes)}: {verdict}", colour))


class Scope:
    """The part of a cluster that a command was asked about."""

    def __init__(self, api: ApiReader, selector: str | None, driver: str | None, ignores: tuple[Ignore, ...]) -> None:
        self._api = api
        self._selector = selector
        self._selection = Selection(selected_nodes(api, selector), driver, ignores=ignores)
        self._namespace = namespace = _namespace_to_narrow_to(api)
        self._few_nodes = few_nodes_with_pods_of(api, namespace) if namespace else None
        if namespace:
            self.product_namespace = namespace_of_agents(api, options.usual_namespace())
        else:
            self.product_namespace = options.product_namespace()

    def read_quickly(self) -> tuple[Fleet, Selection]:
        """Like `read`, for `status`. It skips the pods of nodes that are not shown, where they change nothing."""
        if self._namespace and self._few_nodes is not None and isinstance(self._api, Api):
            nearby = Nearby(self._api, self._namespace, self._few_nodes, self.product_namespace)
            fleet, selection = self.read(nearby.lists())
            if not needs_other_pods(fleet, selection, self._few_nodes):
                return fleet, selection
        return self.read()

    def read(self, partial_lists: PartialLists | None = None) -> tuple[Fleet, Selection]:
        """Returns the fleet, and what to show of it."""
        fleet = read_fleet(self._api, self.product_namespace, for_problems=True, partial_lists=partial_lists)
        check_driver(fleet, self._selection.driver)
        if self._namespace is None:
            return fleet, self._selection
        require(fleet.snapshot, Missing.NODES, Missing.PODS)
        nodes = nodes_of_namespace(fleet, self._namespace)
        return fleet, replace(self._selection, namespace=self._namespace, nodes_of_namespace=nodes)

    def heading(self) -> Heading:
        narrowing = []
        if self._namespace:
            narrowing.append(f"Only the namespace {self._namespace}, and the nodes that its pods are on or wait for.")
        if self._selector:
            narrowing.append(f"Only the nodes with the labels {self._selector}.")
        if self._selection.driver:
            narrowing.append(f"Only the CSI driver {self._selection.driver}.")
        version = self._api.get("/version")
        major, minor = release_of(version)
        release = f"{major}.{minor}" if version["gitVersion"] else None
        return Heading(narrowing, options.cluster_field()["cluster"], release, bool(saved_paths()))


def _namespace_to_narrow_to(api: ApiReader) -> str | None:
    """The namespace that -n names, unless that is the product's own."""
    namespace = options.given_namespace()
    if not namespace or options.is_named_as_own(namespace) or has_the_product(api, namespace):
        return None
    return namespace
