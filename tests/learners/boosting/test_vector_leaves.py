"""Boosting with vector leaves: a 2-D `y`, several quantiles and many classes."""

import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score

from askwood import BoostClassifier, BoostRegressor, ObliviousBoostRegressor
from askwood.data.schema import Target
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.vector_params import resolve_vector_leaves
from askwood.utils.errors import AskwoodError

LEVELS = [0.1, 0.5, 0.9]
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2000, 3))
SIGNAL = np.column_stack([np.sin(3 * X[:, 0]), X[:, 1] * X[:, 0], np.abs(X[:, 2])])
Y = SIGNAL + 0.05 * RNG.normal(size=SIGNAL.shape)
NOISY = 3 * X[:, 0] + (0.2 + np.abs(X[:, 1])) * RNG.normal(size=len(X))
CLASSES = np.digitize(NOISY, [-2, 0, 2])
LABELS = (Y + 0.2 * RNG.normal(size=Y.shape) > 0.3).astype(int)
TRAIN, TEST = slice(1000), slice(1000, None)


def compute_pinball_loss(y, predictions):
    pairs = zip(predictions.T, LEVELS, strict=True)
    return np.mean([mean_pinball_loss(y, column, alpha=level) for column, level in pairs])


def compute_standardized_error(y, predictions):
    return np.mean(((y - predictions) / Y[TRAIN].std(axis=0)) ** 2)


# The estimator class, its parameters, the target, and the loss of a fitted estimator on TEST.
CASES = {
    "numbers": (
        BoostRegressor,
        {},
        Y,
        lambda fitted: compute_standardized_error(Y[TEST], fitted.predict(X[TEST])),
    ),
    "labels": (
        BoostClassifier,
        {},
        LABELS,
        lambda fitted: np.mean(
            list(map(log_loss, LABELS[TEST].T, fitted.predict_proba(X[TEST]), strict=True))
        ),
    ),
    "classes": (
        BoostClassifier,
        {"vector_leaves": True},
        CLASSES,
        lambda fitted: log_loss(CLASSES[TEST], fitted.predict_proba(X[TEST])),
    ),
    "quantiles": (
        BoostRegressor,
        {"loss": "quantile", "quantile": LEVELS},
        NOISY,
        lambda fitted: compute_pinball_loss(NOISY[TEST], fitted.predict(X[TEST])),
    ),
}


def fit_case(case, fit_options=None, **params):
    estimator_class, case_params, y, _ = CASES[case]
    return estimator_class(**case_params | params).fit(X[TRAIN], y[TRAIN], **fit_options or {})


@pytest.mark.parametrize("case", CASES)
def test_validation_loss_is_the_loss_of_the_model(case):
    *_, y, compute_loss = CASES[case]
    fitted = fit_case(case, {"X_val": X[TEST], "y_val": y[TEST]}, n_estimators=60)
    assert fitted.model_.trees.n_trees == fitted.n_estimators_
    curve = fitted.loss_curve(X[TEST], y[TEST])
    assert curve[-1] == pytest.approx(compute_loss(fitted), rel=1e-4)
    assert curve[-1] < 0.8 * curve[0]
    recorded = fitted.validation_loss_[: fitted.n_estimators_ + 1]
    if case == "quantiles":  # they are shifted after the last round
        assert curve[-1] < recorded[-1]
    else:
        np.testing.assert_allclose(curve, recorded, rtol=1e-6)
    *_, last_stage = fitted.staged_predict(X)
    np.testing.assert_array_equal(last_stage, pickle.loads(pickle.dumps(fitted)).predict(X))


@pytest.mark.parametrize("case", CASES)
def test_model_does_not_depend_on_the_thread_count(case, monkeypatch):
    monkeypatch.setattr("askwood.learners.boosting.vector_training.MIN_ESTIMATES_PER_THREAD", 100)
    monkeypatch.setattr("askwood.learners.boosting.training.MIN_BINS_PER_THREAD", 100)
    options = {"sample_weight": np.linspace(0.5, 2, 1000)}
    first, second = (fit_case(case, options, n_estimators=6, n_jobs=count) for count in (1, 3))
    np.testing.assert_array_equal(first.model_.trees.value, second.model_.trees.value)


@pytest.mark.parametrize("case", ["numbers", "labels", "classes"])
def test_warm_start_equals_an_uninterrupted_fit(case):
    y = CASES[case][2]
    resumed = fit_case(case, n_estimators=7, warm_start=True)
    resumed.set_params(n_estimators=12).fit(X[TRAIN], y[TRAIN])
    expected = fit_case(case, n_estimators=12)
    np.testing.assert_array_equal(resumed.model_.trees.value, expected.model_.trees.value)


@pytest.mark.parametrize("case", CASES)
def test_init_model_is_continued_with_callbacks(case):
    *_, y, compute_loss = CASES[case]
    initial = fit_case(case, n_estimators=5)
    states = []
    sets = {"other": (X[TEST], y[TEST]), "last": (X[TEST], y[TEST])}
    options = {"init_model": initial.model_, "validation_sets": sets}
    callbacks = [states.append]
    continued = fit_case(case, options, n_estimators=10, early_stopping=False, callbacks=callbacks)
    assert continued.n_estimators_ == continued.model_.trees.n_trees == 15
    assert compute_loss(continued) < compute_loss(initial)
    for name in sets:
        loss = states[-1].metrics[f"{name}_loss"]
        assert loss == pytest.approx(compute_loss(continued), rel=1e-4)


@pytest.mark.parametrize(("case", "scoring"), [("numbers", "r2"), ("labels", "accuracy")])
def test_scoring_sees_all_outputs(case, scoring):
    y = CASES[case][2]
    states = []
    options = {"X_val": X[TEST], "y_val": y[TEST]}
    fit_case(case, options, n_estimators=8, scoring=scoring, callbacks=[states.append])
    assert states[-1].score == pytest.approx(states[-1].model.score(X[TEST], y[TEST]), rel=1e-5)


@pytest.mark.parametrize("estimator_class", [BoostRegressor, ObliviousBoostRegressor])
def test_targets_on_any_scales_are_fitted_equally_well(estimator_class):
    y = np.column_stack([Y * [1e-9, 1, 1e9] + [0, 1e6, 0], np.full(len(Y), 0.1)])
    predictions = estimator_class(n_estimators=200).fit(X[TRAIN], y[TRAIN]).predict(X[TEST])
    assert (r2_score(y[TEST, :3], predictions[:, :3], multioutput="raw_values") > 0.93).all()
    np.testing.assert_allclose(predictions[:, 3], 0.1)


def test_noiseless_outputs_do_not_starve_each_other():
    y = np.column_stack([X[:, 0], 2 * X[:, 0], -X[:, 0], X[:, 1] * X[:, 2] > 0])
    predictions = BoostRegressor(n_estimators=150).fit(X[TRAIN], y[TRAIN]).predict(X[TEST])
    assert (r2_score(y[TEST], predictions, multioutput="raw_values") > 0.85).all()


@pytest.mark.parametrize(
    ("params", "class_count", "row_count", "expected"),
    [
        ({}, 20, 500, True),
        ({}, 19, 10_000, False),
        ({}, 20, 499, False),
        ({"n_estimators": 100}, 20, 10_000, False),
        ({"early_stopping": False}, 20, 10_000, False),
    ],
)
def test_default_uses_vector_leaves_for_many_classes(params, class_count, row_count, expected):
    settings = BoostingParams(vector_leaves="auto", **params)
    target = Target("y", tuple(range(class_count)))
    assert resolve_vector_leaves(settings, target, row_count) is expected


@pytest.mark.parametrize("row_count", [4, 16, 300])
def test_collinear_and_constant_outputs_are_fitted(row_count):
    rows = np.arange(row_count)[:, None]
    y = (rows >= row_count / 2) * [2.0, -40.0, 0.0] + 1
    assert BoostRegressor().fit(rows, y).score(rows, y) > 0.98


def test_each_output_has_target_statistics():
    rng = np.random.default_rng(1)
    codes = rng.integers(300, size=3000)
    table = pl.DataFrame({"shop": [f"shop {code}" for code in codes]})
    y = rng.normal(size=(300, 2))[codes]
    assert BoostRegressor(n_estimators=60).fit(table, y).score(table, y) > 0.8


def test_quantiles_never_cross_and_match_separate_fits():
    fitted = fit_case("quantiles")
    trees = fitted.model_.trees
    assert (np.diff(trees.value.reshape(-1, len(LEVELS))) >= 0).all()
    rows = np.where(np.random.default_rng(2).random(X.shape) < 0.2, np.nan, 3 * X)
    for missing in ("learned", "blend"):
        assert (np.diff(fitted.model_.predict(rows, missing=missing)) >= 0).all()
    predictions = fitted.predict(X[TEST])
    separate = [fit_case("quantiles", quantile=level).predict(X[TEST]) for level in LEVELS]
    np.testing.assert_allclose((NOISY[TEST] < predictions.T).mean(axis=1), LEVELS, atol=0.04)
    expected_loss = compute_pinball_loss(NOISY[TEST], np.column_stack(separate))
    assert compute_pinball_loss(NOISY[TEST], predictions) < 1.03 * expected_loss
    assert 0.4 < fitted.score(X[TEST], NOISY[TEST]) < 1


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"loss": "huber"}, Y, "loss='huber'.*vector leaves"),
        ({"monotonic_cst": [1, 0, 0]}, Y, "monotonic_cst"),
        ({"quantile": LEVELS}, NOISY, "needs `loss='quantile'`"),
        ({"loss": "quantile", "quantile": LEVELS}, Y, "needs a 1-D `y`"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, NOISY, "increasing order"),
        ({}, np.where(Y > 0.9, np.nan, Y), "'y0' is blank"),
    ],
)
def test_unsupported_input_is_refused_by_name(params, y, message):
    with pytest.raises(AskwoodError, match=message):
        BoostRegressor(**params).fit(X, y)


def test_labels_must_be_binary():
    with pytest.raises(AskwoodError, match="same two labels"):
        BoostClassifier().fit(X, np.column_stack([CLASSES, CLASSES]))


def test_default_trees_deepen_with_the_rounds(monkeypatch):
    monkeypatch.setattr("askwood.learners.boosting.vector_training.ROUNDS_PER_DEPTH", 2)

    def get_depths(**params):
        boosted = fit_case("numbers", callbacks=[lambda state: state.round_count == 6], **params)
        trees = np.split(boosted.boosted_.nodes["depth"], boosted.boosted_.sizes.cumsum()[:-1])
        return [int(depths.max()) for depths in trees]

    assert get_depths() == [4, 4, 5, 5, 5, 5]
    assert get_depths(max_depth=5) == get_depths(n_estimators=50) == [5] * 6


def test_more_outputs_than_the_filter_decomposes_are_fitted():
    y = SIGNAL @ np.random.default_rng(3).normal(size=(3, 70))
    assert BoostRegressor(n_estimators=80).fit(X[TRAIN], y[TRAIN]).score(X[TEST], y[TEST]) > 0.9
