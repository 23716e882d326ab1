"""The errors raised when a cluster fails. Importing them does not import Dask."""

from __future__ import annotations

from typing import TYPE_CHECKING

from askwood.utils.errors import AskwoodError

if TYPE_CHECKING:
    from askwood.learners.boosting.result import BoostingResult

DISCONNECTED_MESSAGE = "The connection to the Dask scheduler was lost."


class ClusterError(AskwoodError):
    """A Dask worker or the scheduler was lost, or cannot be reached.

    An estimator whose `fit` raises this keeps its finished rounds. Set `warm_start=True` and fit
    again to continue from them.

    Parameters
    ----------
    message : str
        The cause of the failure.
    finished : BoostingResult, optional
        The booster as of its last finished round, if the fit added any.

    Examples
    --------
    >>> import askwood
    >>> issubclass(askwood.ClusterError, askwood.AskwoodError)
    True
    """

    def __init__(self, message: str, finished: BoostingResult | None = None) -> None:
        super().__init__(message)
        self.finished = finished


class WorkerLostError(ClusterError):
    """A worker was lost, but the scheduler and its other workers can continue."""
