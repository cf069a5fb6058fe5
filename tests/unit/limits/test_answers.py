"""A CSI driver's answer, and the counts that others write."""

import pytest

from nodeagent.base.quantities import NO_LIMIT
from nodeagent.findings import CsiRecord
from nodeagent.limits.answers import Answer

UNLIMITED = 2**31 - 1


def kubelet(count):
    return CsiRecord(count, is_from_kubelet=True)


@pytest.mark.parametrize(
    ("first", "records", "slots", "lowered_to"),
    [
        pytest.param(25, [CsiRecord(20)], 25, 20, id="lowered by someone else"),
        pytest.param(25, [CsiRecord(20), CsiRecord(22)], 25, 22, id="raised a little"),
        pytest.param(25, [CsiRecord(20), CsiRecord(25)], 25, None, id="raised again"),
        pytest.param(25, [CsiRecord(30)], 30, None, id="raised above the answer"),
        pytest.param(25, [kubelet(20)], 20, None, id="a new answer"),
        pytest.param(25, [CsiRecord(20), CsiRecord(None)], 25, 20, id="lowered, and the entry goes"),
        pytest.param(25, [CsiRecord(20), CsiRecord(None), CsiRecord(18)], 18, None, id="a new registration"),
        pytest.param(8, [kubelet(NO_LIMIT)], 8, None, id="0 with no new registration"),
        pytest.param(8, [CsiRecord(None), kubelet(NO_LIMIT)], None, None, id="0 at a new registration"),
        pytest.param(25, [CsiRecord(0)], 25, 0, id="lowered to none"),
        pytest.param(25, [kubelet(0)], 25, 0, id="lowered to none, which no kubelet writes"),
        pytest.param(UNLIMITED, [], None, None, id="too large to be a limit"),
        pytest.param(UNLIMITED, [CsiRecord(20)], None, 20, id="no limit, and lowered"),
    ],
)
def test_an_answer_follows_the_csinode(first, records, slots, lowered_to):
    answer = Answer.at_registration(first, first)
    for record in records:
        answer = answer.follow(record)
    assert (answer.slots, answer.lowered_to) == (slots, lowered_to)
