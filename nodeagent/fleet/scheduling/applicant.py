"""A pod as the filters see it. What depends on the pod alone is worked out once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from nodeagent.fleet.model.pod_selectors import PodSelector
from nodeagent.fleet.model.pods import Pod
from nodeagent.fleet.model.volumes import Volume
from nodeagent.fleet.scheduling.needs import Needs
from nodeagent.fleet.scheduling.node_sets import NodeSet

Demand = tuple[tuple[str, int], ...]  # How many volumes of each CSI driver.


@dataclass(eq=False, slots=True)
class Applicant:
    """A pod that wants a node. For a pod that has a node, it is the replacement."""

    pod: Pod
    needs: Needs
    eligible: NodeSet  # The nodes that meet its needs, however full they are.
    has_volumes: bool  # Also one that takes no slot, as a local volume.
    volumes: frozenset[Volume]  # Those that do.
    demand: Demand
    selected_by: tuple[PodSelector, ...]  # Of any pod's affinity, anti-affinity or spread.


def demand_of(volumes: Iterable[Volume]) -> Demand:
    return tuple(sorted(Counter(volume.driver for volume in volumes).items()))
