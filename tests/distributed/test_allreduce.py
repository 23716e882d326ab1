"""All-reduce over in-memory queues, for more workers than a test could start."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from askwood.distributed.allreduce import allreduce, find_peers


class QueueTransport:
    def __init__(self, rank, queues):
        self.rank = rank
        self.queues = queues
        self.sent_count = 0
        self.peers = set()

    async def send(self, peer, values):
        self.sent_count += len(values)
        self.peers.add(peer)
        self.queues[self.rank, peer].put_nowait(values.copy())

    async def receive(self, peer):
        return await self.queues[peer, self.rank].get()


@pytest.mark.parametrize("worker_count", [1, 2, 3, 4, 5, 7, 8, 13, 100])
@pytest.mark.parametrize(("length", "operation"), [(0, np.add), (3, np.maximum), (100_003, np.add)])
def test_every_worker_gets_the_total_and_traffic_is_bounded(worker_count, length, operation):
    arrays = np.random.default_rng(0).integers(-(2**50), 2**50, (worker_count, length))
    expected, queues = operation.reduce(arrays), defaultdict(asyncio.Queue)
    transports = [QueueTransport(rank, queues) for rank in range(worker_count)]

    async def run_workers():
        coroutines = [
            allreduce(transport, transport.rank, worker_count, arrays[transport.rank], operation)
            for transport in transports
        ]
        await asyncio.wait_for(asyncio.gather(*coroutines), 300)

    with ThreadPoolExecutor(1) as executor:  # Playwright may hold this thread's event loop
        executor.submit(asyncio.run, run_workers()).result()
    assert (arrays == expected).all()
    for transport in transports:
        step_peers, proxy_peer = find_peers(transport.rank, worker_count)
        assert transport.peers == {*step_peers, proxy_peer} - {None}
        assert transport.sent_count <= max(3 * length, 100)
