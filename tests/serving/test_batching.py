"""Which requests share a batch, and which wait for which. Events decide the order, so no test depends on timing."""

import asyncio
import threading

import pytest
import torch

from nli_dist.serving.batching import Batcher, Overloaded, stop_when_abandoned


class Held:
    """A model that records its batches, and that stays in a batch with the request "hold" until it is released."""

    def __init__(self):
        self.batches, self.entered, self.released = [], threading.Event(), threading.Event()
        self.network = torch.nn.Identity()
        stop_when_abandoned(self.network)

    def __call__(self, requests):
        if "hold" in requests:
            self.entered.set()
            assert self.released.wait(60)
        self.network(0)
        self.batches.append(requests)
        if "bad" in requests:
            raise ValueError("bad request")
        return [request.upper() for request in requests]


async def queue_behind(model, batcher, requests, held_tokens=1):
    """Start a held request, and then queue the others, each as its text, kind and tokens."""
    tasks = [asyncio.create_task(batcher.submit("hold", "held", held_tokens))]
    assert await asyncio.to_thread(model.entered.wait, 60)
    tasks += [asyncio.create_task(batcher.submit(*request)) for request in requests]
    await asyncio.sleep(0)
    return tasks


def outcome(requests, **limits):
    model = Held()

    async def run():
        tasks = await queue_behind(model, Batcher(model, **{"batch_tokens": 100, "max_queue": 50} | limits), requests)
        model.released.set()
        return await asyncio.gather(*tasks[1:], return_exceptions=True)

    return asyncio.run(run()), model.batches[1:]


def test_waiting_requests_of_one_kind_share_a_batch_under_the_budget():
    answers, batches = outcome([("a", 1, 40), ("b", 2, 10), ("c", 1, 50), ("d", 1, 20), ("e", 1, 10), ("f", 1, 500)])
    assert batches == [["a", "c", "e"], ["b"], ["d"], ["f"]] and answers == list("ABCDEF")


def test_a_bad_request_fails_alone():
    (first, bad, last), _ = outcome([("a", 1, 1), ("bad", 1, 1), ("c", 1, 1)])
    assert (first, str(bad), last) == ("A", "bad request", "C")


def test_a_full_queue_refuses_only_the_requests_beyond_its_limit():
    answers, _ = outcome([(name, 1, 1) for name in "abc"], max_queue=2)
    assert answers[:2] == ["A", "B"] and isinstance(answers[2], Overloaded)


@pytest.mark.parametrize(("long", "short"), [(5000, 30), (500_000, 30), (500_000, 5000)])
def test_a_shorter_request_is_answered_while_a_long_one_runs(long, short):
    model = Held()

    async def run():
        held, other = await queue_behind(model, Batcher(model, 100, 1), [("a", "held", short)], long)
        assert await asyncio.wait_for(other, 60) == "A" and not held.done()
        model.released.set()
        assert await held == "HOLD"

    asyncio.run(run())


def test_the_work_of_clients_that_have_gone_is_dropped():
    model = Held()

    async def run():
        batcher = Batcher(model, 100, 1)
        gone = await queue_behind(model, batcher, [("a", 1, 1)])
        for task in gone:
            task.cancel()
        await asyncio.gather(*gone, return_exceptions=True)
        last = asyncio.create_task(batcher.submit("b", 1, 1))  # The queue has room again.
        await asyncio.sleep(0)
        model.released.set()
        assert await last == "B"

    asyncio.run(run())
    assert model.batches == [["b"]]
