"""Rolling updates that wait on themselves: the new pod needs the volume, and the old pod waits for the new."""

from collections.abc import Container, Iterator

from nodeagent.fleet.model.deployments import Deployment
from nodeagent.fleet.model.usage import Fleet
from nodeagent.fleet.model.volumes import Access
from nodeagent.fleet.problems.commands import kubectl, patch
from nodeagent.fleet.problems.kinds import Blockage, Kind, Problem
from nodeagent.fleet.problems.waits.wait import Wanted
from nodeagent.fleet.scheduling.needs import is_tied_to_any_node

_RECREATE = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}  # Without the null it is refused.


def recreate_advice(namespace: str, name: str, replicas: int, is_paused: bool) -> str:
    cost, commands = "downtime in each update, between the old pod and the new", []
    if replicas > 1:  # Or the new pods spread, and all but those of one node wait.
        cost += ", and one replica"
        commands.append(kubectl("scale", "deployment", name, "-n", namespace, "--replicas=1"))
    commands.append(patch("deployment", namespace, name, _RECREATE))
    if is_paused:
        commands.append(kubectl("rollout", "resume", "deployment", name, "-n", namespace))
    return f"This means {cost}: run {', then '.join(commands)}"


def rollouts_that_will_hang(fleet: Fleet, hanging: Container[str]) -> Iterator[Problem]:
    """The warnings in advance. `hanging` has the keys of the Deployments for which it is too late."""
    for key, deployment in sorted(fleet.snapshot.deployments.items()):
        if wanted := _volume_in_the_way(fleet, deployment):
            template = deployment.template
            where = "" if wanted.access is Access.ONE_POD else " if its new pod lands on another node"
            message = (
                f"its next update will hang{where}: an old pod keeps {wanted} until the new one runs. That does not "
                f"end by itself. {recreate_advice(template.namespace, template.name, deployment.replicas, False)}"
            )
            subject, driver = f"deployment/{key}", wanted.volume.driver
            yield Problem(
                Kind.ROLLOUT_WILL_HANG, subject, message, None, driver, blockage=Blockage(), is_repeated=key in hanging
            )


def _volume_in_the_way(fleet: Fleet, deployment: Deployment) -> Wanted | None:
    template = deployment.template
    for entry in template.volumes if deployment.keeps_an_old_pod else ():
        if bound := fleet.snapshot.storage.bound_volume_of(entry):
            wanted = Wanted(template, entry, *bound)
            if wanted.access is Access.ONE_POD or _may_part_from_its_volume(fleet, wanted):
                return wanted
    return None


def _may_part_from_its_volume(fleet: Fleet, wanted: Wanted) -> bool:
    """Whether a new pod may land on another node than an old one, where it cannot have the volume too."""
    if wanted.access is Access.MANY_NODES or not fleet.needs_attach(wanted.volume.driver):
        return False
    return not is_tied_to_any_node(fleet, wanted.pod)
