"""Each output row of `askwood predict` stands beside its input row."""

import io

import pandas as pd
import pytest

from askwood import TreeClassifier, TreeRegressor

SIZES = [10, 200, 30, 400]


@pytest.mark.parametrize("estimator_class", [TreeClassifier, TreeRegressor])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a,10\nb,200\nc,30\n,\n", [0, 1, 0]),
        ("a,10\n,\nb,200\n\nc,30\n", [0, None, 1, None, 0]),
        ("a,10\nb,200\nshop,size\nc,30\nd,400\nTotal,640\n", [0, 1, None, 0, 1, None]),
    ],
)
def test_skipped_rows_give_empty_output_rows(cli, tmp_path, estimator_class, body, expected):
    estimator = estimator_class(min_samples_leaf=1)
    estimator.fit(pd.DataFrame({"size": SIZES * 5}), [0, 1] * 10)
    estimator.model_.save(tmp_path / "model.askwood")
    (tmp_path / "new.csv").write_text(f"Shop sizes\n\nshop,size\n{body}")
    run = cli("predict", tmp_path / "model.askwood", tmp_path / "new.csv")
    predictions = pd.read_csv(io.StringIO(run.out))["prediction"]
    pd.testing.assert_series_equal(
        predictions.astype(float), pd.Series(expected, dtype=float, name="prediction")
    )
