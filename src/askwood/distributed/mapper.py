"""Distributing independent tasks, such as cross-validation folds, over a client's workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from askwood.distributed.backend import Backend, LocalBackend
from askwood.utils.threads import limit_threads

if TYPE_CHECKING:  # Dask is optional, so it is imported only where a client exists
    from distributed import Client


class DaskMapper:
    """Run folds, candidates or a forest's trees on a Dask cluster.

    Pass it as `mapper` to `learn`, `tune` or a forest's `fit`. An in-memory table is sent to each
    worker once, and the results equal the local ones.

    Parameters
    ----------
    client : distributed.Client
        A client whose workers have the same version of askwood installed.

    Examples
    --------
    >>> import askwood
    >>> from distributed import Client
    >>> options = {"processes": False, "host": "tcp://127.0.0.1", "dashboard_address": None}
    >>> with Client(n_workers=1, **options) as client:
    ...     mapper = askwood.DaskMapper(client)
    ...     forest = askwood.ForestRegressor(4).fit([[1], [2], [3]], [1, 2, 4], mapper=mapper)
    >>> forest.n_features_in_
    1
    """

    def __init__(self, client: Client) -> None:
        self.client = client

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(item)` for each of `items`, in order."""
        from askwood.distributed.monitoring import release_on_exit, wait_for_futures

        if not items:
            return []
        client = self.client
        threads_per_item = max(1, self.n_threads // len(items))
        with release_on_exit() as futures:
            # `function` holds the table, so it is sent once per worker and not with every item.
            [shared_function] = client.scatter([function], broadcast=True, hash=False)
            results = [
                client.submit(_run_task, shared_function, [item], threads_per_item, pure=False)
                for item in items
            ]
            futures += [shared_function, *results]
            wait_for_futures(client, results)
            return client.gather(results)

    @property
    def n_threads(self) -> int:
        """The number of tasks that the workers can run concurrently."""
        from askwood.distributed.monitoring import get_thread_counts

        return sum(get_thread_counts(self.client).values())


def get_backend(mapper: object, n_jobs: int | None = None) -> Backend:
    """Return the workers of a `DaskMapper`, or this process for any other `mapper`."""
    if not isinstance(mapper, DaskMapper):
        return LocalBackend(n_jobs)
    from askwood.distributed.driver import DaskBackend

    return DaskBackend(mapper.client)


def _run_task(function: Callable[[Any], Any], boxed_item: Sequence[Any], thread_count: int) -> Any:
    from distributed import get_worker

    with limit_threads(min(thread_count, get_worker().state.nthreads)):
        return function(boxed_item[0])
