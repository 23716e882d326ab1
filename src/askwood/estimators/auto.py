"""The blend of boosters that `learn` tries, as scikit-learn estimators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from askwood.data.dataset import Dataset
from askwood.data.offsets import set_offset_column
from askwood.estimators.base import (
    Classifier,
    Estimator,
    Regressor,
    declare_cv,
    declare_random_state,
    declare_verbose,
    define_estimator,
    resolve_seed,
)
from askwood.estimators.boosting_parameters import (
    declare_classification_loss,
    declare_huber_delta,
    declare_monotonic_cst,
    declare_offset_column,
    declare_quantile,
    declare_regression_loss,
    declare_tweedie_power,
)
from askwood.estimators.conformal import IntervalMixin, SetMixin
from askwood.model.model import Model
from askwood.model_selection.config import EFFORTS, SearchConfig
from askwood.model_selection.ensemble_search import fit_auto
from askwood.utils.progress import enable_progress
from askwood.utils.validation import (
    Integer,
    Number,
    Options,
    parameter,
)

# The parameters that every booster of the blend takes as they are.
BOOSTER_PARAMETERS = ("loss", "quantile", "huber_delta", "tweedie_power", "monotonic_cst")


@define_estimator
class _Auto(Estimator):
    _uses_words = True

    effort: str = parameter(
        "normal",
        Options(*EFFORTS),
        "'high' tries more members on more folds, in several times the time.",
    )
    time_budget: float | None = parameter(
        None,
        Number(0, above=True) | None,
        "The seconds after which no further member is fitted. The first is always completed. "
        "A fit that reaches the budget is not reproducible.",
    )
    min_samples_leaf: int = parameter(1, Integer(1), "The minimum number of rows in a leaf.")
    monotonic_cst: Mapping[str, int] | Sequence[int] | None = declare_monotonic_cst()
    offset_column: str | int | None = declare_offset_column()
    cv: Any = declare_cv("for early stopping, weighting the boosters and conformal calibration")
    verbose: bool = declare_verbose()
    random_state: Any = declare_random_state()

    def _fit_model(self, data: Dataset) -> Model:
        seed = resolve_seed(self.random_state)
        booster_params = {
            name: getattr(self, name) for name in BOOSTER_PARAMETERS if hasattr(self, name)
        }
        config = SearchConfig(
            effort=self.effort,
            time_budget=self.time_budget,
            min_leaf=self.min_samples_leaf,
            booster_params=booster_params,
            seed=seed,
            n_jobs=self.n_jobs,
        )
        data = replace(data, schema=set_offset_column(data.schema, self.offset_column))
        with enable_progress(self.verbose > 0):
            return fit_auto(replace(data, splitter=replace(data.splitter, seed=seed)), config)


@define_estimator
class AutoClassifier(SetMixin, Classifier, _Auto):
    """The most accurate classifier, with calibrated probabilities and nothing to tune.

    Boosters of several shapes are cross-validated on the columns, on arithmetic pairs of them and
    on crosses of categories. Those that lower the out-of-fold loss are blended into one model.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(40)]
    >>> classifier = askwood.AutoClassifier().fit(X, ["low"] * 20 + ["high"] * 20)
    >>> classifier.predict([[3], [36]]).tolist()
    ['low', 'high']
    """

    loss: str | Callable[..., Any] = declare_classification_loss()


@define_estimator
class AutoRegressor(IntervalMixin, Regressor, _Auto):
    """The most accurate regressor, with nothing to tune.

    Boosters of several shapes are cross-validated on the columns, on arithmetic pairs of them and
    on crosses of categories. Those that lower the out-of-fold loss are blended into one model.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(40)]
    >>> regressor = askwood.AutoRegressor().fit(X, [10.0] * 20 + [20.0] * 20)
    >>> regressor.predict([[3], [36]]).round().tolist()
    [10.0, 20.0]
    """

    loss: str | Callable[..., Any] = declare_regression_loss()
    quantile: float = declare_quantile()
    huber_delta: float | None = declare_huber_delta()
    tweedie_power: float = declare_tweedie_power()
