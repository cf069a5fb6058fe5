"""A CSI driver's answer, and the counts that others write."""

import pytest

from nodeagent.base import names
from nodeagent.base.quantities import NO_LIMIT
from nodeagent.findings import CsiRecord
from nodeagent.limits.answers import Answer, AnswerState, CountHistory
from nodeagent.limits.csinode import typed_csinode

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


@pytest.mark.parametrize(
    ("records", "state"),
    [
        ([], AnswerState.UNLIMITED),
        ([kubelet(25)], AnswerState.REPORTED),
        ([kubelet(25), kubelet(NO_LIMIT)], AnswerState.KEPT),
        ([kubelet(25), kubelet(NO_LIMIT), kubelet(20)], AnswerState.REPORTED),
        ([kubelet(25), kubelet(UNLIMITED)], AnswerState.UNLIMITED),
        ([kubelet(25), CsiRecord(20)], AnswerState.LOWERED),
        ([kubelet(25), CsiRecord(20), CsiRecord(None)], AnswerState.LOWERED),
        ([kubelet(25), CsiRecord(20), CsiRecord(None), CsiRecord(20)], AnswerState.REPORTED),
    ],
)
def test_each_event_leads_to_its_state(records, state):
    answer = Answer()
    for record in records:
        answer = answer.follow(record)
    assert answer.state is state


def csinode(count, writer, saved_answer=None):
    written = {"f:spec": {"f:drivers": {'k:{"name":"a"}': {"f:allocatable": {"f:count": {}}}}}}
    annotations = {names.ANSWER_PREFIX + "a": saved_answer} if saved_answer else {}
    metadata = {"annotations": annotations, "managedFields": [{"manager": writer, "fieldsV1": written}]}
    return typed_csinode({"metadata": metadata, "spec": {"drivers": [{"name": "a", "allocatable": {"count": count}}]}})


def test_a_count_stays_ours_or_the_kubelets_until_it_moves():
    history = CountHistory()
    seen = (
        csinode(25, "kubelet"),
        csinode(23, names.PRODUCT, "25"),
        csinode(23, "edit", "25"),
        csinode(9, "edit", "25"),
    )
    records = [history.records(item)["a"] for item in seen]
    assert [(record.count, record.is_shown, record.is_from_kubelet) for record in records] == [
        (25, True, True),
        (25, False, True),
        (25, False, True),
        (9, True, False),
    ]
