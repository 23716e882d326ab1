"""Reading a file or a dataframe as a typed table, and selecting its feature columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from askwood.data.dataset import Dataset, make_dataset
from askwood.data.frames import as_values
from askwood.data.free_text import MIN_UNIQUE_TEXTS, is_free_text
from askwood.data.parsing.scales import MAX_STEPS
from askwood.data.schema import Column, ColumnOptions, Kind, Schema, Task
from askwood.data.schema_inference import infer_schema
from askwood.data.values import as_coded_values
from askwood.data.vocabulary import fold_name
from askwood.data.words import find_common_words
from askwood.io.cells.columns import parse_column
from askwood.io.cells.compound import expand_rankings, merge_option_columns
from askwood.io.cells.identifiers import find_exclusion_reason
from askwood.io.cells.labels import FREE_TEXT
from askwood.io.cells.parser import ColumnParser
from askwood.io.options import ReadOptions, parse_missing_codes
from askwood.io.raw_table import RawTable
from askwood.io.readers.content import is_file
from askwood.io.readers.sources import open_raw_table
from askwood.io.readers.surveys import strip_markup
from askwood.io.row_labels import attach_labels
from askwood.io.wordings import Wordings, apply_column_wording, read_wordings
from askwood.utils.errors import AskwoodError, emit_warning, suggest_name
from askwood.utils.formatting import format_count

IGNORED = "ignored on request"
EMPTY = "empty"


@dataclass(frozen=True, eq=False)
class Table:
    """A parsed table, with its target and the columns that are excluded from the features."""

    frame: pl.DataFrame  # every column, typed
    column_options: Mapping[str, ColumnOptions]
    excluded_columns: Mapping[str, str]  # the exclusion reason by column name
    texts: Mapping[str, Any]  # for `Model.texts`
    target: str | None = None
    items: str | None = None

    @cached_property
    def feature_names(self) -> list[str]:
        non_features = {self.target, self.items, *self.excluded_columns}
        return [name for name in self.frame.columns if name not in non_features]

    @cached_property
    def has_target(self) -> np.ndarray:
        """Whether each row has a target."""
        return self.frame[str(self.target)].is_not_null().to_numpy()

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The declared kinds. Text with many levels is included, so that inference keeps it."""
        categories = {
            cells.name: Kind.CATEGORY
            for cells in self.frame.select(pl.col(pl.String, pl.Categorical))
            if cells.drop_nulls()[:2000].n_unique() > MAX_STEPS
        }
        return categories | {
            name: column_options.kind
            for name, column_options in self.column_options.items()
            if column_options.kind
        }

    def include_text_columns(self) -> Table:
        """Return the table with its free text as columns of the kind `TEXT`, for a booster."""
        names = [name for name in self.frame.columns if self._has_usable_words(name)]
        options = {name: replace(self.column_options[name], kind=Kind.TEXT) for name in names}
        return replace(
            self,
            column_options={**self.column_options, **options},
            excluded_columns={k: v for k, v in self.excluded_columns.items() if k not in names},
        )

    def _has_usable_words(self, name: str) -> bool:
        cells, kind = self.frame[name], self.column_options[name].kind
        if name == self.target or cells.dtype != pl.String or kind not in (None, Kind.TEXT):
            return False
        # Prose in a script without spaces is first taken for an identifier.
        if self.excluded_columns.get(name) not in (None, FREE_TEXT, "an identifier"):
            return False
        if kind is None and cells.drop_nulls()[:2000].n_unique() < MIN_UNIQUE_TEXTS:
            return False
        values = as_coded_values(as_values(cells))
        return bool((kind or is_free_text(name, values)) and find_common_words(values))

    def describe(self, names: list[str] | None = None) -> tuple[Schema, np.ndarray]:
        """Infer the schema of the feature columns, or of `names`, and encode all rows with it."""
        schema, X = infer_schema(self.frame[names or self._check_features()], self.kinds)
        return self._annotate_schema(schema), X

    def to_dataset(self, task: Task | None = None) -> Dataset:
        """Encode the rows that have a target."""
        if self.target is None:
            raise AskwoodError("Name the column to predict in `target`.")
        if not (labelled_count := int(self.has_target.sum())):
            raise AskwoodError(f"The target {self.target!r} is blank in every row.")
        frame = self.frame[[*self._check_features(), self.target]]
        column_options = self.column_options[self.target]
        if missing_count := len(frame) - labelled_count:
            rows = format_count(missing_count, "row is", "rows are")
            emit_warning(f"{rows} left out, where the target {self.target!r} is blank.")
            frame = frame.filter(self.has_target)
        if task is None and column_options.kind:
            task = (
                Task.REGRESSION
                if column_options.kind in (Kind.NUMBER, Kind.INTEGER)
                else Task.CLASSIFICATION
            )
        data = make_dataset(frame[self.feature_names], frame[self.target], task, kinds=self.kinds)
        target = replace(
            data.target,
            wording=column_options.wording,
            unit=column_options.unit,
            missing_codes=column_options.missing_codes or (),
        )
        return replace(data, schema=self._annotate_schema(data.schema), target=target)

    def _check_features(self) -> list[str]:
        """Return the feature names, with a warning that lists the excluded columns."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.excluded_columns.items():
            if reason != IGNORED:
                by_reason.setdefault(reason, []).append(name)
        listed = "; ".join(
            f"{_format_names(names)} ({reason})" for reason, names in by_reason.items()
        )
        hint = f" Left out: {listed}. To learn from one anyway, name it in `use`." if listed else ""
        if not self.feature_names:
            raise AskwoodError(f"No column is left to learn from.{hint}")
        if hint:
            emit_warning(hint.strip())
        return self.feature_names

    def _annotate_schema(self, schema: Schema) -> Schema:
        return Schema(
            tuple(
                _apply_column_options(column, self.column_options[column.name])
                for column in schema.columns
            )
        )


def _apply_column_options(column: Column, column_options: ColumnOptions) -> Column:
    """Record in the schema how the column was parsed, so that prediction does the same."""
    if column_options.unit or column_options.missing_codes or column_options.ranking:
        codes = column_options.missing_codes or ()
        column = replace(
            column, unit=column_options.unit, missing_codes=codes, ranking=column_options.ranking
        )
    return apply_column_wording(column, column_options)


def _format_names(names: list[str]) -> str:
    shown = [repr(name if len(name) <= 60 else f"{name[:35]}...{name[-22:]}") for name in names[:4]]
    return ", ".join(shown) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def read_table(source: Any, **options: Any) -> pl.DataFrame:
    """Read a table, parsing each column as the type of its values.

    Markers such as N/A become nulls, while "None" stays a label.

    Parameters
    ----------
    source : str, path-like, file object or dataframe
        A file in any supported format, "-" for standard input, or an in-memory table.
    **options : dict
        Overrides of what is otherwise detected from the file:

        - `sheet` (str or int): the worksheet's name, or its position counted from 1.
        - `decimal` ("." or ","): the decimal mark.
        - `dates` ("dmy", "mdy" or "ymd"): the order of day, month and year.
        - `separator` (str): the field separator, as one character or "tab".
        - `encoding` (str): the text encoding.
        - `header_row` (int): the row of column names counted from 1, or 0 if there is none.
        - `missing_codes` (sequence of float, or "none"): numbers that mean a missing value.
        - `wordings` (str or path-like): a TOML file of per-column options.
        - `labels` (str or path-like): a CSV file of row numbers and classes, to add as a column.

    Returns
    -------
    polars.DataFrame of shape (row_count, column_count)
        The data rows, without titles, totals and footnotes.

    Raises
    ------
    AskwoodError
        If the file is unreadable, or a number or date format is ambiguous.

    Examples
    --------
    >>> import io
    >>> import askwood
    >>> table = askwood.read_table(io.StringIO("item,price\\ntea,$2.50\\nmilk,N/A\\n"))
    >>> table["price"].to_list()
    [2.5, None]
    """
    parser, options_by_name, _ = _open_parser(
        source, ReadOptions.from_keywords(read_table, options)
    )
    parsed_columns = {
        name: _parse_column_if_used(parser, name, column_options, None)
        for name, column_options in options_by_name.items()
    }
    _report_detected_codes(
        options_by_name,
        {name: column_options for name, (_, column_options) in parsed_columns.items()},
    )
    return pl.DataFrame([values for values, _ in parsed_columns.values()])


def load_table(
    source: Any,
    options: ReadOptions | None = None,
    *,
    target: str | None = None,
    items: str | None = None,
    ignore: Iterable[str] = (),
    use: Iterable[str] = (),
) -> Table:
    """Read a path, "-" or a dataframe, and select the feature columns.

    `target` is the column to predict. `items` is the column that names the rows for twenty
    questions, where identifier detection is off. `use` names columns to keep despite detection, and
    `ignore` names columns to exclude.
    """
    parser, options_by_name, wordings = _open_parser(
        source, options or ReadOptions(), items, target
    )
    if parser.raw_table.cells.is_empty():
        raise AskwoodError("The table has no rows of data, only column names.")
    target, items = (
        None if name is None else find_column_name(str(name), options_by_name)
        for name in (target, items)
    )
    for names, is_used in ((use, True), (ignore, False)):
        for name in [names] if isinstance(names, str) else names:
            column_name = find_column_name(str(name), options_by_name)
            options_by_name[column_name] = replace(options_by_name[column_name], use=is_used)
    for name, column_options in options_by_name.items():
        if (
            column_options.ranking
            and column_options.use is None
            and options_by_name[column_options.ranking[0]].use is False
        ):
            options_by_name[name] = replace(column_options, use=False)
    columns = []
    excluded_columns = {}
    declared = dict(options_by_name)
    for name, column_options in options_by_name.items():
        role = "target" if name == target else "items" if name == items else "feature"
        values, options_by_name[name] = _parse_column_if_used(parser, name, column_options, role)
        columns.append(values)
        if role == "feature" and (
            reason := _get_exclusion_reason(values, options_by_name[name], items is None)
        ):
            excluded_columns[name] = reason
    _report_detected_codes(
        declared,
        {
            name: column_options
            for name, column_options in options_by_name.items()
            if name not in excluded_columns
        },
    )
    return Table(
        pl.DataFrame(columns), options_by_name, excluded_columns, wordings.texts, target, items
    )


def _report_detected_codes(
    declared: Mapping[str, ColumnOptions], parsed: Mapping[str, ColumnOptions]
) -> None:
    detected = {
        name: column_options.missing_codes
        for name, column_options in parsed.items()
        if column_options.missing_codes and declared[name].missing_codes is None
    }
    if detected:
        codes = ", ".join(f"{code:g}" for code in sorted(set().union(*detected.values())))
        emit_warning(
            f"In {_format_names(list(detected))}, these codes are treated as missing: {codes}. "
            "To keep them as values, pass `missing_codes='none'`."
        )


def find_column_name(requested_name: str, options_by_name: Mapping[str, ColumnOptions]) -> str:
    """Return the column whose name or wording matches, ignoring case and spacing."""
    if requested_name in options_by_name:
        return requested_name
    matches = [name for name in options_by_name if fold_name(name) == fold_name(requested_name)]
    matches = matches or [
        name
        for name, column_options in options_by_name.items()
        if fold_name(column_options.wording or name) == fold_name(requested_name)
    ]
    if len(matches) != 1:
        hint = suggest_name(requested_name, matches or options_by_name)
        raise AskwoodError(f"There is no column {requested_name!r}. {hint}")
    return matches[0]


def _open_parser(
    source: Any, options: ReadOptions, items: str | None = None, target: str | None = None
) -> tuple[ColumnParser, dict[str, ColumnOptions], Wordings]:
    wordings = read_wordings(options.wordings) if options.wordings else Wordings()
    declared = [
        name
        for name, column_options in wordings.columns.items()
        if column_options.exact or column_options.kind
    ]
    raw_table = open_raw_table(
        source, options, as_text=set(map(fold_name, [*declared, items or ""]))
    )
    excluded = {fold_name(str(name)) for name in (*declared, items, target) if name is not None}
    raw_table = expand_rankings(merge_option_columns(raw_table, excluded), excluded)
    if options.labels:
        if not is_file(source):
            raise AskwoodError("`labels` numbers the rows of one file. Add a column to this table.")
        raw_table = attach_labels(raw_table, options.labels)
    options_by_name = _merge_column_options(raw_table, wordings)
    if options.missing_codes is not None:
        codes = parse_missing_codes(options.missing_codes)
        for name, column_options in options_by_name.items():
            if column_options.missing_codes is None:
                options_by_name[name] = replace(column_options, missing_codes=codes)
    return ColumnParser(raw_table, options), options_by_name, wordings


def get_column_options(raw_table: RawTable) -> dict[str, ColumnOptions]:
    """Return the options of every column, from the file's own header and metadata."""
    options_by_name = {}
    for name in raw_table.cells.columns:
        column_options = raw_table.column_options.get(name, ColumnOptions())
        if (wording := strip_markup(column_options.wording or name)) != (
            column_options.wording or name
        ):
            column_options = replace(column_options, wording=wording)
        options_by_name[name] = column_options
    return options_by_name


def _merge_column_options(raw_table: RawTable, wordings: Wordings) -> dict[str, ColumnOptions]:
    options_by_name = get_column_options(raw_table)
    for requested_name, column_options in wordings.columns.items():
        try:
            name = find_column_name(requested_name, options_by_name)
        except AskwoodError as error:
            raise AskwoodError(f"The wordings file does not fit the table. {error}") from error
        options_by_name[name] = replace(
            options_by_name[name],
            **{key: value for key, value in vars(column_options).items() if value is not None},
        )
    return options_by_name


def _parse_column_if_used(
    parser: ColumnParser, name: str, column_options: ColumnOptions, role: str | None
) -> tuple[pl.Series, ColumnOptions]:
    is_unused = role in ("feature", None) and (
        column_options.use is False or (column_options.exclusion_reason and not column_options.use)
    )
    try:
        return parse_column(parser, name, column_options, role)
    except AskwoodError:
        if is_unused:  # a parse error in an unused column cannot affect the model
            return parser.raw_table.cells[name], column_options
        raise


def _get_exclusion_reason(
    values: pl.Series, column_options: ColumnOptions, detects_identifiers: bool
) -> str | None:
    if column_options.kind is Kind.TEXT and column_options.use is not False:
        return FREE_TEXT
    if column_options.use is not None:
        return None if column_options.use else IGNORED
    if not values.count():
        return column_options.exclusion_reason or EMPTY
    return column_options.exclusion_reason or (
        find_exclusion_reason(values) if detects_identifiers and not column_options.kind else None
    )
