"""`learn`, `inspect` and `predict` on a table with free text."""

import polars as pl
import pytest
from texts import make_survey

import askwood
from askwood.io.inspection import inspect_table
from askwood.io.read import load_table
from askwood.workflows.predict import predict_table
from askwood.workflows.validation import TARGET_COPY_REASON, plan_validation

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

SURVEY = make_survey(200)


def make_plan(frame):
    table = load_table(frame, target="left").include_text_columns()
    return plan_validation(table, table.to_dataset())


def test_learn_uses_words_and_publishes_a_model_without_them(tmp_path):
    result = askwood.learn(SURVEY, "left", model="boost", trees=20)
    assert "refund" in result.model.schema.columns[1].levels
    assert result.quiz_model.used_columns <= {0, 2}
    assert not result.quiz_model.schema.has_words
    assert 0.5 < result.quiz_model.evaluation.score < result.model.evaluation.score
    assert "refund" not in askwood.to_quiz(result).lower()
    SURVEY.write_csv(tmp_path / "rows.csv")
    predictions = predict_table(result.model, tmp_path / "rows.csv")["probability_yes"]
    assert predictions.to_list() == result.model.predict_proba(SURVEY)[:, 1].tolist()
    with pytest.raises(askwood.AskwoodError, match="needs the column 'comment'"):
        result.model.predict(SURVEY.drop("comment"))
    assert len(result.quiz_model.predict(SURVEY.drop("comment"))) == len(SURVEY)


def test_a_table_of_only_text_gives_a_quiz_that_asks_nothing():
    result = askwood.learn(SURVEY["comment", "left"], "left", model="boost", trees=10)
    assert result.model.used_columns == {0}
    assert not result.quiz_model.used_columns


def test_inspect_counts_the_words():
    table = load_table(SURVEY, target="left").include_text_columns()
    column = inspect_table(table)["columns"][1]
    assert (column["kind"], column["used"], column["word_count"]) == ("text", True, 18)


@pytest.mark.parametrize(
    "comment",
    [pl.when(left="yes").then("comment"), pl.format("{} left: {}", "comment", "left")],
)
def test_text_that_copies_the_target_is_left_out(comment):
    frame = SURVEY.drop_nulls().with_columns(comment.alias("comment"))
    assert make_plan(frame).table.excluded_columns == {"comment": TARGET_COPY_REASON}


def test_rows_with_one_long_text_are_validated_together():
    frame = SURVEY.drop_nulls().select(pl.concat_str(["comment"] * 4), "left")
    plan = make_plan(pl.concat([frame, frame]))
    assert (plan.groups[: len(frame)] == plan.groups[len(frame) :]).all()
