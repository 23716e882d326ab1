"""The texts of a model's quiz that an author can change."""

from collections.abc import Mapping
from typing import Any

from askwood.model.model import Model
from askwood.visualization.quiz.author import HEADINGS, format_display_name
from askwood.visualization.quiz.page import build_quiz_data
from askwood.visualization.quiz.privacy import select_quiz_model

type ColumnEntries = Mapping[str, Mapping[str, Any]]  # as under [columns] in a wordings file


def describe_quiz_texts(model: Model, columns: ColumnEntries, rare_answers: bool) -> dict[str, Any]:
    """Return the published quiz's outcomes, questions and interface words, with their defaults."""
    published = select_quiz_model(model, rare_answers=rare_answers)
    quiz = build_quiz_data(published, None, rare_answers)
    wordings = {column.name: column.wording for column in model.schema.columns}
    wordings[model.target.name] = model.target.wording
    wordings |= {name: entry["wording"] for name, entry in columns.items() if "wording" in entry}
    target = model.target.name
    return {
        "target": {"name": target, "wording": format_display_name(wordings[target], target)},
        "outcomes": [
            (str(label), outcome["label"])
            for label, outcome in zip(published.target.classes, quiz["outcomes"], strict=True)
        ],
        "questions": [
            {
                "name": (name := column["name"]),
                "wording": format_display_name(wordings.get(name), name),
                "has_ends": column["control"] == "rating",
            }
            for column in quiz["columns"]
        ],
        "introduction": quiz["words"]["introduction"],
        "words": {key: text for key, text in quiz["words"].items() if key not in HEADINGS},
    }


def select_applicable_wordings(
    model: Model, columns: ColumnEntries, texts: Mapping[str, Any]
) -> tuple[ColumnEntries, dict[str, Any]]:
    """Drop the entries for columns and outcomes that `model` lacks, such as an earlier model's."""
    names = {*model.schema.names, model.target.name}
    labels = set(map(str, model.target.classes))
    outcomes = {key: text for key, text in texts.get("outcomes", {}).items() if key in labels}
    return {name: columns[name] for name in columns if name in names}, {
        **texts,
        "outcomes": outcomes,
    }
