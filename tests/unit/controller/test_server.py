"""What the controller's server answers when a webhook fails."""

import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer

from nodeagent.controller.server import application


async def answer_of(webhook, item):
    review = {"request": {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "object": item}}
    async with TestClient(TestServer(application({"/hook": webhook}, lambda: None, lambda: None))) as client:
        reply = await client.post("/hook", json=review)
        return reply.status, await reply.text()


@pytest.mark.parametrize("fault", [KeyError, TypeError, AttributeError, ValueError, ZeroDivisionError])
def test_a_fault_of_our_own_is_a_500_with_its_traceback_in_the_log(fault, caplog):
    async def broken(_request):
        raise fault("ours")

    status, text = asyncio.run(answer_of(broken, {"spec": {"priority": 7}}))
    assert (status, "malformed" in text) == (500, False)
    assert ("Traceback" in caplog.text, "in broken" in caplog.text) == (True, True)


def test_a_malformed_object_reaches_no_webhook():
    answer = asyncio.run(answer_of(None, {"spec": {"priority": "high"}}))
    assert answer == (400, "the object is malformed: .spec.priority has an unexpected type\n")
