import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import make_mixed_frame
from pages import open_page
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from askwood import TreeClassifier, TreeRegressor, learn
from askwood.data.dataset import make_dataset
from askwood.model.metrics import compute_loss, get_metric
from askwood.model.model import Evaluation
from askwood.model_selection.results import CandidateScore, Importance, LearnResults
from askwood.visualization.axes import Axis
from askwood.visualization.report import diagnostics, to_report

SPECIAL_TEXTS = ['R&D <"m">', "</script><img src=x>", "{{ 7 * 7 }}", "O'Brien"]


def make_findings(n_classes, depth=3, labels=None):
    """Return findings with a fitted tree's predictions and synthetic candidate scores."""
    frame = make_mixed_frame(1200).rename({"height": SPECIAL_TEXTS[0]})
    noise = np.random.default_rng(1).normal(0, 4, len(frame))
    y = (frame[SPECIAL_TEXTS[0]].fill_null(170) + frame["rating"].fill_null(5) + noise).to_numpy()
    if n_classes:
        names = np.array(labels or [f"class {k:02}" for k in range(n_classes)])
        y = names[np.digitize(y, np.linspace(160, 195, n_classes + 1)[1:-1])]
    y = pl.Series(SPECIAL_TEXTS[1], y)
    data = make_dataset(frame, y)
    model = (TreeClassifier if n_classes else TreeRegressor)(max_depth=depth).fit(frame, y).model_
    predicted = model.apply_inverse_link(model.compute_raw_scores(data.X))
    metric = get_metric(model.target)
    score = metric(data.y, predicted)

    def make_score(name, value, training=None):
        spread = (0.95 * value, 1.05 * value)
        return CandidateScore(
            name, name.title(), value, spread, compute_loss(data.y, predicted), 8, training
        )

    candidates = (
        make_score("guess", 0.7 * score),
        make_score("tree", 0.9 * score, score),
        make_score("forest", score),
    )
    evaluation = Evaluation(
        metric.name, score, candidates[2].interval, candidates[0].score, len(data)
    )
    unit = 1 if n_classes else data.y.var()
    return LearnResults(
        n_rows=len(data),
        class_sizes=tuple(np.bincount(data.y)) if data.target.classes else (),
        model=replace(model, evaluation=evaluation),
        metric=metric,
        chosen="forest",
        judged=True,
        beats_baseline=True,
        verdict="It beats guessing.",
        method="Scores come from five folds.",
        scores=candidates,
        readable=model,
        readable_score=candidates[1],
        importances=(
            Importance(SPECIAL_TEXTS[0], 0.3 * unit, (0.2 * unit, 0.4 * unit)),
            Importance("rating", 0.05 * unit, (-0.01 * unit, 0.11 * unit)),
            Importance("town", 1e-6, (-0.02, 0.02)),
        ),
        actual=data.y,
        predicted=predicted,
        ignored_columns={SPECIAL_TEXTS[2]: "it is a row number"},
        warnings=(SPECIAL_TEXTS[3],),
    )


def write_report(findings, tmp_path):
    (path := tmp_path / "report.html").write_text(to_report(findings), "utf-8")
    return path


@pytest.mark.parametrize(
    ("n_classes", "width", "scheme"),
    [(2, 1280, "light"), (4, 360, "dark"), (12, 1280, "dark"), (0, 360, "light")],
)
def test_the_page_is_offline_accessible_and_literal(browser, tmp_path, n_classes, width, scheme):
    findings = make_findings(n_classes, 5, SPECIAL_TEXTS if n_classes == 4 else None)
    with open_page(
        browser, write_report(findings, tmp_path), width=width, scheme=scheme
    ) as session:
        assert not session.violations()
        assert session.overflow() <= 0
        session.page.click("summary:text('How the models were compared')")
        text = session.page.inner_text("main")
        assert all(entry in text for entry in (*SPECIAL_TEXTS, findings.verdict, findings.method))
        assert not re.search(r"\b(nan|None|inf)\b", text)
        matters = session.page.locator("#matters li").all_inner_texts()
        assert ["could be chance" in entry for entry in matters] == [False, True]


def test_branches_open_close_and_zoom(browser, tmp_path):
    findings = make_findings(2, depth=7)
    with open_page(browser, write_report(findings, tmp_path)) as session:
        page = session.page
        shown, picture = (
            page.locator("[data-node]:visible"),
            page.locator(".tree-paper svg:visible"),
        )
        collapsed_count = shown.count()
        assert collapsed_count < 2 * findings.readable.n_leaves - 1
        collapsed_box = page.locator("g[data-open]:visible").first
        node = collapsed_box.get_attribute("data-open")
        collapsed_box.press("Enter")
        assert shown.first.get_attribute("data-node") == node
        assert page.locator(".tree-trail li:visible").count() >= 3
        page.get_by_role("button", name="Back").click()
        assert shown.count() == collapsed_count
        page.get_by_role("button", name="Expand all").click()
        assert shown.count() == 2 * findings.readable.n_leaves - 1
        page.get_by_role("button", name="Fit").click()
        assert page.locator(".tree-drag").is_hidden()
        fitted = picture.bounding_box()["width"]
        page.get_by_role("button", name="Zoom in").click()
        assert picture.bounding_box()["width"] == pytest.approx(1.4 * fitted, abs=2)
        assert session.overflow() <= 0


def test_a_failure_to_beat_guessing_is_said_plainly():
    findings = make_findings(2)
    assert "Not clearly better" not in to_report(findings)
    page = to_report(replace(findings, beats_baseline=False))
    assert "Not clearly better than guessing" in page
    assert page.count("could be chance") == 2


def test_the_cost_of_the_readable_tree_follows_the_metric_s_direction():
    classes, numbers = make_findings(2), make_findings(0)
    tree_score, chosen_score = (round(100 * entry.score, 1) for entry in classes.scores[1:])
    assert f"costs about {chosen_score - tree_score:.1f} points" in to_report(classes)
    assert "costs nothing" in to_report(numbers)  # its RMSE is the lower


def test_confusion_agrees_with_scikit_learn_and_follows_the_decision_threshold():
    findings = make_findings(2)
    findings = replace(findings, model=replace(findings.model, decision_threshold=0.9))
    expected = confusion_matrix(findings.actual, findings.predicted[:, 1] > 0.9, normalize="true")
    assert np.allclose(
        [entry.fractions for entry in diagnostics.compute_recalls(findings)], expected
    )


def test_a_class_absent_from_the_test_rows_is_not_given_a_recall():
    findings = make_findings(4)
    kept = findings.actual != 3
    findings = replace(findings, actual=findings.actual[kept], predicted=findings.predicted[kept])
    assert "No tested row had these answers: class 03" in to_report(findings)


@pytest.mark.parametrize("repeats", [1, 3])
def test_calibration_intervals_are_wilson_s_and_ignore_repeats(repeats):
    probability = np.tile(np.repeat([0.2, 0.7], 600), repeats)
    actual = np.tile(np.repeat([1, 0, 1, 0], [150, 450, 400, 200]), repeats)
    findings = replace(
        make_findings(2), actual=actual, predicted=np.c_[1 - probability, probability]
    )
    groups = diagnostics.compute_probability_calibration(findings).bins
    for group, predicted_probability, hits in zip(groups, (0.2, 0.7), (150, 400), strict=True):
        interval = binomtest(hits, 600).proportion_ci(method="wilson")
        assert group == pytest.approx((predicted_probability, hits / 600, *interval), abs=1e-4)


def test_errors_are_summarised_by_their_quantiles():
    findings = make_findings(0)
    errors = np.resize(np.linspace(-10, 10, 200), len(findings.actual))
    result = diagnostics.summarize_residuals(replace(findings, predicted=findings.actual + errors))
    assert (result.median, result.percentile_90) == pytest.approx((5, 9), abs=0.1)
    assert "within <b>0</b>" in to_report(replace(findings, predicted=findings.actual))


@given(st.lists(st.floats(-1e12, 1e12).map(lambda x: round(x, 6)), min_size=1, max_size=4))
def test_an_axis_covers_its_values_with_a_few_distinct_ticks(values):
    axis = Axis.from_values(values)
    tolerance = axis.step * 1e-6
    assert axis.low - tolerance <= min(values) <= max(values) <= axis.high + tolerance
    assert 2 <= len(axis.ticks) == len({text for _, text in axis.ticks}) <= 7


@pytest.mark.parametrize(("name", "target"), [("signups", "plan"), ("friends", "vibe")])
def test_a_real_report_states_the_headline_score_unless_rows_are_too_few(examples, name, target):
    findings = learn(examples / f"{name}.csv", target, model="tree").findings
    page = to_report(findings)
    stated = f'"figure">{findings.model.evaluation.score:.1%}<' in page
    assert stated == (name == "friends")
    assert not re.search(r"\bnan\b", page)


@pytest.mark.parametrize("outcomes", [(-10.5, 0.5, 10.5), ("a", "b"), ("a", "b", "c")])
def test_shuffling_the_one_column_that_decides_doubles_the_error_of_guessing(outcomes):
    x = np.arange(600) % len(outcomes)
    frame = pl.DataFrame({"x": x, "y": np.array(outcomes)[x]})
    task = "classes" if "a" in outcomes else "number"
    page = to_report(learn(frame, "y", model="tree", use=["x"], task=task).findings)
    assert float(re.search(r"<b>([\d.]+)%</b> <small>more error", page)[1]) == pytest.approx(
        200, rel=0.1
    )
