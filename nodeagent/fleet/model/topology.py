"""Where the scheduler lets a PersistentVolume go, by its zone and region labels and by its node affinity."""

import itertools
from collections.abc import Mapping

from nodeagent.base import names
from nodeagent.fleet.model.selectors import NodeSelector, Term, shared
from nodeagent.rules.labels import Expression

ZONE, REGION = names.ZONE_LABEL, "topology.kubernetes.io/region"
BETA_ZONE, BETA_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
_TOPOLOGY_LABELS = (ZONE, REGION, BETA_ZONE, BETA_REGION)
_SUCCESSORS = {BETA_ZONE: ZONE, BETA_REGION: REGION}
_SEPARATOR = "__"  # Between the zones of a regional disk.

# The node label that stands for the zone of a migrated volume. Other drivers' affinity is taken as it is.
CSI_ZONE_LABELS = {
    names.EBS: "topology.ebs.csi.aws.com/zone",
    names.GCE: "topology.gke.io/zone",
    names.CINDER: "topology.cinder.csi.openstack.org/zone",
}


def zone_selector(labels: Mapping[str, str]) -> NodeSelector | None:
    """The nodes that the scheduler's VolumeZone filter passes for a volume with those labels. None is all."""
    choices = []
    for key in _TOPOLOGY_LABELS:
        places = tuple(labels.get(key, "").split(_SEPARATOR))
        if all(places):  # The scheduler passes over a label with an empty part.
            choices.append(_ways_to_match(key, places))
    if not choices:
        return None
    matching = (tuple(itertools.chain(*terms)) for terms in itertools.product(*choices))
    has_no_topology = tuple(Expression(key, "DoesNotExist", ()) for key in _TOPOLOGY_LABELS)
    return shared((*matching, has_no_topology))


def _ways_to_match(key: str, places: tuple[str, ...]) -> list[Term]:
    ways: list[Term] = [(Expression(key, "In", places),)]
    if key in _SUCCESSORS:
        ways.append((Expression(key, "DoesNotExist", ()), Expression(_SUCCESSORS[key], "In", places)))
    return ways


def migrated_affinity(driver: str, affinity: NodeSelector | None, labels: Mapping[str, str]) -> NodeSelector | None:
    """An in-tree volume's node affinity, as the scheduler translates it for the CSI driver."""
    csi_zone = CSI_ZONE_LABELS.get(driver)
    if csi_zone is None:
        return affinity
    keys = {expression.key for term in affinity or () for expression in term}
    # The affinity comes before the labels, and in each today's key before the beta one.
    zone_key = next((key for source in (keys, labels) for key in (ZONE, BETA_ZONE) if key in source), None)
    if zone_key is None:
        return affinity

    renamed = {zone_key: csi_zone}
    if zone_key == BETA_ZONE:
        renamed[BETA_REGION] = REGION
    terms = [tuple(each._replace(key=renamed.get(each.key, each.key)) for each in term) for term in affinity or ()]
    zones = tuple(filter(None, labels.get(zone_key, "").split(_SEPARATOR)))
    if zones and zone_key not in keys:
        terms = [(*term, Expression(csi_zone, "In", zones)) for term in terms or [()]]
    return shared(tuple(terms)) or None
