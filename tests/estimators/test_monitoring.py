"""A booster's `scoring`, `validation_sets` and `callbacks`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import askwood
from askwood.learners.boosting.binary_metrics import BinaryMetric

CLASSIFIERS = [askwood.BoostClassifier, askwood.ObliviousBoostClassifier]


def make_rows(row_count, seed, class_count=2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    X["city"] = rng.choice([f"city {index}" for index in range(20)], row_count)
    signal = (X["a"] + X["b"] ** 2 + rng.normal(size=row_count)).to_numpy()
    if class_count == 0:
        return X, 1000 * signal
    return X, np.array(["low", "mid", "top"])[np.digitize(signal, [1.5, 2.5][: class_count - 1])]


@pytest.mark.parametrize("seed", range(8))
def test_binary_metrics_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(50) < rng.integers(1, 50)
    scores = rng.normal(size=50).round(seed % 3)
    weight = rng.exponential(size=50) if seed % 2 else None
    for name in ("roc_auc", "average_precision"):
        expected = getattr(metrics, f"{name}_score")(y, scores, sample_weight=weight)
        assert BinaryMetric(name, y, weight)(scores[:, None]) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
@pytest.mark.parametrize(
    ("scoring", "class_count"),
    [
        ("roc_auc", 2),
        ("balanced_accuracy", 2),
        ("roc_auc_ovr", 3),
        (metrics.make_scorer(metrics.f1_score, pos_label="mid"), 2),
        (lambda estimator, X, y, sample_weight: -np.average(
            X["c"].abs() * (estimator.predict(X.copy()) != y), weights=sample_weight), 3),
        (None, 3),
    ],
)  # fmt: skip
def test_kept_round_has_the_best_score(estimator_class, scoring, class_count):
    X_val, y_val = make_rows(200, 1, class_count)
    weight = np.arange(200) % 3
    booster = estimator_class(
        scoring=scoring, learning_rate=0.4, n_iter_no_change=3, class_weight="balanced"
    )
    if class_count == 2:
        booster.set_params(threshold=0.4)
    booster.fit(*make_rows(300, 0, class_count), X_val=X_val, y_val=y_val, sample_weight_val=weight)
    expected = metrics.check_scoring(booster, scoring)(booster, X_val, y_val, sample_weight=weight)
    assert booster.validation_score_[booster.n_estimators_] == pytest.approx(expected)
    assert booster.validation_score_[1:].max() == pytest.approx(expected)
    assert len(booster.validation_score_) == booster.n_estimators_ + 1 + 3


def test_scoring_function_gets_the_held_out_input_rows():
    X, y = make_rows(300, 0, 3)
    weight = np.arange(300) % 4
    held_out = {}

    def score_rows(estimator, X_fold, y_fold, sample_weight):
        held_out[tuple(X_fold.index)] = (y_fold, sample_weight)
        return estimator.score(X_fold, y_fold)

    booster = askwood.BoostClassifier(
        scoring=score_rows, n_iter_no_change=2, cv=3, class_weight={"mid": 0}
    )
    booster.fit(X, y, weight)
    assert sorted(sum(held_out, ())) == np.flatnonzero((weight > 0) & (y != "mid")).tolist()
    for index, (y_fold, fold_weight) in held_out.items():
        assert (y_fold == y[list(index)]).all()
        assert (fold_weight == weight[list(index)]).all()


def test_fold_scores_equal_those_of_separate_fits():
    X, y = make_rows(300, 0)
    X = X[["a", "b"]].round()  # every fold then has the same bins
    train, test = np.arange(200), np.arange(200, 300)
    params = {"scoring": "average_precision", "learning_rate": 0.3, "split_noise": 0}
    booster = askwood.BoostClassifier(cv=[(train, test)], **params).fit(X, y)
    separate = askwood.BoostClassifier(n_estimators=booster.n_estimators_, **params)
    separate.set_params(scoring="loss").fit(X[:200], y[:200])
    expected = metrics.average_precision_score(
        y[200:] == "mid", separate.decision_function(X[200:])
    )
    assert booster.validation_score_[booster.n_estimators_] == pytest.approx(expected)


def test_constant_score_does_not_stop_while_the_loss_decreases():
    X, y = make_rows(300, 0)
    booster = askwood.BoostClassifier(scoring=lambda *_: 0.0, n_iter_no_change=3)
    assert booster.fit(X, y).n_estimators_ > 10


@pytest.mark.parametrize("class_count", [0, 3])
def test_every_validation_set_is_recorded(class_count):
    sets = {"train": make_rows(300, 0, class_count), "holdout": make_rows(100, 1, class_count)}
    estimator_class = askwood.BoostClassifier if class_count else askwood.ObliviousBoostRegressor
    booster = estimator_class(learning_rate=0.5, n_iter_no_change=3, scoring=None)
    booster.fit(*sets["train"], validation_sets=sets)
    count = booster.n_estimators_
    for name, rows in sets.items():
        losses = booster.history_[f"{name}_loss"][: count + 1]
        assert losses == pytest.approx(booster.loss_curve(*rows))
        assert booster.history_[f"{name}_score"][count] == pytest.approx(booster.score(*rows))
    assert booster.history_["holdout_score"][1:].max() == booster.validation_score_[count]


@pytest.mark.parametrize("params", [{}, {"n_estimators": 7}, {"ordered": True, "cv": 2}])
def test_logging_does_not_change_the_model(params):
    X, y = make_rows(200, 0)
    logged = []
    expected = askwood.ObliviousBoostClassifier(**params).fit(X, y)
    booster = askwood.ObliviousBoostClassifier(callbacks=[logged.append], **params).fit(X, y)
    assert (booster.decision_function(X) == expected.decision_function(X)).all()
    assert [state.round_count for state in logged] == list(range(1, len(logged) + 1))
    losses = [state.loss for state in logged if state.metrics]
    assert losses == pytest.approx(expected.validation_loss_[1:].tolist())


def test_callback_checkpoints_and_stops(tmp_path):
    X, y = make_rows(200, 0, 3)

    def save_and_stop(state):
        state.model.save(tmp_path / f"{state.round_count}.askwood")
        return state.round_count == 4

    booster = askwood.BoostClassifier(n_estimators=50, callbacks=[save_and_stop]).fit(X, y)
    assert booster.n_estimators_ == 4
    for count, expected in enumerate(booster.staged_predict_proba(X), 1):
        assert askwood.load(tmp_path / f"{count}.askwood").predict_proba(X) == pytest.approx(
            expected
        )


@pytest.mark.parametrize("n_estimators", [None, 10])
def test_failing_callback_keeps_the_finished_rounds(n_estimators):
    X, y = make_rows(200, 0)

    def fail_after_five(state):
        return 1 / (5 - state.round_count)

    booster = askwood.BoostClassifier(n_estimators=n_estimators, callbacks=[fail_after_five])
    with pytest.raises(ZeroDivisionError, match=r"(?s)fail_after_five.* round 5.*keeps the 5 "):
        booster.fit(X, y)
    assert booster.model_.trees.n_trees == 5
    if n_estimators:
        booster.set_params(callbacks=None, warm_start=True).fit(X, y)
        expected = askwood.BoostClassifier(n_estimators=10).fit(X, y)
        assert (booster.predict_proba(X) == expected.predict_proba(X)).all()


def test_optuna_prunes_a_poor_trial():
    optuna = pytest.importorskip("optuna")
    X, y = make_rows(300, 0)

    def run_trial(trial):
        def report_score(state):
            trial.report(state.score, state.round_count)
            if trial.should_prune():
                raise optuna.TrialPruned

        booster = askwood.BoostClassifier(
            min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 300),
            scoring="roc_auc",
            n_iter_no_change=5,
            callbacks=[report_score],
        )
        return booster.fit(X, y).validation_score_[booster.n_estimators_]

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for size in (5, 300):
        study.enqueue_trial({"min_samples_leaf": size})
    study.optimize(run_trial, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert study.trials[1].last_step == 3


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"scoring": "auc"}, {}, "Did you mean 'roc_auc'"),
        ({"scoring": metrics.roc_auc_score}, {}, "make_scorer"),
        ({"scoring": lambda *_: [1, 2]}, {}, "must return one number"),
        ({"scoring": lambda *_: np.nan}, {}, "is NaN"),
        ({"scoring": lambda *_: 1}, {"sample_weight": 2}, "must take `sample_weight`"),
        ({"callbacks": [print, 3]}, {}, r"`callbacks`\[1\]"),
        ({}, {"validation_sets": [([[1]], [1])]}, "must be a dict"),
        ({}, {"validation_sets": {}, "X_val": [[1]], "y_val": [1]}, "not both"),
    ],
)
def test_invalid_values_are_rejected(params, options, message):
    with pytest.raises(askwood.AskwoodError, match=message):
        askwood.BoostClassifier(**params).fit(*make_rows(60, 0), **options)


def test_multiclass_auc_names_its_scorers():
    with pytest.raises(askwood.AskwoodError, match="'roc_auc_ovr'"):
        askwood.BoostClassifier(scoring="roc_auc").fit(*make_rows(60, 0, 3))


def test_unused_scoring_warns():
    with pytest.warns(askwood.Notice, match="`scoring` has no effect"):
        askwood.BoostClassifier(scoring="roc_auc", n_estimators=2).fit(*make_rows(60, 0))


def test_dask_and_tune_refuse_monitoring():
    dask_array = pytest.importorskip("dask.array")
    X, y = np.arange(60.0)[:, None], np.arange(60) % 2
    with pytest.raises(askwood.AskwoodError, match="`callbacks` is not supported for a Dask"):
        askwood.BoostClassifier(callbacks=[print]).fit(*map(dask_array.from_array, (X, y)))
    with pytest.raises(askwood.AskwoodError, match="`scoring` is not supported in `tune`"):
        askwood.tune(askwood.BoostClassifier(scoring="roc_auc"), X, y)
