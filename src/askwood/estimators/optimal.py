"""Optimal small trees, as scikit-learn estimators."""

import math

from askwood.data.dataset import Dataset
from askwood.estimators.base import (
    Classifier,
    Regressor,
    SingleTree,
    define_estimator,
    make_learner_params,
)
from askwood.estimators.tree import declare_min_samples_leaf, declare_min_weight_fraction_leaf
from askwood.learners.optimal.fit import MAX_DEPTH, OptimalTreeParams, fit_optimal_tree
from askwood.model.model import Model
from askwood.utils.errors import emit_warning
from askwood.utils.validation import (
    Integer,
    Number,
    Options,
    parameter,
)

BUDGET = Number(0) | Options(math.inf) | None


@define_estimator
class OptimalTree(SingleTree):
    """The tree of minimum training cost, found by branch and bound."""

    max_depth: int = parameter(3, Integer(1, MAX_DEPTH), "The maximum depth of the tree.")
    leaf_cost: float = parameter(
        0.0, Number(0), "The cost of each leaf: the training loss that an extra leaf must save."
    )
    min_samples_leaf: int | float = declare_min_samples_leaf()
    min_weight_fraction_leaf: float = declare_min_weight_fraction_leaf()
    time_limit: float | None = parameter(
        60.0,
        BUDGET,
        "The maximum search time in seconds. At the limit, or on Ctrl-C, the best tree so far is "
        "kept. None is unlimited.",
    )
    max_work: float | None = parameter(
        None,
        BUDGET,
        "The maximum number of search steps, each of roughly a nanosecond. Unlike `time_limit`, "
        "it stops at the same tree every time.",
    )
    cache_megabytes: float = parameter(
        256.0, BUDGET, "The maximum memory for the cache of solved subproblems."
    )

    def _fit_model(self, data: Dataset) -> Model:
        result = fit_optimal_tree(data, make_learner_params(self, OptimalTreeParams))
        self.cost_ = result.cost
        self.lower_bound_ = result.lower_bound
        self.proven_ = result.proven
        self.work_ = result.work
        if result.stopped_by:
            emit_warning(
                f"The search stopped at {result.stopped_by}, so this tree is not proven optimal. "
                f"It costs {result.cost:.6g}, and no tree costs less than "
                f"{result.lower_bound:.6g}. Raise the limit, or lower `max_depth`."
            )
        return result.model


@define_estimator
class OptimalTreeClassifier(Classifier, OptimalTree):
    """The tree with the fewest training errors within `max_depth`. Ties go to the smallest.

    Attributes
    ----------
    cost_ : float
        The weighted number of training errors, plus `leaf_cost` for each leaf.
    lower_bound_ : float
        A lower bound on the cost of any tree.
    proven_ : bool
        Whether the search finished, which proves the tree optimal.
    work_ : int
        The number of search steps, in the units of `max_work`.

    Examples
    --------
    >>> import askwood
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> tree = askwood.OptimalTreeClassifier(max_depth=2).fit(X, [0, 1, 1, 0])
    >>> tree.cost_, tree.proven_
    (0.0, True)
    """


@define_estimator
class OptimalTreeRegressor(Regressor, OptimalTree):
    """The tree with the least squared training error within `max_depth`.

    Attributes
    ----------
    cost_ : float
        The weighted sum of squared training errors, plus `leaf_cost` for each leaf.
    lower_bound_ : float
        A lower bound on the cost of any tree.
    proven_ : bool
        Whether the search finished, which proves the tree optimal.
    work_ : int
        The number of search steps, in the units of `max_work`.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> tree = askwood.OptimalTreeRegressor(max_depth=1).fit(X, [1.0, 2.0, 9.0, 10.0])
    >>> tree.predict([[0], [5]]).tolist()
    [1.5, 9.5]
    """
