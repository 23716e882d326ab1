"""The scores and verdict of `learn` hold for the saved model, under every option."""

import numpy as np
import polars as pl
import pytest

import askwood

pytestmark = pytest.mark.filterwarnings("ignore:.*can hardly be learned")

SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def make_shoppers(n, seed=0, noise=8.0, age=50):
    """Synthetic: older people buy."""
    rng = np.random.default_rng(seed)
    ages = rng.uniform(18, 70, n)
    buy = np.where(ages + rng.normal(0, noise, n) > age, "yes", "no")
    return pl.DataFrame({"age": ages, "spend": rng.normal(50, 20, n), "buy": buy})


def learn_tree(table, **options):
    return askwood.learn(table, "buy", model="tree", **options)


def make_rare_class(positive_count, seed=0):
    return make_shoppers(100, seed).with_columns(
        buy=pl.Series(["yes"] * positive_count + ["no"] * (100 - positive_count))
    )


def test_baseline_is_the_majority_class_at_any_threshold():
    table = make_shoppers(100)
    summary = learn_tree(table, threshold=0.1).summary()
    assert summary["baseline"] == summary["scores"][0]["score"] == (table["buy"] == "no").mean()


def test_baseline_has_an_auc_of_a_half_however_rare_the_class():
    summary = learn_tree(make_rare_class(3), metric="auc", max_depth=0).summary()
    assert (summary["score"], summary["baseline"]) == (0.5, 0.5)
    assert summary["interval"][0] < 0.3 < 0.7 < summary["interval"][1]


@pytest.mark.parametrize("metric", ["auc", "balanced_accuracy"])
def test_false_positive_rate_is_low_with_a_rare_class(metric):
    options = {"metric": metric, "threshold": 0.03, "max_depth": 1, "exact_quiz": True}
    claims = [
        learn_tree(make_rare_class(3, seed), **options).summary()["beats_baseline"]
        for seed in range(30)
    ]
    assert sum(claims) <= 2


def test_auc_retains_splits_that_only_change_probabilities():
    table, new = make_shoppers(400, noise=25, age=85), make_shoppers(4000, 1, noise=25, age=85)
    learned = learn_tree(table, metric="AUC", max_depth=1, min_leaf=100)
    assert set(learned.model.predict(new)) == {"no"}
    assert learned.model.n_leaves == 2
    assert learned.summary()["beats_baseline"]


def test_constant_model_has_no_importances():
    oldest = pl.col("age").rank(descending=True) <= 3
    table = make_shoppers(100).with_columns(buy=pl.when(oldest).then(pl.lit(1)).otherwise(0))
    learned = learn_tree(table, metric="balanced_accuracy", min_leaf=7)
    assert learned.model.n_leaves == 1
    assert "no question worth asking" in learned.verdict
    assert not any(learned.summary()["importances"].values())


@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_stump_is_selected_under_a_time_budget_despite_a_confident_error():
    for seed in range(8):
        summary = askwood.learn(make_shoppers(150, seed, 5), "buy", time_budget=1e-9).summary()
        assert summary["chosen"] == "question"
        assert summary["score"] == summary["scores"][1]["score"]
        assert summary["beats_baseline"]


@pytest.mark.parametrize("model", ["auto", "tree", "optimal", "forest"])
def test_pure_leaf_probabilities_are_smoothed(model):
    table = pl.DataFrame({"age": [20, 60, 60] * 12, "buy": ["no", "yes", "yes"] * 12})
    learned = askwood.learn(table, "buy", model=model, use=["age"], min_leaf=1)
    assert learned.model.predict(table).tolist() == table["buy"].to_list()
    probabilities = learned.model.predict_proba(table[:2])[:, 1]
    if model == "forest":
        assert 0.01 < probabilities[0] < probabilities[1] < 0.995
    else:  # one more row in each leaf, two thirds of which is a yes
        assert probabilities == pytest.approx([(0 + 2 / 3) / 13, (24 + 2 / 3) / 25])


def test_duplicate_rows_do_not_leak():
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.integers(1, 6, (80, 20))).with_columns(buy=rng.permutation(80) % 2)
    with pytest.warns(askwood.Notice, match="160 rows are exact or near copies"):
        summary = askwood.learn(pl.concat([noise] * 3), "buy", model="forest").summary()
    assert not summary["beats_baseline"]
    coarse = make_shoppers(300).select((pl.col("age") // 2).cast(int), "buy")
    assert learn_tree(coarse, use=["age"]).summary()["warnings"] == []


def test_rare_classes_are_reported_and_do_not_dominate_the_loss():
    table = make_shoppers(100, noise=20)
    typos = ["ye", "yess", "noo", "n0", "yes!", "nah"]
    table = table.with_columns(buy=pl.Series(typos + table["buy"].to_list()[6:]))
    with pytest.warns(askwood.Notice, match="'n0', 'nah', 'noo' and 3 more"):
        summary = askwood.learn(
            table, "buy", metric="log_loss", trees=50, exact_quiz=True
        ).summary()
    assert summary["chosen"] != "guess"
    assert summary["score"] < summary["baseline"]


def test_constant_model_is_scored_at_its_threshold():
    table = make_rare_class(30).with_columns(pl.col("buy").shuffle(0))
    learned = learn_tree(table, threshold=0.2, max_depth=0)
    assert (learned.summary()["score"], learned.summary()["baseline"]) == (0.3, 0.7)
    assert "give the rarer answer" in learned.verdict


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("option", ["time", "group"])
@pytest.mark.parametrize("year_count", [2, 5])
def test_few_years_are_enough_to_split_by(option, year_count):
    table = make_shoppers(200).with_columns(year=2020 + pl.int_range(200) % year_count)
    assert learn_tree(table, **{option: "year"}).summary()["score"] > 0.75
    keys = {f"{option}s": table["year"]}
    assert (
        askwood.tune(askwood.TreeClassifier(), table[:, :2], table["buy"], **keys).best_score_ > 0.7
    )


def test_target_outlier_is_reported():
    table = make_shoppers(60).with_columns(buy=pl.col("age") + pl.col("spend"))
    table[7, "buy"] = 99_999.0
    with pytest.warns(askwood.Notice, match="99,999"):
        learn_tree(table)


def test_small_test_table_gets_its_score_and_no_claim():
    learned = learn_tree(make_shoppers(100), test=make_shoppers(20, seed=1))
    assert "On new rows it is right" in learned.verdict
    assert not learned.summary()["beats_baseline"]
    with pytest.raises(askwood.AskwoodError, match="test table: There is no column 'buy'"):
        learn_tree(make_shoppers(100), test=make_shoppers(20, seed=1).drop("buy"))


def test_ten_rows_get_the_tree_that_describes_them():
    table = pl.DataFrame({"age": [20, 60] * 5, "buy": ["no", "yes"] * 5})
    assert askwood.learn(table, "buy").model.predict(table).tolist() == table["buy"].to_list()


def test_tree_of_a_given_size_is_not_called_tuned():
    assert "(single tree)" in learn_tree(make_shoppers(100), max_depth=1).verdict


def test_train_test_overlap_is_rejected_unless_due_to_chance():
    table = make_shoppers(100)
    with pytest.raises(askwood.AskwoodError, match="40 of the 40 test rows"):
        learn_tree(table, test=table[:40])
    coarse = table.select((pl.col("age") // 20).cast(int), "buy")
    assert learn_tree(coarse[:60], test=coarse[60:]).summary()["beats_baseline"]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        (SCALE, pl.String),
        ([*SCALE, "Don't know"], pl.String),
        (["no", "Yes"], pl.String),
        (["Nein", "Ja"], pl.String),
        (["tin", "silver", "gold"], pl.Enum(["tin", "silver", "gold"])),
    ],
)
def test_classes_keep_their_natural_order(labels, dtype):
    steps = np.arange(len(labels)).repeat(7)
    table = pl.DataFrame({"x": steps, "buy": pl.Series(np.array(labels)[steps], dtype=dtype)})
    model = learn_tree(table, use=["x"], max_depth=9).model
    assert model.classes.tolist() == labels
    assert model.predict(table).tolist() == table["buy"].to_list()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.zeros(40)}, "`target` is the name of a column"),
        ({"group": [1, 2] * 20}, "`group` is the name of a column"),
        ({"target": None}, "`target` is the name of a column"),
        ({"max_dept": 2}, "Did you mean 'max_depth'"),
        ({"model": "optimal", "max_depth": 11}, "`max_depth` must be an integer, from 1 to 10"),
        ({"model": "boost", "max_depth": 65}, "`max_depth` must be an integer, from 1 to 64"),
        ({"threshold": "0.2"}, "must be a number"),
        ({"random_state": None}, "must be an integer"),
    ],
)
def test_invalid_parameters_are_named(options, message):
    with pytest.raises(askwood.AskwoodError, match=message):
        askwood.learn(make_shoppers(40), **{"target": "buy", **options})


def test_pandas_row_is_predicted_as_in_its_frame():
    frame = make_shoppers(60).to_pandas()
    model = learn_tree(frame).model
    rows = [model.predict_proba(frame.iloc[index])[0] for index in range(10)]
    assert np.array_equal(rows, model.predict_proba(frame[:10]))


def test_wide_table_gets_fewer_rounds_and_skips_the_slowest_model():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.integers(0, 2, (30, 501))).with_columns(buy=pl.int_range(30) % 2)
    learned = askwood.learn(table, "buy", trees=2, exact_quiz=True)
    assert "Each of 5 rounds" in learned.findings.method
    assert {"boost", "oblivious", "blend"} - set(learned.scores["model"]) == {"oblivious"}


def test_report_on_too_few_rows_draws_the_tree_and_scores_nothing(tmp_path):
    askwood.learn(make_shoppers(20), "buy").save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "Too few rows to judge" in page
    assert 'id="tree"' in page
    assert "new rows" not in page


def test_tuned_auc_interval_is_wide_with_a_rare_class():
    table = make_rare_class(3)
    tuned = askwood.tune(
        askwood.TreeClassifier(), table.drop("buy"), table["buy"], {"max_depth": [1]}, metric="auc"
    )
    assert np.ptp(tuned.interval_) > 0.5
