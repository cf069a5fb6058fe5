"""What every filter gives and takes."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.scheduling.applicant import Applicant
from nodeagent.fleet.scheduling.node_sets import NodeSet


class Reason(NamedTuple):
    name: str  # In `decidedBy`, which scripts read.
    words: str  # What is said of a node that refuses, as in "every node …".


Verdict = tuple[Reason, NodeSet]  # The nodes that pass.


class Filter(Protocol):
    def verdicts(self, applicant: Applicant) -> Iterator[Verdict]:
        """One for each thing that the pod asks. The pod must be on no node."""

    def count(self, pod: Pod, selected_by: tuple[PodSelector, ...], position: int, change: int) -> None:
        """Notes that the pod has come to the node, with a change of 1, or has left it, with -1."""
