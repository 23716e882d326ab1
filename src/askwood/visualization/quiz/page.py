"""`to_quiz`, which renders a model as an interactive page."""

import math
from typing import Any

import numpy as np

from askwood.data.schema import Kind
from askwood.data.target import check_observable_target
from askwood.interop.flat import flatten_model
from askwood.model.metrics import METRICS
from askwood.model.model import Model, as_model
from askwood.model.wording import is_question
from askwood.model_selection.publication import get_beats_baseline
from askwood.model_selection.published_interval import describe_published_interval
from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike, write_text
from askwood.visualization.pages import render_page
from askwood.visualization.quiz.author import (
    apply_wordings_file,
    format_display_name,
    get_interface_words,
    get_outcome_texts,
)
from askwood.visualization.quiz.packing import pack_entries
from askwood.visualization.quiz.privacy import (
    find_visible_combinations,
    find_visible_levels,
    notify_rare_answers,
    select_quiz_model,
)
from askwood.visualization.quiz.questions import describe_columns

RIGHT_TO_LEFT_LANGUAGES = ("ar", "ckb", "dv", "fa", "he", "ps", "sd", "ug", "ur", "yi")


def to_quiz(
    model: Any,
    path: PathLike | None = None,
    *,
    data: Any = None,
    exact: bool = False,
    wordings: PathLike | None = None,
    tolerance: float | None = None,
    rare_answers: bool = False,
) -> str:
    """Return a self-contained web page that asks the model's questions.

    The page is made safe to publish. A model from `learn` carries its published form. Any other
    needs `data`, except for a single tree, whose small leaves are merged.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        The model to publish.
    path : str or path-like, optional
        A file to write the page to.
    data : path, data frame or tuple of (X, y), optional
        The training table with its target column. A model that memorizes these rows is replaced
        by a distilled copy.
    exact : bool, default=False
        Put the model in the page unchanged. Use this only if the rows are not about people.
    wordings : str or path-like, optional
        A TOML file of titles, questions and interface texts.
    tolerance : float, optional
        A regression quiz stops once no answer can move the prediction by more than this. The
        default is 0 for a single tree, and otherwise about a tenth of the predictions' range.
    rare_answers : bool, default=False
        Also list the categories that fewer than five people gave, which can identify someone.

    Returns
    -------
    str
        The HTML page.

    Examples
    --------
    >>> import askwood
    >>> table = askwood.read_table("examples/signups.csv")
    >>> tree = askwood.TreeClassifier().fit(table.drop("plan"), table["plan"])
    >>> askwood.to_quiz(tree, "quiz.html", exact=True, rare_answers=True)[:15]
    '<!doctype html>'
    """
    page = render_quiz(
        model,
        data=data,
        exact=exact,
        wordings=wordings,
        tolerance=tolerance,
        rare_answers=rare_answers,
    )
    if path is not None:
        write_text(path, page)
    return page


def render_quiz(
    model: Any,
    *,
    data: Any = None,
    exact: bool = False,
    wordings: PathLike | None = None,
    tolerance: float | None = None,
    rare_answers: bool = False,
    is_preview: bool = False,
) -> str:
    """Return `to_quiz`'s page. With `is_preview`, it posts its answers to the parent window."""
    model = as_model(model) if wordings is None else apply_wordings_file(as_model(model), wordings)
    check_quiz_options(model, tolerance)
    model = select_quiz_model(model, data, exact, rare_answers)
    quiz = build_quiz_data(model, tolerance, rare_answers)
    words = quiz["words"]
    return render_page(
        "visualization/quiz/quiz.html",
        quiz=quiz,
        extra_scripts=["visualization/quiz/preview.js"] if is_preview else [],
        words=words,
        title=model.texts.get("title") or _format_default_title(quiz["target"], words),
        introduction=model.texts.get("introduction") or words["introduction"],
        direction="rtl"
        if words["language"].lower().split("-")[0] in RIGHT_TO_LEFT_LANGUAGES
        else "ltr",
    )


def build_quiz_data(model: Model, tolerance: float | None, rare_answers: bool) -> dict[str, Any]:
    """Return the JSON payload that the page's script reads."""
    columns = {source: model.schema.columns[source] for source in sorted(model.used_columns)}
    visible_levels = {
        source: find_visible_levels(column) | rare_answers for source, column in columns.items()
    }
    visible_combinations = find_visible_combinations(model, rare_answers)
    notify_rare_answers(
        [columns[source].name for source in visible_levels if not visible_levels[source].all()]
        + [
            model.schema.features[i].name
            for i, mask in visible_combinations.items()
            if not mask.all()
        ]
    )
    recoded = {
        feature_index: np.where(
            visible_levels[feature.source], visible_levels[feature.source].cumsum() - 1, -1
        )
        for feature_index, feature in enumerate(model.schema.source_features)
        if feature.kind is Kind.CATEGORY and feature.source in visible_levels
    }
    for index, is_visible in visible_combinations.items():
        recoded[index] = np.where(is_visible, is_visible.cumsum() - 1, -1)
    words = get_interface_words(model)
    evaluation = model.evaluation
    labels = [
        words["yes" if label else "no"] if isinstance(label, bool) else str(label)
        for label in model.target.classes
    ]
    return {
        "target": format_display_name(model.target.wording, model.target.name),
        "outcomes": [
            {"label": label, "text": text}
            for label, text in zip(labels, get_outcome_texts(model), strict=True)
        ],
        "cutoff": model.decision_threshold,
        "tolerance": tolerance,
        "interval": describe_published_interval(model),
        "beats_baseline": get_beats_baseline(model),
        "tested": evaluation
        and {
            "metric": evaluation.metric,
            "title": METRICS[evaluation.metric].title,
            "score": float(f"{evaluation.score:.2g}"),
            "baseline": float(f"{evaluation.baseline:.2g}"),
        },
        "words": words,
        "columns": describe_columns(model, visible_levels),
        "model": pack_entries(flatten_model(model, recoded) | {"classes": labels}),
    }


def _format_default_title(target: str, words: dict[str, str]) -> str:
    return target if is_question(target) else words["title"].replace("{target}", target)


def check_quiz_options(model: Model, tolerance: float | None) -> None:
    if model.has_label_leaves:
        raise AskwoodError("This is a twenty-questions game. `askwood identify` writes its page.")
    check_observable_target(model.target, "A quiz")
    if model.offset_column is not None:
        raise AskwoodError(
            f"A quiz cannot ask for the offset {model.offset_column!r}. "
            "Fit a model without `offset_column`."
        )
    if tolerance is not None and model.target.classes:
        raise AskwoodError("`tolerance` is for a model that predicts a number. Leave it out.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise AskwoodError(f"`tolerance` must be zero or a positive number, not {tolerance}.")
