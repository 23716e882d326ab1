"""Lazy prediction on Dask collections, by partition. Dask is imported only when it is needed."""

from functools import partial
from typing import Any

import numpy as np

from askwood.utils.errors import AskwoodError

type _Model = Any  # an `askwood.Model`, whose module imports this one


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")


def reject_dask_input(data: Any, learner: str, hint: str = "Use a booster.") -> None:
    """Raise if `data` is a Dask collection, which `learner` does not support."""
    if is_dask(data):
        raise AskwoodError(
            f"{learner} cannot be sharded over Dask partitions. {hint} "
            "Or, if the table fits in memory, call .compute() on it."
        )


def predict_lazily(
    model: _Model, data: Any, as_probabilities: bool, missing: str | None = None
) -> Any:
    """Return a Dask array for an array. For a frame, return a series or a probability frame."""
    import dask

    if model.target.is_multi_output:
        raise AskwoodError(
            "A multi-output model cannot predict a Dask collection. Call .compute() on it, or "
            "predict each output with model.select_output(name)."
        )
    delayed_model = dask.delayed(model, traverse=False)  # sent once, not with every task
    if hasattr(data, "map_partitions"):
        # Encoding one row of missing values raises now, not in a task, if a column is absent.
        model.encode(dict.fromkeys(data.columns))
        predict = partial(_predict_frame, as_probabilities, missing)
        return data.map_partitions(predict, delayed_model, meta=predict(data._meta, model))
    model.encode(np.full((1, *data.shape[1:]), np.nan))
    rows = data.rechunk({1: -1})
    predict = partial(_predict_array, as_probabilities, missing)
    meta = predict(np.empty(0), model)
    if as_probabilities:
        return rows.map_blocks(
            predict, delayed_model, chunks=(rows.chunks[0], meta.shape[1:]), meta=meta
        )
    return rows.map_blocks(predict, delayed_model, drop_axis=1, meta=meta)


def _predict_array(
    as_probabilities: bool, missing: str | None, rows: Any, model: _Model
) -> np.ndarray:
    scores = np.empty((0, len(model.base)))
    if len(rows):  # single-threaded, since Dask already runs one task per thread
        scores = model.compute_raw_scores(model.encode(rows, 1), missing=missing, n_jobs=1)
    return model.apply_inverse_link(scores) if as_probabilities else model.predict_labels(scores)


def _predict_frame(as_probabilities: bool, missing: str | None, rows: Any, model: _Model) -> Any:
    import pandas as pd

    predictions = _predict_array(as_probabilities, missing, rows, model)
    if as_probabilities:
        return pd.DataFrame(predictions, rows.index, list(model.target.classes))
    return pd.Series(predictions, rows.index, name="prediction")
