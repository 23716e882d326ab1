"""The base of the boosters whose loss compares rows with each other."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from askwood.data.dataset import Dataset, check_weights, make_dataset_from_schema
from askwood.data.schema import Target, Task
from askwood.estimators.base import define_estimator, make_learner_params
from askwood.estimators.boost import _Booster, _declare_max_leaf_nodes
from askwood.estimators.boost_inputs import collect_callbacks
from askwood.learners.boosting.binned import BinnedDataset, bin_with_edges
from askwood.learners.boosting.fit import fit_booster, prepare_binned_dataset
from askwood.learners.boosting.monitoring import Monitor
from askwood.learners.boosting.params import MAX_OBLIVIOUS_DEPTH, BoostingParams
from askwood.learners.boosting.ranking import Queries
from askwood.learners.boosting.survival import SurvivalTimes
from askwood.model.model import Model
from askwood.model.prediction.dask import reject_dask_input
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import BOOLEAN, parameter, validate_parameters

type JointRows = tuple[Any, Queries | SurvivalTimes, Any]  # X, the target and `sample_weight`


@define_estimator
class JointBooster(_Booster):
    """Subclasses parse `y` into a joint target. The encoded `Dataset.y` holds its residuals."""

    oblivious: bool | None = parameter(
        None,
        BOOLEAN | None,
        "Whether all nodes at one depth share a split, which reduces overfitting. None means True "
        "unless `max_leaf_nodes` is given or `max_depth` exceeds 12.",
    )
    max_leaf_nodes: int | None = _declare_max_leaf_nodes()
    # A class variable removes an inherited parameter.
    scoring: ClassVar[str] = "loss"  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]

    _task = Task.REGRESSION  # of the residuals
    _target: ClassVar[Target]
    _supports_multi_output: ClassVar[bool] = False

    def _settings(self) -> BoostingParams:
        oblivious = self.oblivious
        if oblivious is None:
            oblivious = not self.max_leaf_nodes and (self.max_depth or 0) <= MAX_OBLIVIOUS_DEPTH
        return make_learner_params(self, BoostingParams, oblivious=oblivious)

    def _check_fit_arguments(self, X: Any, X_val: Any, y_val: Any) -> None:
        validate_parameters(self)
        reject_dask_input(X, type(self).__name__)
        if (X_val is None) != (y_val is None):
            raise AskwoodError("Give both `X_val` and `y_val`, or neither.")

    def _fit_joint_target(
        self, train: JointRows, validation: JointRows | None, groups: Any
    ) -> Self:
        """Boost and set the fitted attributes."""
        X, joint_target, sample_weight = train
        joint_target, residuals = _drop_zero_weight_rows(joint_target, sample_weight)
        data = self._make_dataset(X, residuals, sample_weight, groups)
        data = replace(data, target=self._target)
        params = self._settings()
        binned = _sort_rows(prepare_binned_dataset(data, params, None), joint_target)
        binned_validation = validation and _bin_rows(validation, binned, self.n_jobs)
        finish_model = partial(self._finish_model, data=data, joint_target=joint_target)
        monitor = Monitor(callbacks=collect_callbacks(self.callbacks), finish_model=finish_model)
        boosted = self._run_rounds(binned, params, binned_validation, monitor)
        return self._set_fitted_model(finish_model(self._store_result(boosted, monitor)))

    def _finish_model(self, model: Model, data: Dataset, joint_target: Any) -> Model:
        """Complete a final or partial `model`, given the training rows of positive weight."""
        return replace(model, missing=self.missing)

    def _compute_loss_curve(self, rows: JointRows) -> np.ndarray:
        """Replay the fitted trees on one training row, with `rows` as the validation set."""
        used_columns = self._get_fitted_model().used_columns
        binned = _bin_rows(rows, self.boosted_, self.n_jobs, used_columns)
        params = replace(
            self.boosted_.settings, early_stopping=False, n_estimators=self.n_estimators_
        )
        train = binned.take(np.arange(1))
        return fit_booster(train, params, binned, start=self.boosted_).validation_curve

    def _predict_scored_rows(self, X: Any, row_count: int) -> np.ndarray:
        """Predict the rows passed to `score`, whose `y` has `row_count` rows."""
        reject_dask_input(X, "score")
        scores = self.predict(X)
        if len(scores) != row_count:
            raise AskwoodError(f"X has {len(scores)} rows but y has {row_count}.")
        return scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _drop_zero_weight_rows[T: Queries | SurvivalTimes](
    joint_target: T, sample_weight: Any
) -> tuple[T, np.ndarray]:
    """Return the target of the rows of positive weight, and residuals for all rows."""
    residuals = np.zeros(len(joint_target.sort_key))
    rows = np.arange(len(residuals))
    if sample_weight is not None:
        rows = np.flatnonzero(check_weights(sample_weight, len(residuals)))
    selected: Any = joint_target.take(rows)
    residuals[rows] = selected.compute_residuals()
    return selected, residuals


def _sort_rows(binned: BinnedDataset, joint_target: Queries | SurvivalTimes) -> BinnedDataset:
    order = joint_target.sort_key.argsort(kind="stable")
    return replace(binned, joint_target=joint_target).take(order)


def _bin_rows(
    rows: JointRows, layout: Any, n_jobs: int | None, used_columns: frozenset[int] | None = None
) -> BinnedDataset:
    """Bin and sort `rows` with the `schema`, `target` and `bin_edges` of `layout`."""
    X, joint_target, sample_weight = rows
    joint_target, residuals = _drop_zero_weight_rows(joint_target, sample_weight)
    schema = replace(layout.schema)  # a copy, so that the model still warns of unseen categories
    data = make_dataset_from_schema(schema, Target("y"), X, residuals, sample_weight, used_columns)
    binned = bin_with_edges(replace(data, target=layout.target), layout.bin_edges, n_jobs=n_jobs)
    return _sort_rows(binned, joint_target)
