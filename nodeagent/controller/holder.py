"""The holder as a webhook: a write that changes a pinned count comes out as the pin.

The count that was to be written is saved, so that the agent learns of it. A count that has fallen below the pin
becomes the pin, so that a fall needs no agent. The chart's policy does the same.
"""

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.quantities import NO_LIMIT
from nodeagent.controller.admission import Request, Response
from nodeagent.controller.manager import Manager
from nodeagent.limits.csinode import INVALID_PIN, DriverEntry, answer_text, as_answer, typed_csinode


def add_holder(manager: Manager) -> None:
    """Registers the holder's webhook. It needs nothing but the request, so it works while the cache does not."""
    manager.add_webhook("/hold", hold, needs_cache=False)


async def hold(request: Request) -> Response:
    new, old = typed_csinode(request.object), typed_csinode(request.old_object)
    entries, old_counts, in_mid_swap = new.entries(), old.counts, old.annotated(names.SWAP_PREFIX)
    patch: list[Json] = []
    for index, name in enumerate(driver.name for driver in new.spec.drivers or ()):
        entry, pin = entries[name], entries[name].pin
        is_unchanged = name in old_counts and entry.count == old_counts[name]
        # The agent writes its pin as the count. Only the kubelet adds an entry, unless that ends a swap.
        is_registration = request.old_object is not None and name not in old_counts and name not in in_mid_swap
        if pin is None or pin == INVALID_PIN or is_unchanged or (entry.count == pin and not is_registration):
            continue
        patch.append(_annotate(names.ANSWER_PREFIX + name, answer_text(as_answer(entry.count))))
        if _has_fallen_below(entry, pin):
            patch.append(_annotate(names.PIN_PREFIX + name, str(entry.count)))
        else:
            patch.append({"op": "add", "path": f"/spec/drivers/{index}/allocatable", "value": {"count": pin}})
    return Response(patch=patch)


def _has_fallen_below(entry: DriverEntry, pin: int) -> bool:
    """Whether the count is below both the pin and the saved answer. A rule may have put the pin above that answer."""
    if entry.count is None or entry.saved_answer is None:
        return False
    return entry.count < pin and (entry.saved_answer == NO_LIMIT or entry.count < entry.saved_answer)


def _annotate(key: str, text: str) -> Json:
    return {"op": "add", "path": f"/metadata/annotations/{key.replace('/', '~1')}", "value": text}
