"""All-reduce by recursive halving and doubling, so that no worker or driver is a bottleneck.

In each step a worker is paired with the peer whose rank differs in one bit. Each pair splits the
array, so that after the last step every worker has the total of one small segment (reduce-scatter).
Reversing the steps distributes the segments (all-gather). A worker sends less than twice the array,
for any number of workers. Ranks beyond the largest power of two use a proxy, which sends the array
once more.
"""

from typing import Protocol

import numpy as np

MAX_UNSPLIT_LENGTH = 4096  # shorter arrays are faster to exchange whole, in half the steps


class Transport(Protocol):
    """One worker's connections to its peers. The messages from each peer arrive in order."""

    async def send(self, peer: int, values: np.ndarray) -> None: ...

    async def receive(self, peer: int) -> np.ndarray: ...


def find_peers(rank: int, worker_count: int) -> tuple[list[int], int | None]:
    """Return the peer for each step, and the proxy peer across the power of two, if any."""
    step_count = worker_count.bit_length() - 1
    proxy_peer = rank ^ (1 << step_count)
    step_peers = [rank ^ (1 << step) for step in range(step_count)] if proxy_peer > rank else []
    return step_peers, proxy_peer if proxy_peer < worker_count else None


async def allreduce(
    transport: Transport, rank: int, worker_count: int, values: np.ndarray, operation: np.ufunc
) -> None:
    """Overwrite the 1-D array `values` with its reduction by `operation` over all workers."""
    step_peers, proxy_peer = find_peers(rank, worker_count)
    if proxy_peer is None:
        await _run_steps(transport, rank, step_peers, values, operation)
    elif proxy_peer < rank:
        await transport.send(proxy_peer, values)
        values[:] = await transport.receive(proxy_peer)
    else:
        operation(values, await transport.receive(proxy_peer), out=values)
        await _run_steps(transport, rank, step_peers, values, operation)
        await transport.send(proxy_peer, values)


async def _run_steps(
    transport: Transport, rank: int, peers: list[int], values: np.ndarray, operation: np.ufunc
) -> None:
    if not peers:
        return
    peer, *later_peers = peers
    is_halving = bool(later_peers) and len(values) > MAX_UNSPLIT_LENGTH
    local_segment = peer_segment = values
    if is_halving:
        halves = np.array_split(values, 2)
        local_segment, peer_segment = halves if rank < peer else halves[::-1]
    await transport.send(peer, peer_segment)
    operation(local_segment, await transport.receive(peer), out=local_segment)
    await _run_steps(transport, rank, later_peers, local_segment, operation)
    if is_halving:
        await transport.send(peer, local_segment)
        peer_segment[:] = await transport.receive(peer)
