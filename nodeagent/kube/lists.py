"""Decodes the API server's lists, a long one while it arrives, so that it is never in memory whole."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from nodeagent.base.records import Record
from nodeagent.base.schema import OnDecodeError, Schema, log_decode_error, typed

Item = TypeVar("Item")

_NEXT_ITEM = b',{"metadata":{'  # As the API server writes it. No string holds this, since it would escape the quotes.


class ListMetadata(Record):
    version: str = msgspec.field(default="", name="resourceVersion")
    continue_token: str = msgspec.field(default="", name="continue")
    remaining: int = msgspec.field(default=0, name="remainingItemCount")


class Page(msgspec.Struct, Generic[Item]):
    items: list[Item] | None
    metadata: ListMetadata = ListMetadata()


Decode = Callable[[bytes], Page[Item]]  # Raises ValueError for what is no list.
decode_plain: Decode[Any] = msgspec.json.Decoder(Page[Any]).decode


def decoder_of(schema: type[Schema], on_error: OnDecodeError = log_decode_error) -> Decode[Schema]:
    decoder = msgspec.json.Decoder(Page[schema])  # type: ignore[valid-type]

    def decode(text: bytes) -> Page[Schema]:
        try:
            return decoder.decode(text)
        except msgspec.ValidationError:
            page = decode_plain(text)
            return Page([typed(item, schema, on_error) for item in page.items or ()], page.metadata)

    return decode


def items_in(chunks: Iterable[bytes], decode: Decode[Item] = decode_plain) -> Iterator[Item]:
    """The items of a list that arrives in chunks.

    After each chunk, this closes the list after the last whole item so far, and decodes that much. Raises ValueError if
    the list breaks off.
    """
    text = b""
    for chunk in chunks:
        text += chunk
        if (end := text.rfind(_NEXT_ITEM)) < 0:
            continue
        try:
            page = decode(text[:end] + b"]}")
        except msgspec.DecodeError:  # That was inside an item.
            continue
        yield from page.items or ()
        text = b'{"items":[' + text[end + 1 :]
    yield from decode(text).items or ()
