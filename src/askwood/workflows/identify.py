"""Twenty questions, from a table of items to a game."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from askwood.data.schema import Column
from askwood.io.options import ReadOptions
from askwood.io.read import Table, find_column_name, load_table
from askwood.learners.identification.analysis import SolvedGame
from askwood.learners.identification.items import EncodingParams, ItemTable, make_item_table
from askwood.learners.identification.serialization import GameDefinition, encode_game
from askwood.learners.identification.solver import SearchConfig, solve_game
from askwood.model.file import MODEL_FILE, dump_model_bytes
from askwood.utils.errors import AskwoodError, check_choice, emit_warning
from askwood.utils.files import PathLike
from askwood.utils.limits import check_limit
from askwood.utils.output_directory import write_outputs
from askwood.utils.validation import check_number

MAX_NAME_LENGTH = 1_000
MAX_RATIO = 1e15  # between two frequencies or two costs; beyond it, the smaller is lost to rounding
BLANKS_HINT = "If a blank means none or no, pass `blanks='none'`."
GENERIC_WORDS = ("name", "names", "id", "title", "label", "answer", "code", "key")
PLURALS = {"person": "people", "fish": "fish", "child": "children", "pokemon": "pokemon"}


class Game(SolvedGame):
    """A game of twenty questions: a tree that identifies items, with its metrics.

    `identify` returns one, and `Player` plays it.

    Attributes
    ----------
    average, worst : float
        The mean and the maximum number of questions per game, or their cost under `costs`.
    lower_bound : float
        A lower bound on the objective of any tree.
    proven : bool
        Whether the tree reaches `lower_bound`.
    complete : bool
        False if the tree reached its size cap, so that later questions are chosen during play.
    information_bound : float
        The entropy, in bits, of the separable groups of items.
    one_at_a_time : tuple of (float, float)
        The `average` and `worst` of guessing items by descending frequency.
    questions : dict of str to float
        Each item's number of questions.
    inseparable : list of list of str
        The groups of items that no question separates.
    droppable : list of str or None
        The columns of which any one can be removed without merging items.
    enough : list of str or None
        A minimal set of columns that separates the same items.
    items : ItemTable
        The items' names, frequencies and encoded features.
    tree : GameTree
        The splits, over the feature codes of `items`.
    noun : str
        What the items are called, in the plural.
    model : Model
        The tree and the items as a model, to save, draw, export or predict with.
    config : SearchConfig
        The objective and the search's settings.
    solution : Solution
        The solver's per-node statistics and bound.

    Examples
    --------
    >>> import askwood
    >>> game = askwood.identify("examples/animals.csv", "animal")
    >>> game.average, game.worst, game.inseparable
    (4.0625, 5, [])
    """

    def save(self, directory: PathLike) -> list[Path]:
        """Write model.askwood, report.html and game.html, either all or none.

        Parameters
        ----------
        directory : str or path-like
            The output directory, which is created if necessary.

        Returns
        -------
        list of Path
            The files written. A table that is too large for a page has no game.html.
        """
        from askwood.visualization.game.page import (
            MAX_PAGE_SIZE,
            estimate_page_size,
            render_game_page,
        )
        from askwood.visualization.game.report import render_game_report

        has_game_page = estimate_page_size(self.items) <= MAX_PAGE_SIZE
        contents = {
            MODEL_FILE: dump_model_bytes(self.model),
            "report.html": render_game_report(
                self, "game.html" if has_game_page else None
            ).encode(),
        }
        if has_game_page:
            contents["game.html"] = render_game_page(self.model).encode()
        else:
            emit_warning("The table is too large for a game page. Play it with 'askwood play'.")
        return write_outputs(directory, contents)

    def __str__(self) -> str:
        from askwood.visualization.game.summary import format_game_summary

        return format_game_summary(self)

    def __repr__(self) -> str:
        figures = f"average={self.average:.4g}, worst={self.worst:.4g}, proven={self.proven}"
        return f"Game({len(self.items.names)} {self.noun}, {figures})"


def identify(
    data: Any,
    name: str,
    *,
    optimal: bool = False,
    objective: str = "average",
    time_limit: float = 10.0,
    frequency: str | None = None,
    costs: Mapping[str, float] | None = None,
    numbers: str = "last",
    blanks: str = "unknown",
    ties: str = "first",
    random_state: int = 0,
    ignore: Iterable[str] = (),
    use: Iterable[str] = (),
    noun: str | None = None,
    **reading: Any,
) -> Game:
    """Build the tree of yes/no questions that identifies any item in a table.

    Parameters
    ----------
    data : str, path-like, data frame or dict
        A table with a row for each item and a column for each trait.
    name : str
        The column of item names, which must be unique.
    optimal : bool, default=False
        Search for the best tree by branch and bound. Otherwise each split is the greedy one,
        whose worse answer leaves the least weight.
    objective : {"average", "worst"}, default="average"
        The cost that the search minimizes and that `lower_bound` bounds.
    time_limit : float, default=10.0
        The maximum search time in seconds, after which the best tree found is returned.
    frequency : str or None, default=None
        A column of item weights: how often each item is the answer. Zero excludes an item.
    costs : mapping of str to float or None, default=None
        The cost of a question about each named column. Other columns cost 1.
    numbers : {"last", "always", "never"}, default="last"
        When to split on numbers and dates. "last" is only where no other column separates items.
    blanks : {"unknown", "none"}, default="unknown"
        Whether a missing value fits both answers, or is a value of its own.
    ties : {"first", "last", "random"}, default="first"
        Which of equally good columns to use, in order of name.
    random_state : int, default=0
        The seed for ``ties="random"``.
    ignore : iterable of str, default=()
        Columns to exclude.
    use : iterable of str, default=()
        Columns to keep that would be excluded, such as free text.
    noun : str or None, default=None
        What to call the items, in the plural. None derives it from `name`.
    **reading : dict
        The options of `read_table`, among them `wordings`, a file of question wordings.

    Returns
    -------
    Game
        The tree and its metrics.

    Examples
    --------
    >>> import askwood
    >>> game = askwood.identify("examples/animals.csv", "animal", optimal=True)
    >>> game.average, game.worst, game.proven
    (4.0625, 5, True)
    """
    check_choice("objective", objective, ("average", "worst"))
    if time_limit != math.inf:
        check_number("time_limit", time_limit, 0, above=True)
    params = EncodingParams(numbers, blanks, ties, random_state)
    options = ReadOptions.from_keywords(identify, reading)
    ignored = [*_as_list(ignore), *_as_list(frequency or ())]
    table = load_table(data, options, items=name, ignore=ignored, use=use)
    name = str(table.items)
    names = _read_item_names(table.frame[name])
    weights = np.ones(len(names))
    if frequency is not None:
        weights = _read_frequencies(
            table.frame[find_column_name(frequency, table.column_options)], names
        )
    if not table.feature_names:
        raise _make_no_split_error(name, params, table.excluded_columns)
    schema, X = table.describe()
    if not weights.all():
        emit_warning(
            f"Left out {np.count_nonzero(weights == 0):,} of the items for a frequency of zero."
        )
        is_included = weights > 0
        X = X[is_included]
        names = names[is_included]
        weights = weights[is_included]
    if len(names) < 2:
        raise AskwoodError("A game needs at least two items to tell apart. Add more rows.")
    items = make_item_table(schema, X, names, weights, _resolve_costs(costs or {}, table), params)
    if not _has_split(items):
        raise _make_no_split_error(name, params, table.excluded_columns)
    if blanks == "unknown" and (unusable := [c for c in schema.columns if _has_single_value(c)]):
        emit_warning(
            f"{unusable[0].name!r} has one answer and blanks, so it is never asked. {BLANKS_HINT}"
        )

    config = SearchConfig(optimal, objective == "worst", time_limit)
    solution = solve_game(items.features, items.weights, config)
    noun = noun or _pluralize_noun(name)
    model = encode_game(GameDefinition(items, solution.tree, noun), solution.statistics, name)
    return Game(items, solution.tree, noun, replace(model, texts=table.texts), config, solution)


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _read_item_names(column: pl.Series) -> np.ndarray:
    if column.dtype.is_float():
        column = column.fill_nan(None)
    names = column.cast(pl.String).str.strip_chars().fill_null("")
    if (names == "").any():
        raise AskwoodError(
            f"Item {names.index_of('') + 1} has no name in column {column.name!r}. "  # type: ignore[operator]
            "Name it, or remove its row."
        )
    if names.n_unique() < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        first, second = (names == repeated).arg_true().head(2) + 1
        raise AskwoodError(
            f"Items {first} and {second} are both called {repeated!r} in column {column.name!r}. "
            "Give each item its own name, or choose another column."
        )
    name_list = names.to_list()
    max_length = max(map(len, name_list), default=0)
    check_limit("characters in an item's name", max_length, MAX_NAME_LENGTH, "Shorten it.")
    return np.array(name_list, str)


def _read_frequencies(column: pl.Series, names: np.ndarray) -> np.ndarray:
    numeric = column if column.dtype.is_numeric() else column.cast(pl.String)
    weights = numeric.cast(pl.Float64, strict=False).to_numpy(writable=True)
    if len(invalid_indices := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        value = column[int(invalid_indices[0])]
        raise AskwoodError(
            f"The frequency of {str(names[invalid_indices[0]])!r} in column {column.name!r} is "
            f"{'blank' if value is None else repr(value)}. Give a number that is zero or more."
        )
    if weights.any():
        _check_dynamic_range(f"frequencies in column {column.name!r}", weights[weights > 0])
    return weights


def _resolve_costs(costs_by_name: Mapping[str, float], table: Table) -> np.ndarray:
    costs = dict.fromkeys(table.column_options, 1.0)
    for name, cost in costs_by_name.items():
        costs[find_column_name(name, table.column_options)] = check_number(
            f"The cost of {name!r}", cost, 0, above=True
        )
    values = np.array([costs[name] for name in table.feature_names])
    _check_dynamic_range("costs", values)
    return values


def _check_dynamic_range(description: str, values: np.ndarray) -> None:
    low, high = values.min(), values.max()
    if high / MAX_RATIO > low or not 1e-100 < high < 1e100:
        raise AskwoodError(
            f"The {description} range from {low:g} to {high:g}, which is too wide to sum. "
            "Rescale them towards 1."
        )


def _has_split(items: ItemTable) -> bool:
    rows = (items.features.codes[feature] for feature in items.features.search_order)
    return any(((codes >= 0) & (codes < codes.max())).any() for codes in rows)


def _has_single_value(column: Column) -> bool:
    return column.missing_count > 0 and np.count_nonzero(column.counts) == 1


def _make_no_split_error(
    name: str, params: EncodingParams, excluded_columns: Mapping[str, str]
) -> AskwoodError:
    hints = ["Add a column in which they differ."]
    if params.blanks == "unknown":
        hints.append(BLANKS_HINT)
    if params.numbers == "never":
        hints.append("Numbers are excluded by `numbers='never'`.")
    if excluded_columns:
        hints.append(f"Left out: {', '.join(map(repr, list(excluded_columns)[:5]))}.")
    return AskwoodError(f"No trait tells any two items in {name!r} apart. {' '.join(hints)}")


def _pluralize_noun(name: str) -> str:
    """Return "animals" for a column called "animal" or "animal_name"."""
    words = [word for word in name.lower().replace("_", " ").split() if word not in GENERIC_WORDS]
    if len(words) != 1 or not (words[0].isascii() and words[0].isalpha()) or len(words[0]) < 3:
        return "items"
    if (word := words[0]) in PLURALS or (word.endswith("s") and not word.endswith(("ss", "us"))):
        return PLURALS.get(word, word)
    if word.endswith("y") and word[-2] not in "aeiou":
        return f"{word[:-1]}ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")
