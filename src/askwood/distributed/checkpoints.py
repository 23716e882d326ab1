"""Streaming finished trees to the driver, so that they survive the loss of any worker.

The "initial" and "result" messages hold a whole `BoostingResult`. Between them, each "increment"
holds only the nodes and sizes of the new trees.
"""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from distributed import Client, Queue

from askwood.distributed.errors import DISCONNECTED_MESSAGE, ClusterError
from askwood.learners.boosting.result import BoostingResult


class CheckpointSender:
    """The end of the queue on the worker of rank 0."""

    def __init__(self, fit_id: str) -> None:
        self._queue = Queue(fit_id)
        self._sent_tree_count = 0
        self._sent_node_count = 0

    def send_checkpoint(self, get_checkpoint: Callable[[], BoostingResult]) -> None:
        checkpoint = get_checkpoint()
        if len(checkpoint.sizes) <= self._sent_tree_count:
            return
        if self._sent_tree_count:
            new_nodes = checkpoint.nodes[self._sent_node_count :]
            self._send_message("increment", (new_nodes, checkpoint.sizes[self._sent_tree_count :]))
        else:
            self._send_message("initial", checkpoint)
        self._sent_tree_count = len(checkpoint.sizes)
        self._sent_node_count = len(checkpoint.nodes)

    def send_result(self, result: BoostingResult) -> None:
        self._send_message("result", result)

    def close(self) -> None:
        self._queue.close()

    def _send_message(
        self, kind: Literal["initial", "increment", "result"], payload: object
    ) -> None:
        self._queue.put(pickle.dumps((kind, payload)))


class CheckpointReceiver:
    """The end of the queue on the driver."""

    def __init__(self, fit_id: str, client: Client) -> None:
        self.result: BoostingResult | None = None
        self._queue = Queue(fit_id, client)
        self._initial: BoostingResult | None = None
        self._increments: list[tuple[np.ndarray, np.ndarray]] = []

    def receive_pending(self) -> float:
        """Read the queued messages, and return their trees as a fraction of the maximum count."""
        try:
            messages = self._queue.get(batch=True)
        except OSError as error:
            raise ClusterError(DISCONNECTED_MESSAGE) from error
        tree_count = 0
        for kind, payload in map(pickle.loads, messages):
            if kind == "result":
                self.result = payload
                continue
            if kind == "initial":
                self._initial = payload
                self._increments = [(payload.nodes, payload.sizes)]
            else:
                self._increments.append(payload)
            tree_count += len(self._increments[-1][1])
        if self._initial is None:
            return 0.0
        round_count = tree_count / len(self._initial.objective.base)
        return round_count / (self._initial.settings.n_estimators or 1)

    def assemble_checkpoint(self) -> BoostingResult | None:
        """Return a booster of all the trees received so far, if there are any."""
        if self._initial is None:
            return None
        nodes, sizes = zip(*self._increments, strict=True)
        return replace(
            self._initial,
            nodes=np.concatenate(nodes, dtype=self._initial.nodes.dtype),
            sizes=np.concatenate(sizes),
            validation_curve=np.zeros(0),
        )

    def close(self) -> None:
        self._queue.close()
