"""`explain pvc` and `explain pv` as text."""

from nodeagent.cli.text.problems import show_problems
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.explain_volume import VolumeExplanation

_WHO_MAY = {"manyNodes": "Many nodes", "oneNode": "One node", "onePod": "One pod"}


def show_volume(explanation: VolumeExplanation) -> None:
    show_problems(explanation.problems)
    _show_identity(explanation)
    echo_line()
    if explanation.places:
        cells = ((each.node, each.node_state, each.state) for each in explanation.places)
        echo_table(["NODE", "NODE IS", "VOLUME IS"], cells, indent=2)
    else:
        needs_none = explanation.persistent_volume and not explanation.needs_attach
        echo_line("It needs no attach." if needs_none else "It is attached to no node.", indent=2)
    echo_line()
    if pods := [*explanation.users, *explanation.waiting]:
        echo_table(["POD", "NODE", "STATE"], ((each.pod, each.node, each.state) for each in pods), indent=2)
    else:
        echo_line("No pod uses it, or waits for it.", indent=2)


def _show_identity(explanation: VolumeExplanation) -> None:
    claim, name, volume = explanation.claim, explanation.persistent_volume, explanation.volume
    if name is None:
        echo_paragraph(f"pvc/{claim} has no volume")
        return
    echo_paragraph(f"pvc/{claim} is bound to pv/{name}" if claim else f"pv/{name} has no claim")
    disk = f"It is {volume.handle} of {volume.driver}" if volume else "No CSI driver serves it"
    echo_paragraph(f"{disk}. {_WHO_MAY[explanation.access or '']} may have it at a time.", indent=2)
