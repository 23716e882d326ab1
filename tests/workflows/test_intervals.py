"""The prediction intervals of `learn`, in `askwood predict`, the report and the quiz."""

import io
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pages import open_page

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.data.splitting import Splitter
from askwood.model_selection.published_interval import (
    attach_published_interval,
    describe_published_interval,
)
from askwood.visualization.report import to_report

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    rating = rng.integers(1, 10, row_count)
    return pl.DataFrame({"rating": rating, "score": 5 * rating + rng.normal(0, 1 + rating / 3)})


@pytest.fixture(scope="module")
def learned():
    return askwood.learn(make_table(900, 0), "score", model="tree", independent_rows=True)


@pytest.fixture(scope="module")
def output_directory(learned, tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    learned.save(directory)
    make_table(3000, 1).write_csv(directory / "new.csv")
    return directory


def test_predict_appends_the_interval(cli, output_directory):
    arguments = ("predict", output_directory / "model.askwood", output_directory / "new.csv")
    for options, coverage in (((), 0.9), (("--coverage", "0.5"), 0.5)):
        table = pl.read_csv(io.StringIO(cli(*arguments, "--keep", "score", *options).out))
        assert table.columns == ["score", "prediction", "prediction_low", "prediction_high"]
        is_covered = table["score"].is_between(table["prediction_low"], table["prediction_high"])
        assert is_covered.mean() == pytest.approx(coverage, abs=0.04)
    assert cli(*arguments, "--no-interval").out.splitlines()[0] == "prediction"
    assert "--coverage 0.9999 needs at least 19,999" in cli(*arguments, "--coverage", "0.9999").err


def test_the_published_interval_covers_new_rows_and_holds_no_scores(learned):
    published = learned.quiz_model
    assert published.calibration is None
    assert not any(key.startswith("calibration") for key in published.extras)
    table = make_table(3000, 1)
    predictions = published.predict(table)
    edges, low, high = np.array(describe_published_interval(published)["strata"], float).T
    strata = edges[:-1].searchsorted(predictions)
    residuals = table["score"].to_numpy() - predictions
    is_covered = (low[strata] <= residuals) & (residuals <= high[strata])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("row_count", "rows_per_subject", "coverage", "offsets"),
    [
        (99, 1, 0.9, [4, 95]),
        (98, 1, 0.8, [8, 90]),
        (49, 1, 0.8, [4, 45]),
        (48, 1, None, None),
        (200, 10, None, None),
    ],
)
def test_each_published_tail_has_five_subjects(
    learned, row_count, rows_per_subject, coverage, offsets
):
    rows = np.arange(row_count)
    data = make_dataset({"rating": rows}, rows + 0.123456, Task.REGRESSION)
    data = replace(data, splitter=Splitter(rows // rows_per_subject))
    model = replace(learned.quiz_model, extras={})
    published = attach_published_interval(model, data, rows, np.zeros(row_count))
    interval = describe_published_interval(published)
    assert (interval and interval["coverage"]) == coverage
    if interval:
        assert interval["strata"] == [[None, *offsets]]


def test_the_quiz_gives_a_range_only_for_known_answers(browser, learned, output_directory):
    with open_page(browser, output_directory / "quiz.html") as session:
        page = session.page
        page.click("#start")
        page.keyboard.press("8")
        text = page.text_content(".interval")
        value, low, high = map(
            float, re.fullmatch("About (.+), likely (.+) to (.+)", text).groups()
        )
        assert (value, low, high) == pytest.approx((40, 34, 46), abs=1.5)
        assert not session.violations()
        page.click('[data-action="back"]')
        page.click('[data-action="dont_know"]')
        page.wait_for_selector(".verdict")
        assert not page.locator(".interval").count()


def test_the_report_gives_ranges_and_renders_parameters_as_code(learned):
    warning = "'<b>`age`' is left out. Pass `use='<b>'` or `min_leaf`."
    page = to_report(replace(learned.findings, warnings=(warning,)))
    assert len(re.findall(r"about <b>[\d.]+</b>, likely [\d.]+ to [\d.]+", page)) == 3
    assert (
        "&#39;&lt;b&gt;`age`&#39; is left out. Pass <code>use=&#39;&lt;b&gt;&#39;</code> or "
        "<code>min_leaf</code>."
    ) in page
