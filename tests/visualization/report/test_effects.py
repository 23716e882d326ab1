"""The charts of the report's columns and of an additive model's terms."""

import io
import re
from datetime import datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from pages import open_page
from PIL import Image

import askwood
from askwood.model.terms import read_terms
from askwood.visualization.report.effects import build_effect_figures

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

SVG = "{http://www.w3.org/2000/svg}"


def make_table(row_count=600):
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 10, row_count)
    town = rng.choice(["<script>", "Ely", "York"], row_count)
    is_missing = rng.random(row_count) < 0.2
    y = np.where(is_missing, 30, 10 * (dose > 5)) + 4 * (town == "York")
    dose = pl.Series(np.where(is_missing, np.nan, dose), nan_to_null=True)
    return pl.DataFrame({"dose": dose, "town": town}), y.astype(float)


def test_sentences_state_the_true_effects_and_no_exact_answer():
    X, y = make_table()
    model = askwood.TreeRegressor().fit(X, y).model_
    dose, town = build_effect_figures(model, ["dose", "town"])
    pattern = r"The prediction rises from (\S+) \(at (\S+)\) to (\S+) \(at (\S+)\)\. .* (\S+)\."
    low, start, high, stop, missing = map(float, re.fullmatch(pattern, dose.sentence).groups())
    assert 4 < start <= 5 <= stop < 6
    assert (high - low, missing - low) == pytest.approx((10, 30), abs=0.5)
    assert not {start, stop} & set(X["dose"])
    assert town.sentence.endswith("for “York”.")
    assert "&lt;script&gt;" in town.svg


def test_a_term_is_drawn_at_its_scores():
    X, y = make_table()
    model = askwood.AdditiveRegressor(interactions=0).fit(X, y + np.sin(np.arange(600))).model_
    root = ElementTree.fromstring(askwood.draw(model, terms="dose").svg)
    texts = [text for text in root.iter(f"{SVG}text") if re.fullmatch(r"−?\d+", text.text)]
    axis_y = max(float(text.get("y")) for text in texts)
    ticks = [(float(t.get("y")) - 4, float(t.text.replace("−", "-"))) for t in texts]
    to_score = np.polynomial.Polynomial.fit(
        *np.transpose([t for t in ticks if t[0] < axis_y - 5]), 1
    )
    [curve] = [line for line in root.iter(f"{SVG}polyline") if line.get("stroke")]
    heights = [float(point.split(",")[1]) for point in curve.get("points").split()]
    [marker] = root.iter(f"{SVG}circle")
    scores = read_terms(model)[0].scores[:, 0]
    drawn = to_score(np.array([heights[0], heights[-1], float(marker.get("cy"))]))
    assert drawn == pytest.approx(scores[[0, -2, -1]], abs=0.5)


@pytest.mark.parametrize("class_count", [0, 2, 6])
def test_every_kind_of_column_and_pair_is_charted(class_count):
    rng = np.random.default_rng(class_count)
    signal = rng.integers(0, 6, 300)
    columns = {
        "tail": np.exp(3 * signal + rng.normal(size=300)),
        "huge": signal * 1e307,
        "tiny": 1 + signal * 1e-13,
        "time": [datetime(2020, 1, 1) + timedelta(hours=int(hours)) for hours in signal],
        "flag": signal > 2,
        "only missing matters": np.where(signal % 2, np.nan, 1.0),
        "many": [f"{'long name ' * 9}{value}{index % 5}" for index, value in enumerate(signal)],
        "options": [["tea", "jam"][: value % 3] for value in signal],
    }
    X = pl.DataFrame(columns)
    y = signal % class_count if class_count else signal + rng.normal(size=300)
    estimator = askwood.AdditiveClassifier if class_count else askwood.AdditiveRegressor
    pairs = [("tail", "many"), ("flag", "many"), ("only missing matters", "time")]
    model = estimator(interactions=pairs, max_rounds=40).fit(X, y).model_
    picture = askwood.draw(model)
    assert Image.open(io.BytesIO(picture.png(1))).size == (picture.width, picture.height)
    figures = build_effect_figures(model, X.columns)
    assert len(figures) >= len(model.used_columns) >= 7
    for svg in (picture.svg, *(figure.svg for figure in figures)):
        assert not re.search(r"\b(nan|inf)\b", svg)
        assert int(ElementTree.fromstring(svg).get("width")) <= (
            1000 if svg is picture.svg else 300
        )


def test_show_draws_terms_by_name(cli, tmp_path):
    X, y = make_table()
    askwood.AdditiveRegressor().fit(X, y).model_.save(path := tmp_path / "model.askwood")
    assert cli("show", path, "-o", tmp_path / "a.svg", "--term", "town").code == 0
    svg = (tmp_path / "a.svg").read_text("utf-8")
    assert ("York" in svg, "dose" in svg) == (True, False)
    assert (
        "Did you mean 'dose'?" in cli("show", path, "-o", tmp_path / "a.svg", "--term", "dos").err
    )
    assert "Decision tree" in askwood.draw(askwood.load(path), trees=0).svg
    with pytest.raises(askwood.AskwoodError, match="'tree' model has no terms"):
        askwood.draw(askwood.TreeRegressor().fit(X, y), terms="dose")


@pytest.mark.parametrize("model", ["additive", "scorecard"])
def test_the_report_is_accessible_on_a_phone(browser, model, tmp_path):
    X, y = make_table(200)
    askwood.learn(
        X.with_columns(y=y + np.sin(y * np.arange(200))), "y", model=model, exact_quiz=True
    ).save(tmp_path)
    with open_page(browser, tmp_path / "report.html", width=320) as visit:
        assert visit.page.locator("#effects figure").count() == 2
        assert visit.page.locator("#terms, #scorecard").count() == 1
        assert visit.overflow() <= 0
        assert visit.violations() == []
