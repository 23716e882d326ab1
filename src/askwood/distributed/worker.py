"""The tasks of each worker: gather a shard of binned rows, then boost in lockstep with peers."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.sizeof import sizeof
from distributed import get_worker, secede

from askwood.distributed.checkpoints import CheckpointSender
from askwood.distributed.transport import DaskTransport, FitAbortedError, register_handler
from askwood.learners.boosting.binned import BinnedDataset, concatenate_binned
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult

# A list of one shard, which the consuming task pops. Dask retains a result while a dependent task
# runs, which would keep all the rows in memory beside their training and validation copies.
type BoxedShard = list[BinnedDataset]


@sizeof.register(BinnedDataset)
def _estimate_size(binned: BinnedDataset) -> int:
    return sum(map(sizeof, (binned.bins, binned.codes, binned.y, binned.weight, binned.ids)))


def gather_shard(partitions: Sequence[BinnedDataset], row_ranges: Sequence[range]) -> BoxedShard:
    """Concatenate a range of rows from each partition."""
    register_handler(get_worker())
    slices = [
        binned if len(rows) == len(binned) else binned.take(np.arange(rows.start, rows.stop))
        for binned, rows in zip(partitions, row_ranges, strict=True)
    ]
    return [concatenate_binned(slices)]


def boost_shard(
    fit_id: str,
    addresses: Sequence[str],
    params: BoostingParams,
    warm_start: BoostingResult | None,
    train: BoxedShard,
    validation: BoxedShard | None = None,
) -> None:
    """Run the boosting loop on a shard. All workers grow the same trees, and rank 0 sends them.

    An aborted fit returns normally: the driver detects the missing result.
    """
    worker = get_worker()
    secede()  # otherwise two fits could deadlock, each holding a thread that the other needs
    params = replace(params, n_jobs=params.n_jobs or worker.state.nthreads)
    with contextlib.ExitStack() as stack, contextlib.suppress(FitAbortedError):
        transport = DaskTransport(worker, fit_id, addresses)
        stack.callback(transport.close)
        sender = None
        if transport.rank == 0:
            sender = CheckpointSender(fit_id)
            stack.callback(sender.close)
        transport.open()
        result = fit_booster(
            train.pop(),
            params,
            validation.pop() if validation else None,
            start=warm_start,
            allreduce=transport.allreduce,
            on_checkpoint=sender.send_checkpoint if sender else None,
        )
        if sender:
            sender.send_result(result)
        transport.shutdown()
