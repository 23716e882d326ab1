"""Scorecards, checked by adding up the points of the page and of the CSV independently."""

import csv
import io
import json
import math
import pickle
import re
from datetime import date, timedelta
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from pages import open_page
from sklearn.metrics import roc_auc_score

import askwood
from askwood.model.file import dump_model_bytes

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

TOWNS = ["=SUM(A1)", "<b>Ely</b>", "Hull; North", "blank", "York"]
SCALE = ["Never", "Rarely", "Sometimes", "Often", "Always"]
FIRST_DAY = date(2020, 1, 1)


def make_table(row_count, seed=0):
    """Return synthetic rows with a column of each kind, and their noiseless score."""
    rng = np.random.default_rng(seed)
    age, day = rng.integers(18, 80, row_count), rng.integers(0, 900, row_count)
    ratio = rng.normal(size=row_count).round(3)
    town, cooks = rng.integers(0, 5, (2, row_count))
    smokes, is_missing = rng.random((2, row_count)) < [[0.4], [0.15]]
    scores = (age - 50) / 15 + np.where(is_missing, 2.5, -ratio.clip(-1, 1)) + (town % 3 - 1)
    scores += (cooks - 2) / 2 + smokes - 1.5 * (day > 400)
    X = pl.DataFrame(
        {
            "age": age,
            "@ratio": pl.Series(np.where(is_missing, np.nan, ratio), nan_to_null=True),
            "town": np.array(TOWNS)[town],
            "cooks": pl.Series(np.array(SCALE)[cooks], dtype=pl.Enum(SCALE)),
            "smokes": smokes,
            "joined": [FIRST_DAY + timedelta(int(offset)) for offset in day],
            "noise": rng.normal(size=row_count),
        }
    )
    return X, scores, np.where(scores + rng.logistic(size=row_count) > 0, "yes", "no")


@pytest.fixture(scope="module")
def classifier():
    X, _, y = make_table(1500)
    return askwood.AdditiveClassifier(interactions=2).fit(X, y)


@pytest.fixture(scope="module")
def cards(classifier):
    X, scores, y = make_table(1500)
    counts = np.random.default_rng(0).poisson(np.exp(scores / 3))
    credit = {"style": "credit", "base_odds": 1, "points_to_double": 4, "positive": "no"}
    return {
        "quiz": askwood.to_scorecard(classifier),
        "credit": askwood.to_scorecard(classifier, **credit),
        "number": askwood.to_scorecard(askwood.AdditiveRegressor(interactions=0).fit(X, scores)),
        "count": askwood.to_scorecard(
            askwood.AdditiveRegressor(loss="poisson", interactions=0).fit(X, counts)
        ),
        "data": askwood.to_scorecard(classifier, data=(X, y)),
    }


class PageReader(HTMLParser):
    """Collects each question's lines as [answers, takes a blank, points], and the scale."""

    def __init__(self, page):
        super().__init__()
        self.questions, self.scale, self.texts = {}, [], {}
        self.tag = self.element_id = None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tag = "points" if attributes.get("class") == "number" else tag
        self.element_id = attributes.get("id", self.element_id)
        if tag == "tr":
            self.line = [[], False, None]

    def handle_endtag(self, tag):
        self.tag = None

    def handle_data(self, text):
        match self.tag:
            case "caption":
                self.lines = self.questions[text] = []
            case "bdi":
                self.line[0].append(text)
            case "i":
                self.line[1] = "blank" in text
            case "points":
                self.lines.append([*self.line[:2], int(text)])
            case "dt":
                self.scale.append([text.replace("−", "-")])
            case "dd":
                self.scale[-1].append(text)
            case "p" | "b":
                self.texts.setdefault(self.element_id, text.replace("−", "-"))


def format_level(value):
    return {True: "yes", False: "no"}.get(value, value)


def matches_printed_answer(text, value):
    """Read a line as a person would."""
    if isinstance(value, str | bool):
        return text == format_level(value)
    parse = date.fromisoformat if isinstance(value, date) else float
    if isinstance(value, date) or "over" not in text:
        if match := re.fullmatch(r"(\S+) or (less|earlier)", text):
            return value <= parse(match[1])
        if match := re.fullmatch(r"(\S+) or (more|later)", text):
            return value >= parse(match[1])
        first, _, last = text.partition(" to ")
        return text == "any value" or parse(first) <= value <= parse(last or first)
    above, up_to = re.fullmatch(r"over (\S+?)(?:, up to (\S+))?", text).groups()
    return float(above) < value <= float(up_to or "inf")


def get_answer(row, title):
    formats = {"joined (weekday)": "%A", "joined (month)": "%B"}
    if not title.startswith("joined (") or (day := row["joined"]) is None:
        return row.get(title)
    if title in formats:
        return day.strftime(formats[title])
    return day.day if "month" in title else day.replace(year=2020).timetuple().tm_yday


def pick_points(lines, is_match):
    """`lines` are (condition, takes a blank, points). Exactly one must apply."""
    selected = [line for line in lines if is_match(line[0])] or [line for line in lines if line[1]]
    [(_, _, points)] = selected
    return points


def make_hard_rows(card):
    """Return rows on and beside every printed boundary, with blanks and an unseen category."""
    rows = make_table(150, seed=1)[0].with_columns(pl.col("cooks").cast(pl.String)).to_dicts()
    edits = [("town", "Atlantis"), ("age", -5), ("age", 500), *((name, None) for name in rows[0])]
    lines = card.to_frame().filter(pl.col("up_to").is_not_null())
    for name, bound in lines.select("column", "up_to").rows():
        if name == "age":
            edits += [(name, math.floor(bound) + step) for step in (0, 1)]
        elif name == "joined":
            edits += [(name, date(1970, 1, 1) + timedelta(int(bound) + step)) for step in (0, 1)]
        elif name in rows[0]:
            edits += [(name, x) for x in (bound, *np.nextafter(bound, [-9, 9]).tolist())]
    return [*rows, *(rows[index % 150] | {name: x} for index, (name, x) in enumerate(edits))]


@pytest.mark.parametrize("name", ["quiz", "credit", "number", "count", "data"])
def test_adding_up_the_page_gives_the_prediction(cards, name):
    card = cards[name]
    page = PageReader(card.to_html())
    assert len(page.questions) >= 5
    rows = make_hard_rows(card)
    frame = pl.DataFrame(rows)
    start = re.match(r"Start with (\S+)", page.texts["instructions"])
    totals = np.full(len(rows), int(start[1]) if start else 0)
    for index, row in enumerate(rows):
        for title, lines in page.questions.items():
            value = get_answer(row, title)
            totals[index] += pick_points(
                lines,
                lambda answers, value=value: (
                    value is not None and any(matches_printed_answer(x, value) for x in answers)
                ),
            )
    assert totals.tolist() == card.predict_points(frame).tolist()
    decision = page.texts["decision"]
    if card.classes is None:
        intercept, step = map(float, re.search(r"(-?[\d.]+) \+ (\S+) × total", decision).groups())
        expected = intercept + step * totals
        expected = np.exp(expected) if "exp(" in decision else expected
        np.testing.assert_allclose(card.predict(frame), expected, atol=1e-12)
        return
    cutoff, favored, other = re.search(r"of (\S+) or more .*“(.+)”.*“(.+)”", decision).groups()
    assert card.predict(frame).tolist() == np.where(totals >= int(cutoff), favored, other).tolist()
    probabilities = card.predict_proba(frame)[:, card.classes.tolist().index(favored)]
    for text, percent in page.scale:
        first, _, last = text.partition(" to ")
        is_in_row = (int(first) <= totals) & (totals <= int(last or first))
        assert (np.abs(100 * probabilities[is_in_row] - float(percent.strip("<>%"))) <= 0.5).all()


@pytest.mark.parametrize("name", ["quiz", "credit", "number"])
def test_adding_up_the_csv_gives_the_prediction(cards, name, tmp_path):
    card = cards[name]
    askwood.to_scorecard(card, tmp_path / "card.csv")
    records = list(csv.DictReader(io.StringIO((tmp_path / "card.csv").read_text("utf-8"))))
    for cell in (record[key] for record in records for key in ("column", "text", "levels")):
        assert not cell.startswith(("=", "@", "+", "-"))
    questions = {}
    for record in records:
        if record["section"] == "line":
            line = (record, record["takes_missing"] == "true", int(record["points"]))
            questions.setdefault(record["column"].removeprefix("'"), []).append(line)
    scale = {int(record["points"]): record for record in records if record["section"] == "total"}

    def is_match(record, value):
        if value is None or record["levels"]:
            return value is not None and format_level(value) in json.loads(record["levels"])
        value = (value - date(1970, 1, 1)).days if isinstance(value, date) else value
        return float(record["above"] or "-inf") < value <= float(record["up_to"] or "inf")

    rows = make_hard_rows(card)
    results = []
    for row in rows:
        total = int(records[0]["points"])
        for title, lines in questions.items():
            value = get_answer(row, title)
            total += pick_points(lines, lambda record, value=value: is_match(record, value))
        results.append(scale[total])
    predictions = card.predict(pl.DataFrame(rows))
    if card.classes is None:
        np.testing.assert_allclose(predictions, [float(r["prediction"]) for r in results], 0, 1e-12)
    else:
        assert predictions.tolist() == [result["prediction"] for result in results]
        probabilities = card.predict_proba(pl.DataFrame(rows))[:, int(name == "quiz")]
        np.testing.assert_allclose(probabilities, [float(r["probability"]) for r in results])


def test_credit_scale_has_the_stated_odds(classifier):
    options = {"base_score": 500, "base_odds": 3.0, "points_to_double": 40, "positive": "yes"}
    card = askwood.to_scorecard(classifier, style="credit", **options)
    X = make_table(200, seed=2)[0]
    negative, positive = card.predict_proba(X).T
    np.testing.assert_allclose(positive / negative, 3 * 2 ** ((card.predict_points(X) - 500) / 40))


@pytest.mark.parametrize(("columns", "lines", "points"), [(1, 2, 1), (3, 30, 5), (10, 9, 10)])
def test_limits_hold(classifier, columns, lines, points):
    card = askwood.to_scorecard(classifier, max_columns=columns, max_lines=lines, max_points=points)
    frame = card.to_frame().filter(section="line")
    assert 1 <= frame["column"].n_unique() <= columns
    assert len(frame) <= lines
    assert 0 == frame["points"].min() < frame["points"].max() <= points


def test_cost_on_test_rows_is_the_true_difference(classifier, cards):
    X, _, y = make_table(3000, seed=3)
    card = askwood.to_scorecard(classifier, test=(X, y))
    additive_auc = roc_auc_score(y, classifier.predict_proba(X)[:, 1])
    card_auc = roc_auc_score(y, card.predict_points(X))
    cost = card.cost
    assert (cost.additive, cost.scorecard) == pytest.approx((additive_auc, card_auc), abs=1e-6)
    assert cost.interval[0] < card_auc - additive_auc < cost.interval[1]
    assert additive_auc - card_auc < 0.015
    assert "On 3,000 test rows" in card.to_html()
    assert np.array_equal(card.trees.value, cards["quiz"].trees.value)  # `test` is never fitted to


def test_training_rows_are_never_called_held_out(classifier, cards):
    X, _, y = make_table(1500)
    assert cards["quiz"].cost is None
    assert "Not tested on held-out rows" in str(cards["quiz"])
    with pytest.raises(askwood.AskwoodError, match="`test` has the rows that the model was fitted"):
        askwood.to_scorecard(classifier, test=(X, y))
    assert cards["data"].cost.additive < roc_auc_score(y, classifier.predict_proba(X)[:, 1])


def test_a_copy_of_a_column_is_not_lost_with_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    X = {name: x + 0.1 * rng.normal(size=1500) for name in "abc"}
    model = askwood.AdditiveRegressor(interactions=0).fit(X, x + rng.normal(size=1500))
    card = askwood.to_scorecard(model, max_columns=1)
    assert card.predict(X).std() == pytest.approx(model.predict(X).std(), rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_a_monotonic_term_stays_monotonic(seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=400)
    X = {"a": a, "b": a + 0.3 * rng.normal(size=400)}
    y = np.sin(3 * a) + X["b"] + rng.normal(size=400)
    model = askwood.AdditiveRegressor(monotonic_cst={"a": 1, "b": 1}, interactions=0).fit(X, y)
    card = askwood.to_scorecard(model)
    grid = np.linspace(-4, 4, 200)
    for rows in ({"a": grid, "b": 0 * grid}, {"a": 0 * grid, "b": grid}):
        assert (np.diff(card.predict_points(rows)) >= 0).all()


def test_column_order_and_saving_change_nothing(classifier, cards, tmp_path):
    X, _, y = make_table(1500)
    reordered = askwood.AdditiveClassifier(interactions=2).fit(X[X.columns[::-1]], y)
    assert str(askwood.to_scorecard(reordered)) == str(cards["quiz"])
    classifier.model_.save(tmp_path / "additive.askwood")
    assert str(askwood.to_scorecard(askwood.load(tmp_path / "additive.askwood"))) == str(
        cards["quiz"]
    )
    for card in cards.values():
        card.save(tmp_path / "card.askwood")
        loaded = askwood.to_scorecard(askwood.load(tmp_path / "card.askwood"))
        assert loaded.to_html() == card.to_html() == pickle.loads(pickle.dumps(card)).to_html()
        assert dump_model_bytes(loaded) == dump_model_bytes(card)


def test_a_scorecard_works_wherever_a_model_does(cards):
    card = cards["quiz"]
    X, _, y = make_table(1500)
    shap = askwood.shap_values(card, X[:20])
    np.testing.assert_allclose(
        shap.values.sum(axis=1).ravel() + shap.base_values.ravel()[0],
        card.predict_scores(X[:20])[:, 0],
    )
    namespace = {}
    exec(askwood.to_python(card), namespace)
    rows = X[:20].to_dicts()
    assert [namespace["predict"](row) for row in rows] == card.predict(X[:20]).tolist()
    assert "points for each answer" in askwood.draw(card).svg
    assert "age" in askwood.to_quiz(card, data=(X, y))


def test_a_model_without_terms_gives_a_constant_card():
    model = askwood.AdditiveClassifier().fit({"a": [1] * 40}, [0, 0, 0, 1] * 10)
    card = askwood.to_scorecard(model)
    assert "Every total predicts “0”" in card.to_html()
    assert card.predict_proba({"a": [1]})[0, 1] == pytest.approx(0.25, abs=0.02)


def test_unsupported_models_and_options_are_refused_by_name(classifier, cards):
    X = {"a": np.arange(60.0), "exposure": np.zeros(60)}
    number = askwood.AdditiveRegressor().fit(X, X["a"])
    cases = [
        (askwood.TreeRegressor().fit(X, X["a"]), {}, "not a 'tree' model"),
        (askwood.AdditiveClassifier().fit(X, np.arange(60) // 20), {}, "the 3 classes"),
        (askwood.AdditiveRegressor(offset_column="exposure").fit(X, X["a"]), {}, "`offset_column`"),
        (number, {"style": "credit"}, "scale of odds"),
        (number, {"positive": "yes"}, "has no class"),
        (classifier, {"base_score": 500}, "`base_score` applies only"),
        (classifier, {"max_lines": 1}, "max_lines"),
        (classifier, {"path": "card.pdf"}, "End the name in"),
        (classifier, {"path": X}, "Pass a table as `data`"),
        (cards["quiz"], {"test": "rows.csv"}, "already a scorecard"),
    ]
    for model, options, message in cases:
        with pytest.raises(askwood.AskwoodError, match=message):
            askwood.to_scorecard(model, **options)


def test_learn_writes_the_views_of_its_model_and_the_command_reuses_its_cost(cli, tmp_path):
    X, _, y = make_table(400)
    table = X.drop("joined").with_columns(y=y)
    learned = askwood.learn(table, "y", model="scorecard", exact_quiz=True)
    learned.save(tmp_path)
    page = (tmp_path / "scorecard.html").read_text("utf-8")
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "On 400 held-out rows" in page
    section = report.partition('id="scorecard"')[2].partition("</section>")[0]
    assert PageReader(section).questions == PageReader(page).questions != {}
    assert [path.name for path in (tmp_path / "public").iterdir()] == ["index.html"]

    askwood.learn(table, "y", model="additive", exact_quiz=True).save(tmp_path)
    assert {path.name for path in tmp_path.glob("*.*")} - {"report.html", "quiz.html"} == {
        "model.askwood",
        "terms.svg",
    }
    assert cli("scorecard", tmp_path, "-o", tmp_path / "a.html", "-o", tmp_path / "a.csv").code == 0
    assert (tmp_path / "a.html").read_text("utf-8") == page
    assert "double every 20 points" in " ".join(
        cli("scorecard", tmp_path, "--style", "credit").out.split()
    )
    assert "only with --style credit" in cli("scorecard", tmp_path, "--base-score", "1").err
    assert "overwrite an input" in cli("scorecard", tmp_path, "-o", tmp_path / "model.askwood").err


def test_a_published_additive_model_sends_a_rare_answer_with_the_majority():
    rng = np.random.default_rng(0)
    town = np.repeat(["common", "high"], [500, 100])
    table = pl.DataFrame({"town": town, "y": (town == "high") * 5 + rng.normal(size=600)})
    learned = askwood.learn(table, "y", model="additive", independent_rows=True)
    assert learned.summary()["quiz"]["method"] == "original"
    assert learned.quiz_model.predict({"town": [None]})[0] < 1


def test_the_page_is_accessible_on_a_phone_and_prints_on_one_sheet(browser, cards, tmp_path):
    path = tmp_path / "card.html"
    path.write_text(cards["data"].to_html(), "utf-8")
    with open_page(browser, path, width=320, scheme="dark") as visit:
        assert visit.overflow() <= 0
        assert visit.violations() == []
        assert visit.page.get_by_text("<b>Ely</b>").count() == 1
        assert len(re.findall(rb"/Type\s*/Page\b", visit.page.pdf(format="A4"))) == 1


def test_learn_gives_a_scorecard_of_separable_classes():
    values = np.random.default_rng(0).integers(0, 6, 350)
    table = pl.DataFrame({"a": values / 10, "y": values > 2})
    learned = askwood.learn(table, "y", model="scorecard", use="a", exact_quiz=True)
    assert learned.model.predict(table).tolist() == table["y"].to_list()
