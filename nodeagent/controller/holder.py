"""The holder as a webhook: whoever writes a CSINode, each pinned count comes out as its pin.

The count that was to be written is saved, so that the agent learns of it. The chart's policy does the same.
"""

from nodeagent.base import names
from nodeagent.base.objects import Json, dig
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.manager import Manager
from nodeagent.limits.csinode import annotated, answer_text, as_answer, drivers_of, parse_pin


def add_holder(manager: Manager) -> None:
    """Registers the holder's webhook. It needs nothing but the request, so it works while the cache does not."""
    manager.add_webhook("/hold", hold, needs_cache=False)


async def hold(request: Request) -> Response:
    pins = annotated(request.object, names.PIN_PREFIX)
    old_counts = {driver["name"]: _count_of(driver) for driver in drivers_of(request.old_object)}
    patch: list[Json] = []
    for index, driver in enumerate(drivers_of(request.object)):
        name, count = driver["name"], _count_of(driver)
        if (pin := parse_pin(pins.get(name))) is None:
            continue
        patch.append({"op": "add", "path": f"/spec/drivers/{index}/allocatable", "value": {"count": pin}})
        # Any write to the CSINode repeats our own count, which is nobody's answer.
        if count != pin and (name not in old_counts or count != old_counts[name]):
            path = "/metadata/annotations/" + (names.ANSWER_PREFIX + name).replace("/", "~1")
            patch.append({"op": "add", "path": path, "value": answer_text(as_answer(count))})
    return Response(patch=patch)


def _count_of(driver: Json) -> int | None:
    count: int | None = dig(driver, "allocatable", "count")
    return count
