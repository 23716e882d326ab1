"""What the page's text holds, and what the page can do."""

import base64
import json
import re
import warnings
import zlib
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import make_random_model

from askwood import ForestRegressor, Notice, to_quiz
from askwood.data.schema import Column, Kind
from askwood.model.trees import LEAF
from askwood.visualization.quiz.packing import pack_entries
from askwood.visualization.quiz.privacy import find_visible_levels

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def parse_payload(page):
    return json.loads(re.search(r'id="quiz">(.*?)</script>', page)[1])


def replace_column(model, source, **changes):
    columns = list(model.schema.columns)
    columns[source] = replace(columns[source], **changes)
    return replace(model, schema=replace(model.schema, columns=tuple(columns)))


def test_rare_names_are_left_out_unless_asked_for():
    jobs = ["baker"] * 60 + ["nurse"] * 57 + ["valet to Lord Quimby"] * 3
    model = make_random_model(pl.DataFrame({"job": jobs}), n_classes=2)
    with pytest.warns(Notice, match="gave to 'job'"):
        page = to_quiz(model, exact=True)
    assert "nurse" in page
    assert "Quimby" not in page
    assert "Quimby" in to_quiz(model, exact=True, rare_answers=True)


def test_a_rare_option_of_a_multi_select_is_left_out(survey_model):
    model = replace_column(survey_model(depth=6), -1, counts=(300, 300, 1))
    [pets] = (
        column
        for column in parse_payload(to_quiz(model, exact=True))["columns"]
        if column["name"] == "pets"
    )
    assert pets["labels"] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((5, 3, 3, 3, 2), [True] * 5),  # a tiny table with a fixed list
        ((1,) * 6, [False] * 6),  # a tiny table of names
        ((5, 4) + (2,) * 8, [True] + [False] * 9),
        ((90, 26, 4), [True, True, False]),
    ],
)
def test_visible_categories(counts, expected):
    column = Column("c", Kind.CATEGORY, tuple(range(len(counts))), counts=counts)
    assert find_visible_levels(column).tolist() == expected


def test_the_page_does_not_depend_on_small_counts_extremes_or_inner_nodes(stumps):
    def page(one_count, missing_count, richest, scale):
        ratings = [1] * one_count + [None] * missing_count + [2] * 50 + [3] * 45
        incomes = [*np.linspace(10_123.5, 61_456.5, 99), richest]
        frame = pl.DataFrame({"rating": ratings, "income": incomes, "secret": ratings})
        model = stumps(frame, [(0, 1.5, -1, 1), (0, 2.5, -1, 1), (1, 30_000, -1, 1)])
        is_split = model.trees.feature != LEAF
        values, weights = model.trees.value + scale * is_split, model.trees.weight * scale
        trees = model.trees._replace(weight=weights, value=values)
        return to_quiz(replace(model, trees=trees), exact=True)

    first = page(1, 4, 987_654.5, 1)
    assert first == page(4, 1, 70_000.5, 2)
    assert "secret" not in first
    income = parse_payload(first)["columns"][0]
    assert (income["low"], income["high"]) == (10_000, 60_000)
    assert income["features"][0]["values"] == [30_000, np.nextafter(30_000, np.inf)]


@pytest.mark.parametrize("row_weight", [1, 1000, 0.001])
def test_small_leaves_are_counted_in_rows_whatever_they_weigh(row_weight):
    def quiz(sizes):
        x = np.repeat([0.0, 1.0, 2.0], sizes)
        forest = ForestRegressor(n_estimators=1, bootstrap=False)
        to_quiz(forest.fit(x[:, None], x, sample_weight=np.full(len(x), row_weight)))

    with warnings.catch_warnings(action="error"):
        quiz((5, 43, 52))
    with pytest.warns(Notice, match="fewer than five rows"):
        quiz((4, 43, 53))


def test_the_policy_stops_foreign_scripts_and_requests(open_quiz, survey_model):
    attempt = """async () => {
        document.body.append(Object.assign(document.createElement("script"), { text: "ran = 1" }));
        return [window.ran ?? 0, await fetch("data:,x").then(() => "fetched", () => "refused")];
    }"""
    with open_quiz(survey_model()) as session:
        session.page.click("#start")
        session.page.click('[data-action="dont_know"]')
        stored = "localStorage.length + sessionStorage.length + document.cookie + location.hash"
        assert session.page.evaluate(stored) == "0"
        assert not session.errors
        assert session.page.evaluate(attempt) == [0, "refused"]
        assert all("Content Security Policy" in error for error in session.errors)
        session.errors.clear()


@given(st.lists(st.sampled_from([0.0, 1.0, 0.1]) | st.floats(allow_nan=False)))
def test_packing_keeps_every_value(values):
    def inflate(text, dtype):
        planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        return np.frombuffer(planes.reshape(np.dtype(dtype).itemsize, -1).T.tobytes(), dtype)

    packed = pack_entries({"x": np.array(values)})["arrays"]["x"]
    distinct = inflate(packed["distinct"], "<f8")
    next_distinct = iter(distinct)
    repeats = inflate(packed["repeats"], "<u4")
    assert [distinct[k - 1] if k else next(next_distinct) for k in repeats] == values


def test_the_slider_range_of_dates_is_in_whole_months():
    days = pl.date_range(date(2025, 1, 10), date(2025, 12, 19), eager=True)
    tree = ForestRegressor(n_estimators=1).fit(days.to_frame(), np.arange(len(days)))
    [column] = parse_payload(to_quiz(tree))["columns"]
    ends = np.array([column["low"], column["high"]]).astype("M8[D]").tolist()
    assert ends == [date(2025, 1, 1), date(2025, 12, 31)]
