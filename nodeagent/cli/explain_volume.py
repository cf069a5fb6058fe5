"""`volume-limits explain pvc/NAMESPACE/NAME` and `volume-limits explain pv/NAME`"""

import click

from nodeagent.base.text import printable
from nodeagent.cli import options
from nodeagent.cli.explain_target import ClaimName, VolumeName, namespaces_for
from nodeagent.cli.fleet import read_fleet, require_pods
from nodeagent.cli.source import open_source
from nodeagent.fleet.reports.explain_volume import VolumeExplanation, explain_claim, explain_persistent_volume


def explain_volume(target: ClaimName | VolumeName) -> VolumeExplanation:
    api = open_source(warn_of_gaps=True)
    if isinstance(target, VolumeName):
        fleet = require_pods(read_fleet(api, options.product_namespace(), for_problems=True))
        if target.name not in fleet.snapshot.volumes:
            raise click.ClickException(printable(f'persistentvolumes "{target.name}" not found'))
        return explain_persistent_volume(fleet, target.name)

    namespace, own_namespace = namespaces_for(api, target)
    fleet = require_pods(read_fleet(api, own_namespace, for_problems=True))
    if (key := f"{namespace}/{target.name}") not in fleet.snapshot.claims:
        message = f'persistentvolumeclaims "{target.name}" not found in the namespace {namespace}'
        raise click.ClickException(printable(message))
    return explain_claim(fleet, key)
