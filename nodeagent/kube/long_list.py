"""Reads the items of a list while it arrives, so that the list is never in memory whole. ijson takes twice the time."""

import codecs
import json
from collections.abc import Iterable, Iterator

from nodeagent.base.objects import Json

_OPENING = '"items":['


def items_in(chunks: Iterable[bytes]) -> Iterator[Json]:
    """What is not compact, as the API server writes it, is read whole. Raises ValueError if it breaks off."""
    decoder, text, has_begun = json.JSONDecoder(), "", False
    for chunk in codecs.iterdecode(chunks, "utf-8"):
        text += chunk
        if not has_begun and _OPENING in text:
            text, has_begun = text.partition(_OPENING)[2], True
        position = 0
        while has_begun:
            start = position + 1 if text.startswith(",", position) else position
            try:
                item, position = decoder.raw_decode(text, start)
            except ValueError:  # The rest of this item is in the next chunk.
                break
            yield item
        text = text[position:]
    yield from json.loads("{" + _OPENING + text if has_begun else text)["items"] or ()
