"""Exact SHAP values: each column's contribution to a row's raw score, relative to the mean."""

import functools
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from askwood.data.offsets import get_offsets, make_marginal_rows
from askwood.data.schema import Kind
from askwood.data.sparse import SparseMatrix, check_dense_size
from askwood.inspection.columns import distribute_groups, format_column_values, group_features
from askwood.inspection.tree_shap import (
    Quadrature,
    add_block_shap,
    allocate_path,
    compute_quadrature,
)
from askwood.inspection.tree_shap_row import (
    WORKSPACE_FIELD_COUNT,
    SplitTable,
    add_row_shap,
    build_split_table,
)
from askwood.model.model import Model, as_model
from askwood.model.prediction.traversal import compute_node_depths
from askwood.utils.errors import AskwoodError
from askwood.utils.progress import track_progress
from askwood.utils.threads import check_cancelled, parallel_map, resolve_thread_count

MAX_ROWS_ONE_BY_ONE = 7  # up to this many, the single-row kernel is faster than the block kernel
MAX_BLOCK_ROWS = 256
MAX_WORKSPACE_VALUES = 2**23  # floats per thread; deep or wide trees get smaller blocks
NODES_PER_CALL = 50_000  # bounds the delay before Ctrl-C is handled
MIN_WORK_PER_THREAD = 100_000  # in rows x nodes


@dataclass(frozen=True, eq=False, repr=False)
class ShapValues:
    """The result of `shap_values`. NumPy converts it to `values`.

    `base_values + values.sum(axis=1)` is each row's raw score, before the inverse link.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns) or (n_rows, n_columns, n_classes)
        The contribution of each source column. With two classes, it is to the last class.
    base_values : ndarray of shape (n_rows,) or (n_rows, n_classes)
        The mean raw score in training.
    model : Model
        The explained model.
    encoded : ndarray of shape (n_rows, n_features)
        The explained rows, as the model encodes them.
    """

    values: np.ndarray
    base_values: np.ndarray
    model: Model
    encoded: np.ndarray

    @property
    def feature_names(self) -> list[str]:
        """The names of the source columns."""
        return list(self.model.schema.names)

    @functools.cached_property
    def data(self) -> np.ndarray:
        """The rows as (n_rows, n_columns) numbers: a level's index, a multi-select's count."""
        *starts, stop = self.model.schema.feature_offsets
        sources = self.encoded[:, :stop] if self.model.schema.derived else self.encoded
        return np.add.reduceat(sources, starts, axis=1, dtype=np.float64)

    @functools.cached_property
    def display_data(self) -> np.ndarray:
        """`data` with levels and dates as text. A column that no split uses is "unused"."""
        display = self.data.astype(object)
        for index, column in enumerate(self.model.schema.columns):
            if index not in self.model.used_columns:
                display[:, index] = "unused"
            elif column.kind not in (Kind.NUMBER, Kind.INTEGER):
                display[:, index] = format_column_values(self.model, index, self.encoded)
        return display

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return self.values.shape

    def to_shap(self) -> Any:
        """Convert the values for the plots of the `shap` package.

        Returns
        -------
        shap.Explanation
            The same values, base values, data and names.
        """
        try:
            from shap import Explanation
        except ImportError as error:
            raise AskwoodError("This needs the shap package: pip install shap") from error
        classes = self.model.target.output_names or self.model.target.classes
        return Explanation(
            self.values,
            self.base_values,
            self.data,
            np.frompyfunc(_protect_trailing_zeros, 1, 1)(self.display_data),
            feature_names=self.feature_names,
            output_names=list(map(str, classes)) if self.values.ndim == 3 else None,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"ShapValues(rows={self.shape[0]}, columns={self.shape[1]})"


def _protect_trailing_zeros(value: Any) -> Any:
    """shap's bar plot strips trailing zeros from any text, which would turn "2010" into "201"."""
    return f"{value} " if isinstance(value, str) and value.endswith("0") else value


class TreeExplainer:
    """The part of a model's TreeSHAP computation that does not depend on the rows.

    The players are the groups of `group_features`. The columns of a group share its value equally.
    """

    def __init__(self, model: Model) -> None:
        scored_model = model.expand_label_leaves()
        trees = self._trees = scored_model.trees
        self._set_index = model.predictor.index
        self._feature_groups, self._fractions = group_features(model)
        self.group_count = sum(self._fractions.shape)
        self._blend = model.missing == "blend"
        all_missing = make_marginal_rows(model.schema, 1)
        self.base_values = scored_model.compute_raw_scores(all_missing, missing="blend")
        depths = np.maximum.reduceat(compute_node_depths(trees), trees.node_start[:-1])
        node_counts = np.diff(trees.node_start)
        self._max_depth = int(depths.max(initial=0))
        self._max_node_count = int(node_counts.max(initial=0))
        # Batches of tree indices, each with a quadrature that is exact for those trees.
        self._batches: list[tuple[np.ndarray, Quadrature]] = []
        point_counts = (np.minimum(depths, len(model.used_columns) + len(self._fractions)) + 1) // 2
        for point_count in np.unique(point_counts[point_counts > 0]).tolist():
            tree_indices = np.flatnonzero(point_counts == point_count)
            batch_indices = np.cumsum(node_counts[tree_indices]) // NODES_PER_CALL
            batches = np.split(tree_indices, np.flatnonzero(np.diff(batch_indices)) + 1)
            self._batches += [(batch, compute_quadrature(point_count)) for batch in batches]

    def compute_values(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return the SHAP values of the encoded rows `X`, as (rows, columns, outputs)."""
        values = np.zeros((len(X), self.group_count, self.base_values.shape[1]))
        if len(X) <= MAX_ROWS_ONE_BY_ONE:
            for row, out in zip(np.array(X, np.float64, order="C"), values, strict=True):
                self._explain_row(row, out)
        elif self._batches:
            self._explain_blocks(X, values, None, n_jobs)
        return distribute_groups(values, self._fractions, 1)

    def compute_interactions(self, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return (rows, columns, columns, outputs) interactions, with zeros on the diagonal."""
        values = np.zeros((len(X), self.group_count, self.base_values.shape[1]))
        interactions = np.zeros((len(X), self.group_count, *values.shape[1:]))
        if self._batches:
            self._explain_blocks(X, values, interactions, n_jobs)
        if len(self._fractions):  # a combined group's main effect is partly an interaction
            diagonal = np.arange(self.group_count)
            interactions[:, diagonal, diagonal] = values - interactions.sum(axis=2)
            for axis in (1, 2):
                interactions = distribute_groups(interactions, self._fractions, axis)
            diagonal = np.arange(interactions.shape[1])
            interactions[:, diagonal, diagonal] = 0
        return interactions

    @functools.cached_property
    def _split_table(self) -> SplitTable:
        return build_split_table(self._trees, self._feature_groups)

    def _explain_row(self, row: np.ndarray, out: np.ndarray) -> None:
        model_arrays = (self._trees, self._set_index, self._split_table)
        workspace = np.ones((WORKSPACE_FIELD_COUNT, self._max_node_count))
        for tree_indices, quadrature in self._batches:
            check_cancelled()
            add_row_shap(*model_arrays, tree_indices, row, self._blend, quadrature, workspace, out)

    def _explain_blocks(
        self, X: np.ndarray, values: np.ndarray, interactions: np.ndarray | None, n_jobs: int | None
    ) -> None:
        model_arrays = (self._trees, self._set_index, self._feature_groups)
        width = int(self._trees.width.max())
        point_count = len(self._batches[-1][1].points)
        useful_thread_count = 1 + len(X) * len(self._trees.feature) // MIN_WORK_PER_THREAD
        thread_count = min(resolve_thread_count(n_jobs), useful_thread_count)
        capacity = MAX_WORKSPACE_VALUES // ((self._max_depth + 1) * (width + 1) * point_count)
        if interactions is not None:
            capacity = min(capacity, MAX_WORKSPACE_VALUES // math.prod(interactions.shape[1:]))
        block_size = max(1, min(MAX_BLOCK_ROWS, capacity, math.ceil(len(X) / thread_count)))

        def explain_block(start: int) -> None:
            features = np.array(X[start : start + block_size].T, np.float64, order="C")
            row_count = features.shape[1]
            path = allocate_path(self._max_depth, self.group_count, width, point_count, row_count)
            out = np.zeros((*values.shape[1:], row_count))
            pair_out = None if interactions is None else np.zeros((self.group_count, *out.shape))
            for batch, quadrature in self._batches:
                add_block_shap(
                    *model_arrays, batch, features, self._blend, quadrature, path, out, pair_out
                )
                advance(row_count * len(batch))
            values[start : start + block_size] = out.transpose(2, 0, 1)
            if interactions is not None and pair_out is not None:
                symmetric = (pair_out + pair_out.swapaxes(0, 1)) / 2
                interactions[start : start + block_size] = symmetric.transpose(3, 0, 1, 2)

        tree_count = sum(len(batch) for batch, _ in self._batches)
        with track_progress("Explaining", len(X) * tree_count) as advance:
            parallel_map(explain_block, range(0, len(X), block_size), thread_count)


_explainer_cache: weakref.WeakKeyDictionary[Model, TreeExplainer] = weakref.WeakKeyDictionary()


def get_explainer(model: Model) -> TreeExplainer:
    if (explainer := _explainer_cache.get(model)) is None:
        explainer = _explainer_cache[model] = TreeExplainer(model)
    return explainer


def shap_values(model: Any, data: Any, *, n_jobs: int | None = None) -> ShapValues:
    """Compute exact path-dependent TreeSHAP values, one for each source column.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    data : frame, array of shape (n_rows, n_columns), or dict
        The rows to explain. A dict is one row.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Returns
    -------
    ShapValues
        `values` has shape (n_rows, n_columns), with a last axis of classes if there are more than
        two, or of outputs if there are several. `base_values + values.sum(axis=1)` is each row's
        raw score.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor().fit([[1], [2], [3], [4]], [10, 10, 20, 20])
    >>> explanation = askwood.shap_values(tree, [[4]])
    >>> explanation.base_values.tolist(), explanation.values.tolist()
    ([15.0], [[5.0]])
    """
    model = as_model(model)
    return compute_shap_values(model, model.encode(data), n_jobs)


def compute_shap_values(model: Model, X: np.ndarray, n_jobs: int | None = None) -> ShapValues:
    """Explain rows that are already encoded."""
    explainer = get_explainer(model)
    if isinstance(X, SparseMatrix):
        check_dense_size("SHAP", (*X.shape, len(model.base)), "Explain fewer rows at a time.")
    schema = model.schema
    offsets = get_offsets(schema, X)
    values = explainer.compute_values(X, n_jobs)
    if offsets is not None:
        values[:, schema.names.index(str(schema.offset_column)), 0] = offsets - schema.offset_mean
    base_values = explainer.base_values.repeat(len(X), axis=0)
    if values.shape[2] == 1:
        return ShapValues(values[:, :, 0], base_values[:, 0], model, X)
    return ShapValues(values, base_values, model, X)
