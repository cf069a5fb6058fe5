"""The holder as a webhook: whoever writes a CSINode, each pinned count comes out as its pin."""

from nodeagent import names
from nodeagent.controller.admission import Answer, Request
from nodeagent.kube.csinode import annotated, drivers_of, parse_count


async def hold(request: Request) -> Answer:
    pins = annotated(request.object, names.PIN_PREFIX)
    patch = [
        {"op": "add", "path": f"/spec/drivers/{index}/allocatable", "value": {"count": pin}}
        for index, driver in enumerate(drivers_of(request.object))
        if (pin := parse_count(pins.get(driver["name"]))) is not None
    ]
    return Answer(patch=patch)
