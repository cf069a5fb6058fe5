"""Which CSI drivers run on a node."""

from collections.abc import Collection, Iterable

from nodeagent.findings import Finding


def present_drivers(
    registered: Iterable[str], findings: Iterable[Finding], earlier: Iterable[str] = (), installed: Collection[str] = ()
) -> frozenset[str]:
    """The CSI drivers that have an entry or a socket on the node.

    A plugin that restarts has neither for a while. So an `earlier` driver that is still `installed` stays.
    """
    answering = (finding.driver for finding in findings if finding.origin == "csi")
    return frozenset((*registered, *answering, *(driver for driver in earlier if driver in installed)))
