"""Small synthetic tables, with each type of input that a kernel is specialized for."""

from typing import Any, Literal

import numpy as np
import polars as pl
from scipy.sparse import csr_array

type Layout = Literal["float64", "float32", "frame", "sparse", "sparse32"]
type TargetType = Literal["binary", "classes", "number", "numbers", "labels"]

LAYOUTS: tuple[Layout, ...] = ("float64", "float32", "frame", "sparse", "sparse32")
ROW_COUNT = 600  # more than a byte has codes


def make_item_table() -> pl.DataFrame:
    """Return items with unknown answers, for which the greedy tree is not optimal."""
    answers = np.random.default_rng(0).choice(["yes", "no", ""], (60, 30), p=[0.2, 0.79, 0.01])
    return pl.DataFrame(answers).with_columns(name=np.char.add("item ", np.arange(60).astype(str)))


def make_table(
    layout: Layout, target_type: TargetType, row_count: int = ROW_COUNT, rare_column_count: int = 3
) -> tuple[Any, np.ndarray]:
    """Return `X` and `y`. Rare columns are mostly 0. A numeric `y` is positive, for some losses."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 3 + rare_column_count))
    values[:, 1] = values[:, 1].round() / 2
    values[:, 3:] *= rng.random((row_count, rare_column_count)) < 0.01
    signal = values[:, 0] + values[:, 1] + rng.normal(size=row_count)
    outputs = np.column_stack([signal, values[:, 2]])
    y = {
        "binary": signal > 0,
        "classes": np.digitize(signal, (-1, 0, 1)),
        "number": np.exp(signal / 2),
        "numbers": outputs,
        "labels": (outputs > 0).astype(int),
    }[target_type]
    values[::17, 2] = np.nan
    if layout == "frame":
        frame = pl.DataFrame(values)
        noisy = signal + rng.normal(size=row_count)
        categories = {
            "few": np.char.add("level ", noisy.round().astype(int).astype(str)),
            "many": np.char.add("level ", (10 * noisy).astype(int).astype(str)),
        }
        return frame.with_columns(pl.Series(name, cells) for name, cells in categories.items()), y
    matrix = values.astype(np.float32 if layout.endswith("32") else np.float64)
    return (csr_array(np.nan_to_num(matrix)) if layout.startswith("sparse") else matrix), y
