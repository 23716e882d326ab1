"""`tune`, against `GridSearchCV` fitting every candidate afresh."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from oracles import make_mixed_frame
from sklearn.base import clone, is_classifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline

import askwood
from askwood import (
    AskwoodError,
    AutoClassifier,
    BoostClassifier,
    BoostRegressor,
    ForestClassifier,
    ForestRegressor,
    Notice,
    ObliviousBoostClassifier,
    OptimalTreeClassifier,
    TreeClassifier,
    TreeRegressor,
    tune,
)
from askwood.data.dataset import make_dataset
from askwood.data.splitting import Split
from askwood.model_selection import grid_search, shared_fits
from askwood.model_selection.grid_search import schedule_inner_fits
from askwood.utils.threads import check_cancelled

SCORERS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced_accuracy",
    "auc": "roc_auc",
    "log_loss": "neg_log_loss",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
}
DEPTHS = {"max_depth": [1, 2, 4, None]}


def make_table(n_rows=120, n_classes=2, seed=0, blanks=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.7 * rng.normal(size=n_rows)
    X[rng.random(X.shape) < blanks] = np.nan
    return X, np.digitize(y, np.linspace(-0.5, 0.5, n_classes - 1)) if n_classes else y


def assert_matches(estimator, X, y, grid, metric=None, **weights):
    cv = KFold(3, shuffle=True, random_state=0)
    ours = tune(estimator, X, y, grid, cv=cv, metric=metric, **weights)
    one_each = [{n: [value] for n, value in each.items()} for each in ours.cv_results_["params"]]
    theirs = GridSearchCV(estimator, one_each, scoring=SCORERS[ours.metric_], cv=cv)
    theirs.fit(X, y, **weights)
    for key in ("mean_test_score", "std_test_score", "split0_test_score", "split2_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], abs(theirs.cv_results_[key]), atol=1e-9)
    assert ours.best_params_ == theirs.best_params_
    assert (ours.predict(X) == theirs.predict(X)).all()


PRUNINGS = {"max_depth": [2, None], "min_samples_split": [2, 0.2], "min_samples_leaf": [1, 4]}
STAGES = {"n_estimators": [12, 1, 5], "learning_rate": [0.1, 0.5]}


@pytest.mark.parametrize(
    ("estimator", "n_classes", "grid", "metric"),
    [
        (TreeClassifier(), 2, PRUNINGS, None),
        (TreeClassifier(class_weight="balanced"), 3, PRUNINGS, "balanced_accuracy"),
        (TreeClassifier(max_features=2), 2, DEPTHS | {"missing": ["learned", "blend"]}, "auc"),
        (TreeClassifier(), 3, {"min_gain": [0, 0.1, 0.3], "ccp_alpha": [0, 0.02, "cv"]}, None),
        (TreeRegressor(max_bins=8), 0, DEPTHS | {"max_leaf_nodes": [None, 5]}, "mae"),
        (ForestClassifier(), 2, {"n_estimators": [10, 2, 6], "voting": ["soft", "hard"]}, None),
        (ForestRegressor(missing="blend"), 0, {"n_estimators": [3, 9], "max_depth": [2, 5]}, None),
        (BoostClassifier(max_depth=2, subsample=0.7), 3, STAGES, "log_loss"),
        (BoostRegressor(max_depth=3, missing="blend"), 0, STAGES, None),
        (BoostRegressor(max_depth=1), 0, {"n_estimators": [9, 40], "early_stopping": [True]}, None),
        (ObliviousBoostClassifier(max_depth=2, ordered=True), 2, STAGES, "log_loss"),
        (OptimalTreeClassifier(), 2, {"max_depth": [1, 2]}, None),
        (AutoClassifier(), 2, {"min_samples_leaf": [5]}, "log_loss"),
    ],
)
def test_shared_fits_score_as_separate_ones_do(estimator, n_classes, grid, metric):
    assert_matches(estimator, *make_table(n_classes=n_classes, blanks=0.1), grid, metric)


@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_categories_unseen_in_a_fold_are_missing():
    X = make_mixed_frame(90).select("rating", "town")
    y = X["town"].str.slice(5).cast(int).fill_null(0).to_numpy() % 7 * 1.0
    assert_matches(TreeRegressor(missing="blend"), X, y, DEPTHS)


@pytest.mark.parametrize(("estimator", "n_classes"), [(TreeClassifier(), 2), (TreeRegressor(), 0)])
def test_weights_count_in_fits_and_scores(estimator, n_classes):
    weight = np.random.default_rng(0).uniform(0.1, 5, 120)
    assert_matches(estimator, *make_table(n_classes=n_classes), DEPTHS, sample_weight=weight)


def test_zero_weight_rows_have_no_effect():
    (X, y), weight, groups = make_table(), np.arange(120) % 4, np.arange(120) // 5
    kept = weight > 0
    whole = tune(TreeClassifier(), X, y, DEPTHS, groups=groups, sample_weight=weight)
    part = tune(
        TreeClassifier(), X[kept], y[kept], DEPTHS, groups=groups[kept], sample_weight=weight[kept]
    )
    assert whole.table.equals(part.table)
    halves = [(np.arange(60), np.arange(60, 120))], [(np.arange(45), np.arange(45, 90))]
    whole = tune(TreeClassifier(), X, y, DEPTHS, cv=halves[0], sample_weight=weight)
    part = tune(
        TreeClassifier(), X[kept], y[kept], DEPTHS, cv=halves[1], sample_weight=weight[kept]
    )
    assert whole.table.equals(part.table)


def test_score_is_that_of_nested_cross_validation():
    (X, y), cv = make_table(n_classes=0), KFold(5, shuffle=True, random_state=1)
    folds, said = [test for _, test in cv.split(X, y)], np.empty(120)
    for train, test in cv.split(X, y):
        inner = [np.isin(train, fold) for fold in folds if fold[0] not in test]
        inner = [(np.flatnonzero(~held), np.flatnonzero(held)) for held in inner]
        grid, scoring = {"max_depth": [0, 1, 2, 4, None]}, SCORERS["rmse"]
        search = GridSearchCV(TreeRegressor(), grid, scoring=scoring, cv=inner)
        said[test] = search.fit(X[train], y[train]).predict(X[test])
    tuned = tune(TreeRegressor(), X, y, DEPTHS, cv=cv)
    assert tuned.best_score_ == pytest.approx(np.mean((said - y) ** 2) ** 0.5)


def test_nested_score_has_no_selection_bias_on_noise():
    runs = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, y = rng.integers(1, 11, (100, 20)), rng.permutation(100) % 2
        runs.append(tune(TreeClassifier(), X, y, n_splits=5))
    assert np.mean([run.cv_results_["mean_test_score"].max() for run in runs]) > 0.55
    assert np.mean([run.best_score_ for run in runs]) == pytest.approx(0.5, abs=0.02)
    assert sum(run.beats_baseline_ for run in runs) <= 5


def test_interval_covers_the_score_on_new_rows():
    X_new, y_new = make_table(5000, seed=1000)
    runs = [tune(TreeClassifier(), *make_table(150, seed=seed), n_splits=5) for seed in range(40)]
    truths = [np.mean(run.predict(X_new) == y_new) for run in runs]
    covered = [run.interval_[0] < t < run.interval_[1] for run, t in zip(runs, truths, strict=True)]
    assert sum(covered) >= 36
    assert np.mean([run.interval_[1] - run.interval_[0] for run in runs]) < 0.25


@pytest.mark.parametrize(
    "estimator", [TreeClassifier(), ForestClassifier(9), BoostClassifier(n_estimators=9)]
)
def test_constant_model_is_selected_when_splits_overfit(estimator):
    X, y = np.arange(100)[:, None], np.where(np.arange(100) % 5, "usual", "rare")
    tuned = tune(estimator, X, y, {"max_depth": [30]}, metric="log_loss", n_splits=5)
    assert (tuned.best_index_, tuned.model_.depth, tuned.beats_baseline_) == (0, 0, False)
    assert "no split" in repr(tuned)
    assert clone(estimator).set_params(**tuned.best_params_).fit(X, y).model_.depth == 0


@pytest.mark.parametrize(
    "cv",
    [
        KFold(2),
        KFold(5),
        KFold(9),
        LeaveOneOut(),
        ShuffleSplit(7),
        TimeSeriesSplit(4),
        ShuffleSplit(1),
    ],
)
def test_inner_selection_excludes_outer_test_rows(cv):
    data = make_dataset(*make_table(60))
    splits = [Split(*pair) for pair in cv.split(data.X)]
    schedule = schedule_inner_fits(data, splits)
    assert len(schedule.locations) >= min(5, len(splits))
    for split, inner in zip(splits, schedule.locations, strict=False):
        assert inner
        for task, test in inner:
            learned, tested = (
                set(schedule.tasks[task].train),
                set(schedule.tasks[task].test_sets[test]),
            )
            assert learned | tested <= set(split.train)
            assert not learned & tested


def test_ctrl_c_in_an_optimal_tree_ends_the_search(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("askwood.learners.optimal.fit.Solver.solve", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tune(OptimalTreeClassifier(), *make_table())


def test_work_is_shared(monkeypatch):
    calls, fit_tree = [], shared_fits.fit_tree
    monkeypatch.setattr(shared_fits, "fit_tree", lambda *a: calls.append(a) or fit_tree(*a))
    tuned = tune(TreeClassifier(), *make_table(), PRUNINGS)
    assert tuned.n_splits_ == 20
    assert len(calls) == 2 * (20 + 10)  # one tree for each leaf size


@pytest.mark.parametrize("cv", [5, GroupKFold(4)])
def test_groups_prevent_subject_leakage(cv):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 5)
    X, y = rng.normal(size=(60, 4))[person], rng.permutation(60)[person] % 2
    assert tune(TreeClassifier(), X, y, DEPTHS, independent_rows=True).best_score_ > 0.95
    names = pl.Series([f"person {k}" for k in person])
    assert not tune(TreeClassifier(), X, y, DEPTHS, groups=names, cv=cv).beats_baseline_


def test_groups_split_alike_from_any_library():
    rng = np.random.default_rng(0)
    X, y, person = rng.normal(size=(600, 3)), rng.normal(size=600), rng.integers(60, size=600)
    names = [f"person {k}" for k in person]
    forms = (person, names, pl.Series(names), np.array(names))
    scores = {tune(TreeRegressor(), X, y, DEPTHS, groups=each).best_score_ for each in forms}
    assert len(scores) == 1


def test_baseline_is_unbiased_with_imbalanced_folds():
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) // 30
    assert tune(TreeClassifier(), X, y, DEPTHS, cv=KFold(4)).baseline_ == 0.5


@pytest.mark.parametrize("form", [list, pl.Series, lambda days: np.array(days, "M8[D]")])
def test_times_prevent_temporal_leakage(form):
    day = np.random.default_rng(0).permutation(120)
    X, y = day[:, None], day * 1.0
    assert tune(TreeRegressor(), X, y, DEPTHS, metric="mae").best_score_ < 2
    days = form([date(2024, 1, 1) + timedelta(int(k)) for k in day])
    tuned = tune(TreeRegressor(), X, y, DEPTHS, metric="mae", times=days)
    assert tuned.best_score_ == pytest.approx(10.5, abs=0.6)  # each test is the next 20 days


@pytest.mark.parametrize("positive", ["ill", "ILL", "well", None])
def test_positive_class_is_predicted_above_its_threshold(positive):
    X, y = make_table(200)
    y, cv = np.array(["ill", "well"])[y], KFold(3)
    tuned = tune(
        TreeClassifier(), X, y, {"max_depth": [3]}, cv=cv, positive=positive, threshold=0.2
    )
    column = int(positive not in ("ill", "ILL"))

    def score(tree, X, y):
        return np.mean(
            (tree.predict_proba(X)[:, column] > 0.2 + 1e-9) == (y == tree.classes_[column])
        )

    theirs = GridSearchCV(TreeClassifier(), {"max_depth": [0, 3]}, scoring=score, cv=cv).fit(X, y)
    expected = theirs.cv_results_["mean_test_score"]
    assert tuned.cv_results_["mean_test_score"] == pytest.approx(expected)
    assert np.mean(tuned.predict(X) == y) == theirs.score(X, y)


def test_time_budget_drops_splits_and_then_candidates(monkeypatch):
    clock, fit_tree = [0.0], shared_fits.fit_tree

    def one_second(*arguments):
        clock[0] += 1
        check_cancelled()
        return fit_tree(*arguments)

    monkeypatch.setattr(shared_fits, "fit_tree", one_second)
    monkeypatch.setattr(grid_search, "monotonic", lambda: clock[0])
    monkeypatch.setattr("askwood.utils.threads.monotonic", lambda: clock[0])
    grid, (X, y) = {"min_samples_leaf": [1, 2, 3, 4, 5]}, make_table()
    for budget, n_candidates, n_splits in ((110, 6, 11), (12, 4, 1), (1, 2, 1)):
        start = clock[0]
        with pytest.warns(Notice, match=f"{n_candidates} of the 6 candidates, on {n_splits} of"):
            tuned = tune(TreeClassifier(), X, y, grid, time_budget=budget, n_jobs=1)
        assert clock[0] - start <= max(budget, 2)
        fewer = {"min_samples_leaf": range(1, n_candidates)}
        same = tune(TreeClassifier(), X, y, fewer, n_splits=n_splits)
        assert (repr(tuned), tuned.table.rows()) == (repr(same), same.table.rows())


@pytest.mark.parametrize(
    "estimator", [TreeClassifier(class_weight="balanced"), BoostClassifier(n_estimators=5)]
)
def test_result_is_independent_of_threads_and_mapper(estimator):
    def far_away(function, items):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(i))) for i in items]

    X, y = make_table()
    with ThreadPoolExecutor(2) as pool:
        ways = [{"n_jobs": 1}, {"n_jobs": 5}, {"mapper": pool.map}, {"mapper": far_away}]
        runs = [tune(estimator, X, y, DEPTHS, n_splits=6, **way) for way in ways]
    assert len({(run.interval_, run.cv_results_["mean_test_score"].tobytes()) for run in runs}) == 1


@pytest.mark.parametrize(
    "estimator", [TreeClassifier(), ForestRegressor(5), BoostRegressor(), OptimalTreeClassifier()]
)
def test_default_grids_and_result_attributes(estimator, tmp_path):
    X, y = make_table(n_classes=2 if is_classifier(estimator) else 0)
    tuned = pickle.loads(pickle.dumps(tune(estimator, X, y, n_splits=2)))
    first = tuned.table.row(0, named=True)
    assert first["rank"] == 1
    assert first[tuned.metric_] == tuned.cv_results_["mean_test_score"][tuned.best_index_]
    assert not hasattr(estimator, "model_")
    assert askwood.to_text(tuned) == askwood.to_text(tuned.best_estimator_)
    tuned.model_.save(tmp_path / "model.askwood")
    assert askwood.load(tmp_path / "model.askwood").evaluation.score == tuned.best_score_


@pytest.mark.parametrize("estimator", [TreeClassifier(), BoostClassifier(n_estimators=3)])
def test_class_of_one_row_keeps_its_column(estimator):
    X, y = np.arange(7)[:, None], list("aaabbbc")
    tuned = tune(estimator, X, y, {"max_depth": [1, 2]}, cv=3, metric="log_loss")
    assert tuned.predict_proba(X).shape == (7, 3)
    assert np.isfinite(tuned.best_score_)
    assert "too few rows" in repr(tuned)


@pytest.mark.parametrize(
    ("invalid_arguments", "said"),
    [
        ({"estimator": make_pipeline(TreeClassifier())}, "GridSearchCV"),
        ({"estimator": TreeClassifier}, r"TreeClassifier\(\)"),
        ({"grid": {"maxdepth": [1]}}, "Did you mean 'max_depth'"),
        ({"grid": {"max_depth": 3}}, "list of values"),
        ({"grid": {"max_depth": [2, 2.5]}}, "max_depth"),
        ({"grid": {"ccp_alpha": [0, -1]}}, "ccp_alpha"),
        ({"grid": {"missing": ["drop"]}}, "missing"),
        ({"cv": 1}, "cv"),
        ({"cv": None}, "cv"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "other rows"),
        ({"cv": [([0, 1, 2], [500])]}, "positions"),
        ({"n_splits": 0}, "n_splits"),
        ({"metric": "rmse"}, "no metric"),
        ({"metric": "auc", "sample_weight": 2.0}, "sample_weight"),
        ({"groups": "person"}, "each of the 120 rows"),
        ({"groups": [1] * 120}, "too few groups"),
        ({"groups": [1, None] * 60}, "blank in 60 rows"),
        ({"times": ["May", "June"] * 60}, "dates or numbers"),
        ({"grid": {"threshold": [0.2]}}, "`threshold` cannot be in the grid"),
        ({"positive": "ill"}, "no class 'ill'"),
        ({"threshold": 1}, "threshold"),
        ({"threshold": 0.3, "y": np.arange(120) % 3}, "two classes"),
        ({"time_budget": 0}, "time_budget"),
    ],
)
def test_invalid_input_is_named(invalid_arguments, said):
    X, y = make_table()
    with pytest.raises(AskwoodError, match=said):
        tune(**{"estimator": TreeClassifier(), "X": X, "y": y, "grid": DEPTHS} | invalid_arguments)


def test_parallel_folds_do_not_share_an_estimator(monkeypatch):
    fit_model = BoostRegressor._fit_model
    fitted_estimators = []

    def record_estimator(estimator, data):
        fitted_estimators.append(estimator)
        return fit_model(estimator, data)

    monkeypatch.setattr(BoostRegressor, "_fit_model", record_estimator)
    grid = {"n_estimators": [9], "early_stopping": [True]}
    tune(BoostRegressor(max_depth=1), *make_table(n_classes=0), grid, cv=KFold(3))
    assert len(set(map(id, fitted_estimators))) == len(fitted_estimators) >= 3
