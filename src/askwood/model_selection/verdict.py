"""The sentences that explain an evaluation to a lay reader."""

from collections.abc import Sequence

from askwood.data.splitting import Split, Splitter
from askwood.model.metrics import METRICS, format_score
from askwood.model.model import Model
from askwood.model_selection.evaluation import BaselineComparison
from askwood.model_selection.results import MIN_VERDICT_ROWS, CandidateScore

DEFAULT_POPULATION = "new rows"


def format_too_few_rows(row_count: int) -> str:
    return (
        f"{row_count} rows are too few to test a model on. Take this one as a description of your "
        f"rows, until there are at least {MIN_VERDICT_ROWS} to test it on."
    )


def format_verdict(
    model: Model, selected: CandidateScore, comparison: BaselineComparison, population: str
) -> str:
    """`population` names what the score applies to, such as "new patients" or "later dates"."""
    result = comparison.evaluation
    score, low, high, baseline = (
        format_score(result.metric, value)
        for value in (result.score, *result.interval, result.baseline)
    )
    metric = METRICS[result.metric]
    constant = "the most common answer" if model.target.classes else "the average"
    if result.metric == "accuracy":
        figures = f"is right {score} of the time (likely {low} to {high})"
    elif result.metric in ("rmse", "mae"):
        figures = f"is typically off by {score} ({result.metric.upper()}; likely {low} to {high})"
    else:
        figures = f"scores {score} on {metric.title} (likely {low} to {high})"
    scores = f"On {population} it {figures}, against {baseline} for always guessing {constant}."
    title = selected.title[0].lower() + selected.title[1:]
    if not model.used_columns:
        scope = "" if population == DEFAULT_POPULATION else f" on {population}"
        summary = f"The model ({title}) found no question worth asking{scope}."
        if selected.name == "guess":
            summary = f"Nothing beats guessing{scope}: no model was reliably better."
        if score != baseline:
            return f"{summary} The threshold makes the saved one give the rarer answer. {scores}"
        return (
            f"{summary} The saved model always gives {constant}. Its {metric.title} is {baseline}."
        )
    if comparison.has_better_score:
        return f"The model ({title}) beats guessing. {scores}"
    if comparison.has_lower_loss:
        subject = "Its probabilities" if model.target.classes else "By RMSE, its predictions"
        return (
            f"The model ({title}) does not clearly beat guessing on this score. {scores} "
            f"{subject} do carry real information."
        )
    is_ahead = score != baseline and (result.score > result.baseline) == metric.higher_is_better
    caveat = " That could be luck." if is_ahead else ""
    return f"Nothing clearly beats guessing. The best try ({title}) is saved. {scores}{caveat}"


def describe_test_rows(splitter: Splitter) -> str:
    if splitter.times is not None:
        other_groups = "" if splitter.groups is None else ", and from other groups"
        return f"later than all those learned from{other_groups}"
    return "picked at random" if splitter.groups is None else "in whole groups picked at random"


def format_method(
    splits: Sequence[Split], row_count: int, splitter: Splitter, has_test_set: bool, criterion: str
) -> str:
    """`criterion` is the title of the selection score, or empty if there was one candidate."""
    subject = f"Each of {len(splits)} rounds" if len(splits) > 1 else "One round"
    sentences = [
        f"{subject} tested about {len(splits[0].test):,} of the {row_count:,} rows, "
        f"{describe_test_rows(splitter)}. They played no part in fitting or tuning."
    ]
    if criterion:
        sentences.append(
            f"The chosen model is the smallest whose {criterion} is within 1% of the best, "
            "where one that can be read counts as smaller than one that cannot."
        )
    if has_test_set:
        sentences.append("The verdict's score is from the separate test file.")
    elif criterion:
        sentences.append(
            "A winner is partly lucky, so the verdict's score repeats that choice inside each "
            "round, and can differ from the chosen model's line."
        )
    return " ".join(sentences)
