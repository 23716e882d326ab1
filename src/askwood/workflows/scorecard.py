"""`to_scorecard` and its result."""

from dataclasses import fields, replace
from os import PathLike as OsPathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.positive_class import find_class_index
from askwood.data.splitting import Splitter
from askwood.io.options import ReadOptions
from askwood.learners.scorecard.fit import check_scorecard_source, fit_scorecard
from askwood.learners.scorecard.params import ScorecardParams
from askwood.model.file import dump_model_bytes
from askwood.model.model import Model, as_model
from askwood.model.points import (
    PointsTable,
    ScorecardCost,
    attach_record,
    read_points_table,
    read_record,
)
from askwood.model_selection.scorecards import (
    attach_cost,
    cross_validate_default_cost,
    find_scorecard,
    measure_test_cost,
)
from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike, write_bytes
from askwood.visualization.scorecard.formats import build_scorecard_frame, render_scorecard_page
from askwood.visualization.text import to_text

if TYPE_CHECKING:
    import polars as pl

SUFFIXES = (".html", ".csv", ".txt", ".askwood")
STYLE_PARAMETERS = {
    "quiz": ("max_points",),
    "credit": ("base_score", "base_odds", "points_to_double"),
}


class Scorecard(Model):
    """A `Model` that is a short table of integer points, as `to_scorecard` returns it.

    Printing it gives the table. To get one back from a file, pass the loaded model to
    `to_scorecard`.

    Examples
    --------
    >>> import askwood
    >>> X, y = {"age": list(range(20, 80)) * 3}, (["no"] * 30 + ["yes"] * 30) * 3
    >>> card = askwood.to_scorecard(askwood.AdditiveClassifier().fit(X, y))
    >>> card.predict({"age": [25, 70]}).tolist()
    ['no', 'yes']
    """

    @property
    def cost(self) -> ScorecardCost | None:
        """The held-out scores of the `additive` model, the `unrounded` lines and the `scorecard`.

        It also has the `metric`, the `row_count`, and the 95% `interval` of the difference between
        the scorecard and the additive model. None if no held-out rows were available.
        """
        return self._get_table().record.cost

    def predict_points(self, data: Any) -> np.ndarray:
        """Add up each row's points.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.

        Returns
        -------
        ndarray of shape (row_count,)
            The totals, as integers.

        Examples
        --------
        >>> import askwood
        >>> X, y = {"age": list(range(20, 80)) * 3}, (["no"] * 30 + ["yes"] * 30) * 3
        >>> card = askwood.to_scorecard(askwood.AdditiveClassifier().fit(X, y), max_lines=2)
        >>> card.predict_points({"age": [25, 70]}).tolist()
        [0, 10]
        """
        table = self._get_table()
        lowest = table.totals[:1]
        scores = self.predict_scores(data, missing="learned") - table.compute_scores(lowest)
        return np.asarray(lowest + np.rint(scores[:, 0] / table.record.step).astype(np.int64))

    def to_frame(self) -> pl.DataFrame:
        """Return the rows of the CSV.

        Returns
        -------
        polars.DataFrame
            Its `section` is "start", "line", "total" or "note".

        Examples
        --------
        >>> import askwood
        >>> X, y = {"age": list(range(20, 80)) * 3}, (["no"] * 30 + ["yes"] * 30) * 3
        >>> card = askwood.to_scorecard(askwood.AdditiveClassifier().fit(X, y), max_lines=2)
        >>> card.to_frame().filter(section="line")["points"].to_list()
        [0, 10]
        """
        return build_scorecard_frame(self._get_table())

    def to_html(self) -> str:
        """Render the printable page.

        Returns
        -------
        str
            A self-contained HTML document.

        Examples
        --------
        >>> import askwood
        >>> X, y = {"age": list(range(20, 80)) * 3}, (["no"] * 30 + ["yes"] * 30) * 3
        >>> askwood.to_scorecard(askwood.AdditiveClassifier().fit(X, y)).to_html()[:15]
        '<!doctype html>'
        """
        return render_scorecard_page(self._get_table())

    def _get_table(self) -> PointsTable:
        if (table := read_points_table(self)) is None:
            raise AskwoodError(
                "This scorecard's terms were changed. Pass it to to_scorecard again."
            )
        return table

    def __str__(self) -> str:
        return to_text(self)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))


def to_scorecard(
    model: Any,
    path: PathLike | None = None,
    *,
    data: Any = None,
    test: Any = None,
    max_columns: int = 10,
    max_lines: int = 30,
    style: str = "quiz",
    max_points: int = 10,
    base_score: int = 600,
    base_odds: float = 50.0,
    points_to_double: int = 20,
    positive: Any = None,
    **reading: Any,
) -> Scorecard:
    """Shorten an additive model of two classes or of a number to a table of integer points.

    The cost against the additive model is measured on `test`, or else by cross-validation of
    `data`. With neither, a scorecard says that it is untested, unless `learn` has tested it.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model, or a scorecard.
    path : str or path-like, optional
        A file to write: a page (.html), a .csv, text (.txt) or the model (.askwood).
    data : path, data frame or pair (X, y), optional
        The training table, with its target. The lines are fitted to the model's predictions for
        its rows. Without it they are fitted to synthetic rows, which is usually as accurate.
    test : path, data frame or pair (X, y), optional
        Labelled rows that the model was not fitted to. They are used only to measure the cost.
    max_columns : int, default=10
        The maximum number of questions.
    max_lines : int, default=30
        The maximum number of lines over all questions, counting those with no points.
    style : {"quiz", "credit"}, default="quiz"
        Small points that start from 0, or a scale of odds, which needs two classes.
    max_points : int, default=10
        In the quiz style, the most points that one line gives.
    base_score : int, default=600
        In the credit style, the total at which the odds are `base_odds`.
    base_odds : float, default=50.0
        In the credit style, the odds of `positive` at `base_score`.
    points_to_double : int, default=20
        In the credit style, the points that double the odds.
    positive : label, optional
        The class that more points make more likely. By default it is the last class in the quiz
        style, and the more common one in the credit style.
    **reading : dict
        The options of `read_table` for `data` and `test`, such as `sheet` or `decimal`.

    Returns
    -------
    Scorecard
        A `Model` that also gives its totals, its page, its frame and its `cost`.

    Examples
    --------
    >>> import askwood
    >>> X, y = {"age": list(range(20, 80)) * 3}, (["no"] * 30 + ["yes"] * 30) * 3
    >>> model = askwood.AdditiveClassifier().fit(X, y)
    >>> card = askwood.to_scorecard(model, "scorecard.html", max_lines=2)
    >>> card.predict_points({"age": [25, 70]}).tolist()
    [0, 10]
    """
    model = as_model(model)
    if path is not None:
        check_scorecard_path(path)
    params = ScorecardParams(
        max_columns=max_columns,
        max_lines=max_lines,
        style=style,
        max_points=max_points,
        base_score=base_score,
        base_odds=base_odds,
        points_to_double=points_to_double,
    )
    check_scorecard_source(model)
    _check_style(model, params)
    is_reversed = style == "credit" and bool(model.base[0] < 0)
    if positive is not None:
        is_reversed = find_class_index(model.target, positive) == 0
    params = replace(params, is_reversed=is_reversed)
    options = ReadOptions.from_keywords(to_scorecard, reading)
    is_default = params == ScorecardParams() and positive is None and data is None and test is None
    card = (find_scorecard(model) if is_default else None) or _fit(
        model, params, data, test, options
    )
    scorecard = Scorecard(**{field.name: getattr(card, field.name) for field in fields(Model)})
    if path is not None:
        write_bytes(path, dump_scorecard(scorecard, Path(path).suffix.lower()))
    return scorecard


def check_scorecard_path(path: Any) -> None:
    if not isinstance(path, str | OsPathLike):
        raise AskwoodError("`path` is the file to write. Pass a table as `data` or `test`.")
    if Path(path).suffix.lower() not in SUFFIXES:
        raise AskwoodError(f"Cannot write {path}. End the name in .html, .csv, .txt or .askwood.")


def dump_scorecard(scorecard: Model, suffix: str) -> bytes:
    """Return the contents of the file with one of `SUFFIXES`."""
    table = read_points_table(scorecard)
    assert table is not None
    if suffix == ".csv":
        from askwood.io.write import dump_csv_bytes

        return dump_csv_bytes(build_scorecard_frame(table))
    if suffix == ".askwood":
        return dump_model_bytes(scorecard)
    return (
        render_scorecard_page(table) if suffix == ".html" else to_text(scorecard) + "\n"
    ).encode()


def _check_style(model: Model, params: ScorecardParams) -> None:
    if params.style == "credit" and not model.target.classes:
        raise AskwoodError(
            f"`style='credit'` is a scale of odds, but {model.target.name!r} is a number."
        )
    defaults = ScorecardParams()
    for style, names in STYLE_PARAMETERS.items():
        for name in names:
            if style != params.style and getattr(params, name) != getattr(defaults, name):
                raise AskwoodError(f"`{name}` applies only with `style={style!r}`.")


def _fit(
    model: Model, params: ScorecardParams, data: Any, test: Any, options: ReadOptions
) -> Model:
    if source_record := read_record(model):
        if data is not None or test is not None:
            raise AskwoodError(
                "`data` and `test` compare a scorecard with its additive model, but this model "
                "is already a scorecard. Pass the additive model."
            )
        card = fit_scorecard(model, params).model
        record = read_record(card)
        assert record is not None
        explained = record.explained_variance * source_record.explained_variance
        return attach_record(card, msgspec.structs.replace(record, explained_variance=explained))
    train = None if data is None else _read_training_rows(model, data, options, test is None)
    fit = fit_scorecard(model, params, None if train is None else train.X)
    if test is not None:
        cost = measure_test_cost(model, fit, _read_test_rows(model, test, options))
    elif train is not None:
        cost = cross_validate_default_cost(model, train, params)
    else:
        return fit.model
    return attach_cost(fit.model, cost)


def _read_training_rows(
    model: Model, data: Any, options: ReadOptions, needs_splitter: bool
) -> Dataset:
    from askwood.model_selection.publication_table import (
        encode_table_rows,
        find_table_dependence,
        load_labelled_table,
    )

    table = load_labelled_table(model, data, options)
    rows = encode_table_rows(model, table)
    if not needs_splitter:
        return rows
    dependence = find_table_dependence(model, table)
    return replace(rows, splitter=Splitter(dependence.groups, dependence.times))


def _read_test_rows(model: Model, test: Any, options: ReadOptions) -> Dataset:
    from askwood.model_selection.publication_table import encode_table_rows, load_labelled_table
    from askwood.model_selection.redaction import is_training_table

    rows = encode_table_rows(model, load_labelled_table(model, test, options, "test"), "test")
    if model.used_columns and is_training_table(model, rows.X):
        raise AskwoodError(
            "`test` has the rows that the model was fitted to, so it is not held out. Pass it as "
            "`data`, which is cross-validated."
        )
    if model.target.classes and not np.ptp(rows.y):
        raise AskwoodError("`test` has only one class, so its AUC is undefined.")
    return rows
