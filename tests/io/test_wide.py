"""Tables of over a thousand columns, where polars would cut a generator of columns into chunks."""

import io

import numpy as np
import polars as pl
import pytest

import askwood

WIDE = pl.DataFrame({f"g{index}": np.arange(3) + index for index in range(1100)})


@pytest.mark.parametrize("kind", ["csv", "excel", "parquet"])
def test_a_wide_file_is_read_whole(tmp_path, kind):
    path = tmp_path / f"wide.{kind.replace('excel', 'xlsx')}"
    getattr(WIDE, f"write_{kind}")(path)
    assert askwood.read_table(path).equals(WIDE)


def test_predictions_keep_any_number_of_columns(cli, tmp_path):
    WIDE.write_csv(tmp_path / "wide.csv")
    askwood.TreeRegressor().fit(WIDE, [1.5, 2.5, 4]).model_.save(tmp_path / "model")
    keep = [f"--keep={name}" for name in WIDE.columns]
    run = cli("predict", tmp_path / "model", tmp_path / "wide.csv", *keep)
    expected = WIDE.with_columns(prediction=pl.Series([1.5, 2.5, 4]))
    assert pl.read_csv(io.StringIO(run.out)).equals(expected)
