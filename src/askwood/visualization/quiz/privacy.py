"""Selection of the model that a quiz page holds, and masking of small counts."""

from typing import Any

import numpy as np

from askwood.data.schema import Column
from askwood.io.options import ReadOptions
from askwood.model.model import Model
from askwood.model.words import find_text_columns
from askwood.model_selection.publication import find_publication, publish_tree
from askwood.model_selection.redaction import (
    MIN_SUBJECTS,
    NAMED_KINDS,
    find_publishable_labels,
    find_withheld_columns,
    remove_withheld_levels,
)
from askwood.utils.errors import AskwoodError, emit_warning

MASKED_COUNT = 2  # Replaces every count below `MIN_SUBJECTS`.


def select_quiz_model(
    model: Model,
    data: Any = None,
    exact: bool = False,
    rare_answers: bool = False,
    options: ReadOptions | None = None,
) -> Model:
    """Return the model that the page may hold, and notify the caller of what was changed."""
    if exact:
        if data is not None:
            raise AskwoodError("Pass either `data` or `exact=True`, not both.")
        if names := find_text_columns(model):
            raise AskwoodError(
                f"A quiz never asks for free text, but this model uses the words of {names[0]!r}. "
                "Leave out `exact=True`, to publish a model without that column."
            )
        return model
    publication = find_publication(model)
    if data is not None and (publication is None or publication.method == "exact"):
        from askwood.model_selection.publication_table import publish_with_table

        publication = publish_with_table(model, data, options)
        emit_warning(publication.summary)
    elif publication is None:
        publication = publish_tree(model)
        if removed_count := model.n_leaves - publication.draft.n_leaves:
            emit_warning(
                f"The quiz merges away {removed_count:,} of the tree's {model.n_leaves:,} leaves, "
                "which describe fewer than five rows or a rare answer. If the rows are not about "
                "people, pass `exact=True` to keep them."
            )
    draft = publication.draft
    if publication.method == "exact" or rare_answers:
        return draft
    withheld = sorted(draft.used_columns.intersection(find_withheld_columns(draft.schema)))
    notify_rare_answers([draft.schema.names[source] for source in withheld])
    return remove_withheld_levels(draft)


def notify_rare_answers(column_names: list[str]) -> None:
    if column_names:
        emit_warning(
            "The quiz leaves out the answers that few people gave to "
            f"{', '.join(map(repr, column_names[:3]))}{' and others' if column_names[3:] else ''}, "
            "since they could identify someone. To list them, pass `rare_answers=True`."
        )


def find_visible_levels(column: Column) -> np.ndarray:
    """Return a mask of the levels that may be named. Those of scales and yes/no always may."""
    if column.kind not in NAMED_KINDS or not column.counts:
        return np.ones(len(column.levels), bool)
    return find_publishable_labels(column.counts)


def find_visible_combinations(model: Model, rare_answers: bool) -> dict[int, np.ndarray]:
    """Return by feature index a mask of each used cross's combinations that may be named.

    One that publication withheld has the count 0, so even `rare_answers` does not name it.
    """
    schema = model.schema
    return {
        index: np.array(cross.counts or [0] * len(cross.combinations))
        >= (1 if rare_answers else MIN_SUBJECTS)
        for index, cross in zip(schema.derived_indices, schema.derived, strict=True)
        if cross.combinations and index in model.used_features
    }


def compute_masked_fractions(counts: list[int]) -> list[float]:
    """Return fractions to two digits, in which all counts under five are equal."""
    masked = np.where(np.array(counts) < MIN_SUBJECTS, MASKED_COUNT, counts)
    return [float(f"{fraction:.2g}") for fraction in masked / masked.sum()]
