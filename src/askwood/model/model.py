"""The model that every learner produces and everything else consumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from askwood.data.encoding import encode_features
from askwood.data.frames import split_into_batches
from askwood.data.offsets import get_offsets
from askwood.data.schema import Kind, Schema, Target, Task
from askwood.data.target import check_single_target
from askwood.model.conformal import (
    DEFAULT_COVERAGE,
    Calibration,
    DeferredCalibration,
    check_calibration_target,
    compute_checksum,
    read_calibration,
    remove_calibration,
)
from askwood.model.estimator_protocol import FittedEstimatorMixin
from askwood.model.prediction.dask import is_dask, predict_lazily, reject_dask_input
from askwood.model.prediction.probabilities import compute_probabilities
from askwood.model.redaction import redact_schema
from askwood.model.serialization import MODEL_KEYS, build_header, collect_arrays, write_archive
from askwood.model.survival import get_baseline_hazard
from askwood.model.trees import LEAF, Trees
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.files import PathLike, replace_atomically
from askwood.utils.limits import MAX_CLASSES, check_limit
from askwood.utils.state import PortableState

if TYPE_CHECKING:
    from askwood.model.prediction.predictor import Predictor

MISSING_STRATEGIES = ("learned", "blend")
# Below this many elements, converting an array to float64 beats compiling kernels for its dtype.
MIN_ZERO_COPY_SIZE = 200_000
REJECTS_SPARSE_KEY = "rejects_sparse"  # of `Model.extras`


class Link(StrEnum):
    """The link function between raw scores and predictions."""

    IDENTITY = "identity"  # the raw scores are the regression value or the probabilities
    LOGISTIC = "logistic"
    SOFTMAX = "softmax"
    EXP = "exp"
    LABEL = "label"  # the raw score is a class index; see `Model.has_label_leaves`


@dataclass(frozen=True)
class Evaluation:
    """A model's score on held-out rows.

    Attributes
    ----------
    metric : str
        The name of the metric.
    score : float
        The metric's value.
    interval : tuple of (float, float)
        The 95% confidence interval of `score`.
    baseline : float
        The score of a constant prediction.
    n_rows : int
        The number of held-out rows.
    """

    metric: str
    score: float
    interval: tuple[float, float]
    baseline: float
    n_rows: int


@dataclass(frozen=True, eq=False, repr=False)
class Model(FittedEstimatorMixin, PortableState):
    """An immutable tree ensemble: ``prediction = inverse_link(base + sum of leaf values)``.

    Get one from a fitted estimator's ``model_``, from `learn`, `load` or `from_model`. If it has an
    `offset_column`, that column's value is added before the inverse link too.

    Parameters
    ----------
    schema : Schema
        The input columns, and the features derived from them.
    target : Target
        The target's name and its class labels, which are empty for regression.
    trees : Trees
        All trees, as parallel arrays.
    base : ndarray of shape (output_count,)
        The initial raw score, as float64.
    link : Link
        The link function.
    learner : str
        The algorithm that produced the model: "tree", "optimal", "forest", "boost", "oblivious",
        "blend", "identify", "additive" or "scorecard".
    missing : {"learned", "blend"}, default="learned"
        The default routing of a missing value: to the child learned in training, or to both
        children in proportion to their training weights.
    decision_threshold : float, default=0.5
        In binary classification, the last class is predicted above this probability.
    evaluation : Evaluation or None, default=None
        The score on held-out rows.
    texts : mapping of str to object, optional
        The title, introduction and other text of the quiz page, as JSON values.
    extras : mapping of str to ndarray, optional
        Arrays that `predict` does not use, such as a single tree's ``"impurity"`` by node.
    deferred_calibration : object, optional
        Computes `calibration` on first use. It is never saved or pickled.

    Examples
    --------
    >>> import askwood
    >>> X, y = {"age": [20, 30, 40, 50]}, ["no", "no", "yes", "yes"]
    >>> model = askwood.TreeClassifier().fit(X, y).model_
    >>> model.depth, model.n_leaves
    (1, 2)
    >>> model.predict({"age": [25, 45]}).tolist()
    ['no', 'yes']
    """

    schema: Schema
    target: Target
    trees: Trees
    base: np.ndarray
    link: Link
    learner: str
    missing: str = "learned"
    decision_threshold: float = 0.5
    evaluation: Evaluation | None = None
    texts: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    deferred_calibration: DeferredCalibration | None = None

    @cached_property
    def classes(self) -> np.ndarray | None:
        """The class labels in the order of `predict_proba`'s columns, or None for regression."""
        labels = self.target.classes
        has_mixed_types = len(set(map(type, labels))) > 1
        return np.array(labels, object if has_mixed_types else None) if labels else None

    @cached_property
    def predictor(self) -> Predictor:
        """The traversal kernels and their lookup tables, built on first use."""
        from askwood.model.prediction.predictor import Predictor

        return Predictor(self.trees, self.schema.category_counts)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The held-out scores behind `predict_interval` or `predict_set`, if there are any."""
        deferred = self.deferred_calibration
        if deferred and deferred.leaf_values is self.trees.value:
            calibration: Calibration | None = deferred.resolve(self)
        else:
            calibration = read_calibration(self.extras)
        if calibration and calibration.checksum == compute_checksum(self.base, self.trees):
            return calibration
        return None

    @cached_property
    def _noise_predictor(self) -> Predictor | None:
        from askwood.model.prediction.predictor import Predictor

        trees = self.calibration.noise_trees if self.calibration else None
        return None if trees is None else Predictor(trees, self.schema.category_counts)

    @cached_property
    def used_features(self) -> frozenset[int]:
        """The indices of the features that some split uses, and of any offset."""
        is_used = np.zeros(len(self.schema.features) + 1, bool)  # LEAF indexes the extra element
        is_used[self.trees.feature] = True
        if self.schema.offset_feature is not None:
            is_used[self.schema.offset_feature] = True
        return frozenset(np.flatnonzero(is_used[:LEAF]).tolist())

    @cached_property
    def used_columns(self) -> frozenset[int]:
        """The schema indices of the source columns that `used_features` read."""
        features = self.schema.features
        return frozenset(source for i in self.used_features for source in features[i].sources)

    @property
    def offset_column(self) -> str | None:
        """The name of the input column that is added to the raw score, or None."""
        return self.schema.offset_column

    @property
    def depth(self) -> int:
        """The maximum depth of any tree."""
        from askwood.model.prediction.traversal import compute_node_depths

        return int(compute_node_depths(self.trees).max(initial=0))

    @property
    def n_leaves(self) -> int:
        """The total number of leaves in all trees."""
        return self.trees.n_leaves

    @property
    def has_label_leaves(self) -> bool:
        """Whether the model is one tree whose leaves hold a class index, as a game's tree is.

        Such a tree stores one value per node for any number of classes. Its raw scores cannot be
        added or averaged; `expand_label_leaves` returns a model whose scores can.
        """
        return self.link is Link.LABEL

    @property
    def has_probabilities(self) -> bool:
        """Whether the model estimates class probabilities, and not only a value or a label."""
        return bool(self.target.classes) and not self.has_label_leaves

    @property
    def raw_decision_threshold(self) -> float:
        """`decision_threshold` on the scale of the raw scores."""
        if self.link is Link.LOGISTIC:
            return float(np.log(self.decision_threshold / (1 - self.decision_threshold)))
        return self.decision_threshold

    def predict(
        self, data: Any, *, missing: str | None = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Predict a class label or a regression value for each row.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows. Columns are matched by name if they have names. A dict of scalars is one
            row. A Dask collection gives a lazy result.
        missing : {"learned", "blend"} or None, default=None
            The routing of missing values. None uses the model's `missing`.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            The predictions, with one column per output if there are several.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3]).model_
        >>> model.predict({"age": [25, None]}, missing="blend").tolist()
        [1.0, 2.0]
        """
        if is_dask(data):
            return predict_lazily(self, data, False, missing)
        return self.predict_labels(self.predict_scores(data, missing=missing, n_jobs=n_jobs))

    def predict_proba(
        self, data: Any, *, missing: str | None = None, n_jobs: int | None = None
    ) -> Any:
        """Predict the probability of each class for each row.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, as for `predict`.
        missing : {"learned", "blend"} or None, default=None
            The routing of missing values. None uses the model's `missing`.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, class_count), or list of ndarray
            The probabilities, in the order of `classes`. A multi-label model returns a list with
            one such array per output.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeClassifier().fit({"age": [20, 30, 40, 50]}, [0, 0, 1, 1]).model_
        >>> model.predict_proba({"age": 25}).tolist()
        [[1.0, 0.0]]
        """
        if self.classes is None:
            raise AskwoodError("This model predicts a number, not classes. Use predict.")
        if is_dask(data):
            return predict_lazily(self, data, True, missing)
        scores = self.predict_scores(data, missing=missing, n_jobs=n_jobs)
        if self.target.is_multi_output:
            probabilities = self.apply_inverse_link(scores)
            return [np.column_stack((1 - positive, positive)) for positive in probabilities.T]
        return apply_inverse_link(self.link, scores, len(self.classes), n_jobs)

    def predict_interval(
        self, data: Any, coverage: float = DEFAULT_COVERAGE, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Predict a conformal interval for each row, which is wider where the data is noisier.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        coverage : float, default=0.9
            The fraction of new rows whose target is in its interval.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, 2)
            The lower and upper limits.

        Examples
        --------
        >>> import askwood
        >>> X = {"age": [value % 10 for value in range(300)]}
        >>> y = [10 * (value % 10) + value % 3 for value in range(300)]
        >>> model = askwood.BoostRegressor().fit(X, y).model_
        >>> model.predict_interval({"age": 4}).round().tolist()
        [[40.0, 42.0]]
        """
        reject_dask_input(data, "predict_interval", "Use map_partitions.")
        return self.compute_intervals(self.encode(data, n_jobs), coverage, n_jobs=n_jobs)

    def predict_set(
        self, data: Any, coverage: float = DEFAULT_COVERAGE, *, n_jobs: int | None = None
    ) -> np.ndarray:
        """Predict a conformal set of classes for each row, which includes the most probable one.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        coverage : float, default=0.9
            The minimum fraction of new rows whose class is in its set.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            Whether each of `classes` is in the row's set.

        Examples
        --------
        >>> import askwood
        >>> X, y = {"floor": [0, 0, 1, 1] * 50}, ["a", "b", "c", "c"] * 50
        >>> model = askwood.BoostClassifier().fit(X, y).model_
        >>> model.classes[model.predict_set({"floor": 0})[0]].tolist()
        ['a', 'b']
        """
        reject_dask_input(data, "predict_set", "Use map_partitions.")
        calibration = self._get_calibration("predict_set", Task.CLASSIFICATION)
        return calibration.compute_sets(self.predict_proba(data, n_jobs=n_jobs), coverage)

    def compute_intervals(
        self,
        X: np.ndarray,
        coverage: float,
        *,
        missing: str | None = None,
        n_jobs: int | None = None,
    ) -> np.ndarray:
        """Compute the prediction intervals of an encoded matrix.

        Parameters
        ----------
        X : ndarray of shape (row_count, feature_count)
            The result of `encode`.
        coverage : float
            The fraction of new rows whose target is in its interval.
        missing : {"learned", "blend"} or None, default=None
            The routing of missing values. None uses the model's `missing`.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, 2)
            The lower and upper limits.
        """
        calibration = self._get_calibration("predict_interval", Task.REGRESSION)
        scales = np.ones(len(X))
        if predictor := self._noise_predictor:
            scales = predictor.compute_scores(calibration.scale[:1], X, False, n_jobs)[:, 0]
        scores = self.compute_raw_scores(X, missing=missing, n_jobs=n_jobs)
        return calibration.compute_intervals(self.apply_inverse_link(scores), scales, coverage)

    def predict_survival(self, data: Any, times: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Predict survival curves, with the model of a `BoostSurvival`.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        times : array-like of shape (time_count,)
            The times at which to evaluate the curves, in the unit of the training times.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, time_count)
            The probability of no event up to and including each time.
        """
        baseline = get_baseline_hazard(self.extras)
        reject_dask_input(data, "predict_survival")
        return baseline.compute_survival(self.predict_scores(data, n_jobs=n_jobs)[:, 0], times)

    def predict_median_time(self, data: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Predict when each survival curve reaches 0.5, with the model of a `BoostSurvival`.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count,)
            The median times. Infinity means later than the last event in training.
        """
        baseline = get_baseline_hazard(self.extras)
        reject_dask_input(data, "predict_median_time")
        return baseline.compute_median_times(self.predict_scores(data, n_jobs=n_jobs)[:, 0])

    def predict_scores(
        self, data: Any, *, missing: str | None = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Predict raw scores: the sum of `base`, the leaf values and any offset, before the link.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        missing : {"learned", "blend"} or None, default=None
            The routing of missing values. None uses the model's `missing`.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, output_count)
            One column for regression or binary classification, and otherwise one per class or
            per output.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3]).model_
        >>> model.predict_scores({"age": [25, 45]}).tolist()
        [[1.0], [3.0]]
        """
        if self.schema.has_words and (
            batches := split_into_batches(data, len(self.schema.features))
        ):
            encoded = (self.encode(batch, n_jobs) for batch in batches)
            return np.concatenate(
                [self.compute_raw_scores(X, missing=missing, n_jobs=n_jobs) for X in encoded]
            )
        X = data if self._can_skip_encoding(data) else self.encode(data, n_jobs)
        return self.compute_raw_scores(X, missing=missing, n_jobs=n_jobs)

    def apply(self, data: Any, *, n_jobs: int | None = None) -> np.ndarray:
        """Return the leaf that each row reaches in each tree.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows, in memory.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, tree_count)
            Node indices, counted from each tree's root.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3]).model_
        >>> model.apply({"age": [25, 45]}).tolist()
        [[1], [2]]
        """
        return self.predictor.find_leaves(self.encode(data, n_jobs), n_jobs)

    def save(self, path: PathLike) -> None:
        """Write the model file atomically, without the values of columns that no split uses.

        Parameters
        ----------
        path : str or path-like
            The destination, by convention ending in ``.askwood``. An existing file is replaced.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3]).model_
        >>> model.save("ages.askwood")
        >>> askwood.load("ages.askwood").n_leaves
        2
        """
        with replace_atomically(path) as temporary_path:
            write_archive(temporary_path, *self.redact().serialize())

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Convert the model to the plain data of its file, without redaction.

        Returns
        -------
        header : dict
            The contents of ``header.json``, except the arrays' layouts.
        arrays : dict of str to ndarray
            The other archive members, by name.
        """
        header = build_header({name: getattr(self, name) for name in MODEL_KEYS.values()})
        extras = self._collect_extras(allow_refit=True)
        return header, collect_arrays(self.base, self.trees, extras, self.target.name)

    def encode(self, data: Any, n_jobs: int | None = None) -> np.ndarray:
        """Encode rows as the numeric feature matrix that the trees read.

        Parameters
        ----------
        data : data frame, dict or array-like of shape (row_count, column_count)
            The rows. Only `used_columns` are required.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, feature_count)
            Numbers and category indices, with NaN for a missing value or an unseen category.
        """
        X = encode_features(data, self.schema, self.used_columns, n_jobs)
        self._check_sparse_support(X)
        return X

    def compute_raw_scores(
        self, X: np.ndarray, *, missing: str | None = None, n_jobs: int | None = None
    ) -> np.ndarray:
        """Compute the raw scores of an encoded matrix.

        Parameters
        ----------
        X : ndarray of shape (row_count, feature_count)
            The result of `encode`.
        missing : {"learned", "blend"} or None, default=None
            The routing of missing values. None uses the model's `missing`.
        n_jobs : int or None, default=None
            The number of threads. None uses the available cores.

        Returns
        -------
        ndarray of shape (row_count, output_count)
            The scores before the inverse link.
        """
        missing = missing or self.missing
        if missing != "learned":
            check_choice("missing", missing, MISSING_STRATEGIES)
            if self.has_label_leaves:
                raise AskwoodError(
                    "A game's answers cannot be blended. Play it to say 'don't know'."
                )
        offsets = get_offsets(self.schema, X)
        scores = self.predictor.compute_scores(self.base, X, missing == "blend", n_jobs)
        return scores if offsets is None else scores + offsets[:, None]

    def apply_inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """Convert raw scores to class probabilities or regression values.

        Parameters
        ----------
        scores : ndarray of shape (row_count, output_count)
            Raw scores.

        Returns
        -------
        ndarray of shape (row_count, class_count) or (row_count,)
            Probabilities for classification, or values for regression. A multi-output model
            returns (row_count, output_count): values, or the probabilities of the last class.
        """
        if self.target.is_multi_output:
            values = apply_inverse_link(self.link, scores.reshape(-1, 1), len(self.target.classes))
            return (values[:, 1] if self.target.classes else values).reshape(scores.shape)
        return apply_inverse_link(self.link, scores, len(self.target.classes))

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        """Convert raw scores to class labels or regression values.

        Parameters
        ----------
        scores : ndarray of shape (row_count, output_count)
            Raw scores.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            The predictions.
        """
        if self.classes is None:
            return self.apply_inverse_link(scores)
        return self.classes[self.predict_class_indices(scores)]

    def predict_class_indices(self, scores: np.ndarray) -> np.ndarray:
        """Convert raw scores to indices into `classes`. A tie goes to the lower index.

        Parameters
        ----------
        scores : ndarray of shape (row_count, output_count)
            Raw scores.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            The index of each row's predicted class.
        """
        if self.target.is_multi_output:
            return (scores > self.raw_decision_threshold).astype(np.intp)
        if self.has_label_leaves:
            return scores[:, 0].astype(np.intp)
        if len(self.target.classes) == 2:
            return (scores[:, 0] > self.raw_decision_threshold).astype(np.intp)
        return scores.argmax(axis=1)

    def select_output(self, output: str | int) -> Model:
        """Return the single-output model of one output of a multi-output model.

        Parameters
        ----------
        output : str or int
            One of ``target.output_names``, or an index into them.

        Returns
        -------
        Model
            A model with the same splits, which predicts that column of `predict`.

        Examples
        --------
        >>> import askwood
        >>> y = {"height": [1, 1, 3, 3], "mass": [10, 10, 50, 50]}
        >>> model = askwood.TreeRegressor().fit({"age": [20, 30, 40, 50]}, y).model_
        >>> model.select_output("mass").predict({"age": [25, 45]}).tolist()
        [10.0, 50.0]
        """
        names = self.target.output_names
        if not names:
            raise AskwoodError("This model has one output, so there is no `output` to select.")
        if isinstance(output, int | np.integer) and 0 <= output < len(names):
            output = names[output]
        check_choice("output", output, names)
        index = names.index(output)
        target = replace(
            self.target, name=names[index], output_count=1, output_names=(), quantiles=()
        )
        trees = self.trees.select_output(index)
        # The other extras, such as impurities, describe all outputs together.
        has_row_counts = "n_rows" in self.extras and trees.n_trees == self.trees.n_trees
        extras = {"n_rows": self.extras["n_rows"]} if has_row_counts else {}
        return replace(
            self,
            target=target,
            trees=trees,
            base=self.base[[index]],
            evaluation=None,
            extras=extras,
        )

    def expand_label_leaves(self) -> Model:
        """Return an equivalent model whose raw scores can be added and averaged.

        Returns
        -------
        Model
            If `has_label_leaves`, a copy with one-hot probabilities in place of class indices.
            Otherwise the model itself.
        """
        if not self.has_label_leaves:
            return self
        hint = "Use rules to see what leads to each."
        check_limit("items", len(self.target.classes), MAX_CLASSES, hint)
        output_count = self.target.output_count
        values = self.apply_inverse_link(self.trees.get_node_values())[:, -output_count:]
        trees = self.trees._replace(
            value=values.flatten(),
            value_start=self.trees.value_start * output_count,
            width=np.full_like(self.trees.width, output_count),
        )
        return replace(self, trees=trees, base=np.zeros(output_count), link=Link.IDENTITY)

    def redact(self) -> Model:
        """Remove from the schema the values of the columns that no split uses.

        Returns
        -------
        Model
            An equivalent model, which model files, pickles and exports store. A game's model
            is returned whole, since play can ask about any column.
        """
        if self.has_label_leaves:
            return self
        schema = redact_schema(self.schema, self.used_columns, self.used_features)
        return replace(self, schema=schema)

    def _check_sparse_support(self, X: Any) -> None:
        """Raise if the encoded matrix `X` is sparse and this model needs dense rows."""
        if REJECTS_SPARSE_KEY in self.extras and not isinstance(X, np.ndarray):
            raise AskwoodError(
                "A model imported from XGBoost takes no sparse rows: XGBoost reads their implicit "
                "entries as missing, and askwood as zero. Make them dense, with NaN in the gaps."
            )

    def _get_calibration(self, method: str, task: Task) -> Calibration:
        check_calibration_target(self.target, method, task)
        if self.calibration is None and self.learner == "additive":
            raise AskwoodError(
                f"{method} needs a calibration, which this model lacks. Editing a term discards "
                "it: refit with `monotonic_cst`, or without the column."
            )
        if self.calibration is None:
            raise AskwoodError(
                f"{method} needs a calibration, which this model lacks. Fit a booster, a forest "
                "or an Auto estimator to rows in memory, or use learn. A booster that continues "
                f"another model needs `X_val`. Before pickling an estimator, call {method} once."
            )
        return self.calibration

    def _collect_extras(self, allow_refit: bool) -> dict[str, np.ndarray]:
        """Return `extras` with the arrays of `calibration`, and with none of another model's."""
        extras = remove_calibration(self.extras)
        deferred = self.deferred_calibration
        if deferred and deferred.needs_refit and not allow_refit:
            return extras
        return extras | self.calibration.to_extras() if self.calibration else extras

    def _can_skip_encoding(self, data: Any) -> bool:
        """Whether `data` is a large integer or boolean array that kernels can read in place."""
        if type(data) is not np.ndarray or data.size < MIN_ZERO_COPY_SIZE:
            return False
        if self.schema.missing_codes or self.schema.derived:
            return False
        features = self.schema.features
        kind = data.dtype.kind
        if kind not in "biu" or not data.dtype.isnative or data.shape[1:] != (len(features),):
            return False
        return all(
            kind == "b" and features[index].kind is Kind.BINARY
            for index in self.schema.level_feature_indices
        )

    def __getstate__(self) -> dict[str, Any]:
        # Parallel meta-estimators pickle every fit, so pickling must not cost further fits.
        return super().__getstate__() | {
            "schema": self.redact().schema,
            "extras": self._collect_extras(allow_refit=False),
            "deferred_calibration": None,
        }

    def __repr__(self) -> str:
        size = f"trees={self.trees.n_trees}, leaves={self.n_leaves}"
        if self.learner == "additive":
            size = f"terms={self.trees.n_trees}"
        return f"Model({self.learner}, target={self.target.name!r}, {size})"


def apply_inverse_link(
    link: Link, scores: np.ndarray, class_count: int, n_jobs: int | None = 1
) -> np.ndarray:
    """Convert (rows, outputs) raw scores to (rows, classes) probabilities or (rows,) values."""
    if link is Link.LABEL:
        return (scores == np.arange(class_count)).astype(np.float64)
    if class_count == 0:
        return np.exp(scores[:, 0]) if link is Link.EXP else scores[:, 0]
    if class_count == 1:
        return np.ones_like(scores)
    if class_count > 2 and link is not Link.SOFTMAX:
        return np.minimum(scores, 1.0)  # a forest's sum can round to just over one
    return compute_probabilities(scores, class_count, link is Link.LOGISTIC, n_jobs)


def check_single_output(model: Model, operation: str) -> None:
    """Raise if `model` has several outputs, which `operation` does not support."""
    check_single_target(model.target, operation)


def as_model(source: Any) -> Model:
    """Return `source` if it is a `Model`, or the model of an estimator, `learn` result or game."""
    source = getattr(source, "best_estimator_", source)  # of a scikit-learn search
    for candidate in (source, getattr(source, "model_", None), getattr(source, "model", None)):
        if isinstance(candidate, Model):
            return candidate
    if hasattr(source, "named_steps"):
        raise AskwoodError(
            "A pipeline is more than a model. Pass its last step, pipeline[-1], "
            "and transform any rows with pipeline[:-1].transform first."
        )
    raise AskwoodError(
        f"Expected a Model or a fitted askwood estimator, not this {type(source).__name__}. "
        "Call fit first, or from_model for another library's model."
    )
