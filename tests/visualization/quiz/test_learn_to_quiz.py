"""`askwood learn` on a public table, and its quiz against the published model's predictions."""

import io
import json

import numpy as np
import polars as pl
import pytest
from pages import open_page
from player import decode_answers, play_quiz

from askwood import load
from askwood.model_selection.publication import find_publication


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("survey_young_people", "Gender"),
        ("titanic", "survived"),
        ("adult", "income"),
        ("california_housing", "medianHouseValue"),
    ],
)
def test_quiz_matches_the_published_model(cli, browser, shared_data, tmp_path, name, target):
    table = shared_data / "tables" / f"{name}.parquet"
    learned = cli("learn", table, "--target", target, "-o", tmp_path, "--json")
    assert json.loads(learned.out)["beats_baseline"]
    rows = pl.read_parquet(table).sample(3, seed=0)
    rows.write_csv(tmp_path / "rows.csv")
    # The page holds the published model, which may be a distilled copy of the fitted one.
    model = find_publication(load(tmp_path / "model.askwood")).model
    model.save(tmp_path / "published.askwood")
    run = cli("predict", tmp_path / "published.askwood", tmp_path / "rows.csv")
    predicted = pl.read_csv(io.StringIO(run.out))

    with open_page(browser, tmp_path / "quiz.html") as session:
        results = [
            attempt["last"]
            for attempt in play_quiz(session.page, decode_answers(model, model.encode(rows)))
        ]
    headlines = [result["headline"] for result in results]
    responses = model.apply_inverse_link(np.array([result["scores"] for result in results]))
    if model.classes is None:
        actual = [float(headline.replace(",", "")) for headline in headlines]
        assert actual == pytest.approx(predicted["prediction"].to_list(), rel=0.005)
        np.testing.assert_allclose(responses, predicted["prediction"], rtol=1e-9)
    else:
        assert headlines == predicted["prediction"].to_list()
        np.testing.assert_allclose(responses, predicted.drop("prediction"), atol=1e-9)

    with open_page(browser, tmp_path / "report.html", width=360) as session:
        assert session.page.text_content("#verdict h2") == "Better than guessing"
        assert session.overflow() <= 0
