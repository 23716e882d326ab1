import numpy as np
import polars as pl
import pytest
from learned import LEARNERS, get_fitted_model, make_awkward_table

from askwood import AskwoodError, TreeClassifier, TreeRegressor, rules


def test_conditions_on_one_column_merge():
    ages = np.arange(20, 60)
    fitted = TreeClassifier().fit(
        pl.DataFrame({"age": ages}), np.where((ages >= 30) & (ages <= 45), "in", "out")
    )
    assert list(map(str, rules(fitted))) == [
        "If age is 29 or less: out (100%) [25.0% of rows]",
        "If age is 30 to 45: in (100%) [40.0% of rows]",
        "If age is 46 or more: out (100%) [35.0% of rows]",
    ]


def test_missing_value_split_and_single_leaf():
    frame = pl.DataFrame({"x": [1, 2, None, None]})
    actual = rules(TreeClassifier().fit(frame, [0, 0, 1, 1]))
    assert [(r.conditions, r.prediction) for r in actual] == [
        (("x is blank",), 1),
        (("x is not blank",), 0),
    ]
    assert (
        str(*rules(TreeClassifier().fit(frame, [*"aaaa"]))) == "Always: a (100%) [100.0% of rows]"
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_row_has_a_rule_in_every_tree(learner):
    model, frame = get_fitted_model(learner), make_awkward_table()[0][:40]
    actual, leaves = {(rule.tree, rule.leaf): rule for rule in rules(model)}, model.apply(frame)
    scores = np.tile(model.base, (len(frame), 1))
    for (row, tree), leaf in np.ndenumerate(leaves):
        value = actual[tree, leaf].value
        scores[row, model.trees.output[tree] :][: len(value)] += value
    assert np.array_equal(scores, model.compute_raw_scores(model.encode(frame)))
    assert sum(rule.share for rule in actual.values()) == pytest.approx(model.trees.n_trees)
    if model.trees.n_trees == 1:
        assert [actual[0, leaf].prediction for leaf in leaves[:, 0]] == model.predict(
            frame
        ).tolist()


def test_a_boosters_rules_give_their_score_contribution():
    first = rules(get_fitted_model("booster of three classes"), tree=1)[0]
    assert first.prediction is None
    assert first.outcome.startswith(f"{first.value[0]:+.4g} for ")
    with pytest.raises(AskwoodError, match="no tree 99"):
        rules(get_fitted_model("booster"), tree=99)


def test_conditions_with_commas_are_separated_by_semicolons():
    frame = pl.DataFrame({"a": [1, 1, None, None, 5, 5], "b": [0, 1] * 3})
    first = rules(TreeRegressor().fit(frame, [0, 1, 0, 1, 9, 9]))[0]
    assert str(first).startswith("If a is 3 or less, or blank; and b is 0: 0 ")
