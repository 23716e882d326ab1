"""A published model withholds the combinations and extremes of derived features too."""

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.derived import add_derived_features, make_cross
from askwood.data.schema import DerivedFeature, Operation
from askwood.data.splitting import Splitter
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.model.file import dump_model_bytes, load_model_bytes
from askwood.model_selection.publication import FoldModel, publish_model
from askwood.visualization.quiz.page import build_quiz_data

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

SECRET = ("North", "Royal")  # both levels are common, but only subject 0 has them together


def make_subjects():
    """Return a table in which subject 0 has eight rows, an extreme ratio and the `SECRET`."""
    rng = np.random.default_rng(0)
    pairs = [(r, p) for r in ("North", "South") for p in ("Basic", "Pro", "Royal")]
    pairs.remove(SECRET)
    regions, plans = zip(*[SECRET] * 8, *rng.choice(pairs, 392).tolist(), strict=True)
    frame = pl.DataFrame(
        {
            "region": regions,
            "plan": plans,
            "income": np.append(np.full(8, 99.0), rng.uniform(20, 100, 392)),
            "size": np.append(np.full(8, 1.0), rng.uniform(1, 5, 392)),
        }
    )
    effect = (pl.col("region") == "North") ^ (pl.col("plan") == "Pro")
    y = frame.select(effect + pl.col("income") / pl.col("size") / 30).to_series().to_numpy()
    y = y + rng.normal(0, 0.3, 400)
    data = make_dataset(frame, y)
    features = [
        make_cross(data, ["region", "plan"]),
        DerivedFeature(Operation.RATIO, ("income", "size")),
    ]
    return frame, data, add_derived_features(data, features), np.append([0] * 8, range(1, 393))


@pytest.mark.parametrize("method", ["original", "distilled"])
def test_one_subjects_combination_and_ratio_are_withheld(method):
    frame, plain, data, groups = make_subjects()

    def fit_model(rows):
        if method == "distilled":
            return fit_tree(rows, TreeParams())
        params = BoostingParams(
            n_estimators=10, max_depth=2, learning_rate=0.2, early_stopping=False
        )
        return fit_booster(rows, params).model

    model = fit_model(data)
    splits = Splitter(groups).split(data, 3)
    folds = [FoldModel(*split, fit_model(data.take(split.train))) for split in splits]
    assert SECRET in model.schema.derived[0].combinations
    publication = publish_model(model, plain, folds=folds, groups=groups)
    assert publication.method == method
    published = load_model_bytes(dump_model_bytes(publication.model), "the published model")
    cross, ratio = published.schema.derived
    assert len(cross.combinations) == 5
    assert SECRET not in cross.combinations
    bound = np.sort(data.X[8:, -1])[-4]
    assert ratio.high == bound >= published.trees.threshold[published.trees.feature == 5].max()
    predictions = published.predict(frame[8:])
    np.testing.assert_allclose(predictions, publication.draft.predict(frame[8:]))
    assert np.corrcoef(predictions, data.y[8:])[0, 1] > 0.8


@pytest.mark.parametrize("rare_answers", [False, True])
def test_an_exact_quiz_lists_a_rare_combination_only_on_request(rare_answers):
    data = make_subjects()[1].take(np.arange(6, 400))
    data = add_derived_features(data, [make_cross(data, ["region", "plan"], min_rows=1)])
    quiz = build_quiz_data(fit_tree(data, TreeParams(max_depth=3)), None, rare_answers)
    [cross] = quiz["model"]["plain"]["derived"]
    secret_key = 2  # the first region and the third plan
    assert sorted(dict(cross["lookup"]).values()) == list(range(5 + rare_answers))
    assert (secret_key in dict(cross["lookup"])) == rare_answers


def test_to_quiz_computes_derived_features_from_the_table():
    frame, _, data, _ = make_subjects()
    page = askwood.to_quiz(fit_tree(data, TreeParams(max_depth=4)), data=(frame, data.y))
    assert '"divide"' in page


def test_learn_reads_a_weekly_pattern_from_a_file(tmp_path):
    days = np.datetime64("2023-01-01") + np.random.default_rng(0).permutation(140)
    frame = pl.DataFrame({"day": days})
    frame.with_columns(busy=pl.col("day").dt.weekday() == 6).write_csv(tmp_path / "days.csv")
    result = askwood.learn(tmp_path / "days.csv", "busy", model="tree")
    assert ("day is on a Saturday",) in [rule.conditions for rule in askwood.rules(result.model)]
    assert result.quiz_model.predict({"day": ["2031-03-01", "2031-03-02"]}).tolist() == [
        "true",
        "false",
    ]
