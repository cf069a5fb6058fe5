"""Reading a list while it arrives."""

import json

import pytest

from nodeagent.kube.lists import decode_plain, items_in

ITEMS = [{"note": 'é "items":[ ]},'}, {"spec": {"items": [1, {}]}}, {}]


def chunks_of(items, size, **style):
    document = {"kind": "PodList", "metadata": {"resourceVersion": "7"}, "items": items}
    data = json.dumps(document, ensure_ascii=False, **style or {"separators": (",", ":")}).encode() + b"\n"
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("items", [ITEMS, [], None])
def test_the_items_are_the_same_wherever_it_is_cut(items, size):
    assert list(items_in(chunks_of(items, size))) == (items or [])
    assert list(items_in(chunks_of(items, size, indent=2))) == (items or [])
    assert list(items_in(chunks_of(items, size, separators=(",", ":"), sort_keys=True))) == (items or [])


def test_a_list_that_breaks_off_is_never_taken_for_a_shorter_one():
    chunks = chunks_of(ITEMS, 1)
    for length in range(len(chunks) - 1):
        with pytest.raises(ValueError):  # noqa: PT011
            list(items_in(chunks[:length]))


def test_items_are_decoded_as_they_arrive_and_a_list_inside_an_item_is_no_place_to_cut():
    nested = [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]
    items = [{"metadata": {"name": ',{"metadata":{'}, "templates": nested[: number % 3]} for number in range(100)]
    sizes = []

    def decode(text):
        sizes.append(len(text))
        return decode_plain(text)

    for size in (1, 7, 100):
        assert list(items_in(chunks_of(items, size), decode)) == items
    assert max(sizes) < 400
