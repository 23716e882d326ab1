"""Worker-to-worker connections for the all-reduce of one fit, through Dask's own ports."""

import asyncio
import contextlib
import weakref
from collections.abc import Coroutine, Sequence
from concurrent.futures import wait
from typing import Any

import numpy as np
from distributed.comm import Comm, connect
from distributed.protocol import to_serialize
from distributed.worker import WORKER_ANY_RUNNING

from askwood.distributed.allreduce import allreduce, find_peers

HANDLER_NAME = "askwood_allreduce"
POLL_INTERVAL_SECONDS = 0.1

Inbox = asyncio.Queue[np.ndarray | None]  # None means that the sender has disconnected

# Keyed by (fit ID, sender, receiver). Either end creates an inbox; it lives while either uses it.
_inboxes: weakref.WeakValueDictionary[tuple[str, int, int], Inbox] = weakref.WeakValueDictionary()


class FitAbortedError(Exception):
    """A peer has disconnected, or the driver has cancelled the fit."""


def register_handler(worker: Any) -> None:
    """Accept connections from peers. Every worker must call this before any opens a transport."""
    worker.handlers[HANDLER_NAME] = _receive_messages


async def _receive_messages(comm: Comm, fit_id: str, sender: int, receiver: int) -> None:
    inbox = _inboxes.setdefault((fit_id, sender, receiver), asyncio.Queue())
    with contextlib.suppress(OSError):
        while True:
            inbox.put_nowait(await comm.read())
    inbox.put_nowait(None)


class DaskTransport:
    """A `Transport` for the thread of a fit task. Messages pass on the worker's event loop."""

    def __init__(self, worker: Any, fit_id: str, addresses: Sequence[str]) -> None:
        self.rank = addresses.index(worker.address)
        self._worker = worker
        self._fit_id = fit_id
        self._addresses = addresses
        self._task = worker.state.tasks[worker.get_current_task()]
        self._comms: dict[int, Comm] = {}
        self._inboxes: dict[int, Inbox] = {}

    def open(self) -> None:
        self._run_coroutine(self._connect_to_peers())

    def allreduce(self, values: np.ndarray, operation: str) -> None:
        self._check_running()
        if self._comms:
            ufunc = np.add if operation == "sum" else np.maximum
            self._run_coroutine(allreduce(self, self.rank, len(self._addresses), values, ufunc))

    def shutdown(self) -> None:
        """Close the connections after flushing all sent messages."""
        self._run_coroutine(self._close_comms())

    def close(self) -> None:
        """Abort the connections. Peers that wait for this worker fail, and then so do theirs."""
        for comm in self._comms.values():
            self._worker.loop.add_callback(comm.abort)

    async def send(self, peer: int, values: np.ndarray) -> None:
        """Send a copy, since `values` may change before transmission, as int32 if it fits."""
        fits_int32 = values.min(initial=0) >= -(2**31) and values.max(initial=0) < 2**31
        message = values.astype(np.int32 if fits_int32 else np.int64)
        await self._comms[peer].write(to_serialize(message))

    async def receive(self, peer: int) -> np.ndarray:
        if (message := await self._inboxes[peer].get()) is None:
            raise FitAbortedError
        return message

    async def _connect_to_peers(self) -> None:
        step_peers, proxy_peer = find_peers(self.rank, len(self._addresses))
        peers = step_peers if proxy_peer is None else [proxy_peer, *step_peers]
        for peer in peers:
            key = (self._fit_id, peer, self.rank)
            self._inboxes[peer] = _inboxes.setdefault(key, asyncio.Queue())
        for peer in peers:
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            self._comms[peer] = comm
            arguments = {"fit_id": self._fit_id, "sender": self.rank, "receiver": peer}
            await comm.write({"op": HANDLER_NAME, "reply": False, **arguments})

    async def _close_comms(self) -> None:
        for comm in self._comms.values():
            await comm.close()

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, None]) -> None:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._worker.loop.asyncio_loop)
        try:
            while not wait([future], POLL_INTERVAL_SECONDS).done:
                self._check_running()
            future.result()
        except OSError as error:
            raise FitAbortedError from error
        finally:
            future.cancel()

    def _check_running(self) -> None:
        if self._task.state == "cancelled" or self._worker.status not in WORKER_ANY_RUNNING:
            raise FitAbortedError
