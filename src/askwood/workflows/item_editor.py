"""`ItemEditor`: the item table of a twenty-questions game, edited as text."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from askwood.data.vocabulary import fold_name
from askwood.io.options import ReadOptions
from askwood.io.raw_text import read_text_cells
from askwood.io.write import write_csv
from askwood.utils.edits import bind_edit, decode_state
from askwood.utils.errors import AskwoodError, check_choice, format_invalid_value, suggest_name
from askwood.utils.files import PathLike
from askwood.utils.validation import check_integer
from askwood.workflows.identify import Game, identify

EDIT_METHODS = (
    "set_cell",
    "add_item",
    "remove_item",
    "add_question",
    "remove_question",
    "restore_question",
)
# The options that still apply once the cells are text.
PARSING_OPTIONS = ("decimal", "dates", "missing_codes", "wordings")


class _Revision(NamedTuple):
    edit: dict[str, Any]  # "method" and its keyword arguments; empty for the initial revision
    cells: pl.DataFrame  # of strings, including the removed columns
    removed_columns: tuple[str, ...]


@dataclass
class _SavedState:
    digest: str
    edits: tuple[dict[str, Any], ...]


class ItemEditor:
    """Edits the table of a twenty-questions game, and rebuilds the game after each edit.

    Cells keep the text that the file has. They are parsed as by `identify` when `game` is built.

    Parameters
    ----------
    data : str, path-like or data frame
        A table with a row for each item and a column for each question.
    name : str, optional
        The column of item names. The default is the first column of distinct, non-numeric text.
    blanks : {"unknown", "none"}, default="unknown"
        As in `identify`.
    **reading : dict
        The options of `read_table`.

    Attributes
    ----------
    name : str or None
        The column of item names, or None if none was given or found.
    digest : str
        A hash of the table before any edit.

    Examples
    --------
    >>> import askwood
    >>> editor = askwood.ItemEditor("examples/animals.csv")
    >>> editor.remove_question("legs")
    >>> editor.game.inseparable[0]
    ['Crocodile', 'Shark']
    >>> editor.undo()
    >>> editor.game.inseparable
    []
    """

    def __init__(
        self, data: Any, name: str | None = None, *, blanks: str = "unknown", **reading: Any
    ) -> None:
        check_choice("blanks", blanks, ("unknown", "none"))
        cells, options = read_text_cells(data, ReadOptions.from_keywords(ItemEditor, reading))
        self._revisions = [_Revision({}, cells, ())]
        self._options = {"blanks": blanks} | {
            key: value for key in PARSING_OPTIONS if (value := getattr(options, key)) is not None
        }
        self.name = _find_name_column(cells) if name is None else self._find_column(name)
        self.digest = hashlib.sha256(cells.write_csv().encode()).hexdigest()[:16]

    @property
    def table(self) -> pl.DataFrame:
        """The edited cells as strings or nulls, without the removed questions."""
        return pl.DataFrame([c for c in self._cells if c.name not in self.removed_questions])

    @property
    def removed_questions(self) -> tuple[str, ...]:
        """The columns that `restore_question` can bring back."""
        return tuple(name for name in self._revisions[-1].removed_columns if name != self.name)

    @property
    def can_undo(self) -> bool:
        """Whether there is an edit to undo."""
        return len(self._revisions) > 1

    @property
    def identify_options(self) -> dict[str, Any]:
        """The keyword arguments with which `identify` builds `game` from `to_json`."""
        return {"name": self.name, "ignore": list(self.removed_questions), **self._options}

    @cached_property
    def game(self) -> Game:
        """The game of the edited table. Raises `AskwoodError` if the table cannot make one."""
        if self.name is None:
            raise AskwoodError(
                "No column gives each row a name of its own, so there are no items to tell apart. "
                "Choose the column of item names in `name`."
            )
        if len(self._cells) < 2:
            raise AskwoodError("A game needs at least two items to tell apart. Add more rows.")
        return identify(io.BytesIO(self.to_json().encode()), **self.identify_options)

    def set_cell(self, row: int, column: str, value: str | None) -> None:
        """Change one answer, or rename an item.

        Parameters
        ----------
        row : int
            The item's index in `table`.
        column : str
            The name of the column.
        value : str or None
            The new text. None or "" is a missing value.
        """
        row = self._check_row(row)
        text = _clean_text("value", value)
        if self._find_column(column) == self.name:
            self._check_item_name(text, row)
        if self._cells[row, column] != text:
            cells = self._cells.with_columns(self._cells[column].clone().scatter(row, text))
            self._commit({"method": "set_cell", "row": row, "column": column, "value": text}, cells)

    def add_item(self, cells: Mapping[str, str | None]) -> None:
        """Append an item.

        Parameters
        ----------
        cells : mapping of str to str
            Its name and answers by column. An omitted answer is missing.
        """
        if not isinstance(cells, Mapping):
            raise AskwoodError(format_invalid_value("cells", cells, "a mapping of column to text"))
        texts = {self._find_column(key): _clean_text("cells", text) for key, text in cells.items()}
        self._check_item_name(texts.get(self.name or ""), None)
        row = pl.DataFrame(
            {key: [texts.get(key)] for key in self._cells.columns}, self._cells.schema
        )
        self._commit({"method": "add_item", "cells": texts}, self._cells.vstack(row))

    def remove_item(self, row: int) -> None:
        """Remove an item.

        Parameters
        ----------
        row : int
            The item's index in `table`.
        """
        row = self._check_row(row)
        cells = self._cells[:row].vstack(self._cells[row + 1 :])
        self._commit({"method": "remove_item", "row": row}, cells)

    def add_question(self, column: str, default: str | None = None) -> None:
        """Append a column.

        Parameters
        ----------
        column : str
            Its name, which is also the text of the question.
        default : str, optional
            Every item's initial answer.
        """
        if (title := _clean_text("column", column)) is None:
            raise AskwoodError("A question needs some text.")
        if fold_name(title) in map(fold_name, self._cells.columns):
            raise AskwoodError(f"There is already a column {title!r}. Choose other words.")
        default = _clean_text("default", default)
        cells = self._cells.hstack([pl.Series(title, [default] * len(self._cells), pl.String)])
        self._commit({"method": "add_question", "column": title, "default": default}, cells)

    def remove_question(self, column: str) -> None:
        """Leave a column out of the game and of `table`.

        Parameters
        ----------
        column : str
            The name of the column.
        """
        if self._find_column(column) == self.name:
            raise AskwoodError(f"{column!r} holds the item names, so it cannot be removed.")
        if column not in self.removed_questions:
            edit = {"method": "remove_question", "column": column}
            self._commit(edit, self._cells, (*self.removed_questions, column))

    def restore_question(self, column: str) -> None:
        """Bring a removed column back, with its answers.

        Parameters
        ----------
        column : str
            The name of the column.
        """
        if self._find_column(column) in self.removed_questions:
            removed = tuple(name for name in self.removed_questions if name != column)
            self._commit({"method": "restore_question", "column": column}, self._cells, removed)

    def undo(self) -> None:
        """Revert the last edit."""
        if not self.can_undo:
            raise AskwoodError("There is no edit to undo.")
        self._set_revisions(self._revisions[:-1])

    def apply(self, edit: Mapping[str, Any]) -> None:
        """Run an edit in the form that `get_state` stores.

        Parameters
        ----------
        edit : mapping
            The name of an editing method under "method", and its keyword arguments.
        """
        bind_edit(self, edit, EDIT_METHODS)()

    def get_state(self) -> dict[str, Any]:
        """Return the edits as JSON values, for `set_state`.

        Returns
        -------
        dict
            The `digest` of the original table, and the "edits".
        """
        return {"digest": self.digest, "edits": [revision.edit for revision in self._revisions[1:]]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replace the edits by replaying saved ones. If that fails, nothing changes.

        Parameters
        ----------
        state : mapping
            The result of `get_state`, from an editor of the same table. Its `name` may differ.
        """
        saved = decode_state(state, _SavedState)
        if saved.digest != self.digest:
            raise AskwoodError("`state` holds the edits of a different table.")
        revisions, name = self._revisions, self.name
        self._set_revisions(revisions[:1])
        self.name = None  # the edits were validated against their own name column
        try:
            for edit in saved.edits:
                self.apply(edit)
        except AskwoodError:
            self._set_revisions(revisions)
            raise
        finally:
            self.name = name

    def to_json(self) -> str:
        """Return every cell, with the removed questions, as JSON that `identify` reads.

        Returns
        -------
        str
            An object for each item. Unlike CSV, this needs no escaping of formulas.
        """
        return self._cells.write_json()

    def to_csv(self, path: PathLike) -> None:
        """Write `table`. Text that a spreadsheet would run as a formula gets an apostrophe.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        write_csv(self.table, path)

    @property
    def _cells(self) -> pl.DataFrame:
        return self._revisions[-1].cells

    def _commit(
        self, edit: dict[str, Any], cells: pl.DataFrame, removed: tuple[str, ...] | None = None
    ) -> None:
        removed = self._revisions[-1].removed_columns if removed is None else removed
        self._set_revisions([*self._revisions, _Revision(edit, cells, removed)])

    def _set_revisions(self, revisions: list[_Revision]) -> None:
        self._revisions = revisions
        vars(self).pop("game", None)

    def _find_column(self, column: Any) -> str:
        if column not in self._cells.columns:
            hint = suggest_name(str(column), self._cells.columns)
            raise AskwoodError(f"There is no column {column!r}. {hint}")
        return str(column)

    def _check_row(self, row: Any) -> int:
        return check_integer("row", row, 0, len(self._cells) - 1)

    def _check_item_name(self, text: str | None, own_row: int | None) -> None:
        if self.name is None:
            return
        if text is None:
            raise AskwoodError("An item needs a name.")
        if set((self._cells[self.name] == text).arg_true()) - {own_row}:
            raise AskwoodError(f"There is already an item called {text!r}. Choose another name.")


def _clean_text(parameter: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise AskwoodError(format_invalid_value(parameter, value, "text or None"))
    return (value and value.strip()) or None


def _find_name_column(cells: pl.DataFrame) -> str | None:
    for column in cells:
        is_distinct = not column.has_nulls() and column.is_unique().all()
        if is_distinct and column.cast(pl.Float64, strict=False).has_nulls():
            return column.name
    return None
