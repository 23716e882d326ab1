"""Single trees, as scikit-learn estimators."""

from typing import Any

from askwood.data.dataset import Dataset
from askwood.estimators.base import (
    Classifier,
    Estimator,
    Regressor,
    SingleTree,
    declare_cv,
    declare_random_state,
    define_estimator,
    make_learner_params,
)
from askwood.learners.cart.params import REGRESSION_CRITERIA, TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.learners.monotonic import MonotonicSpecification
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import (
    BOOLEAN,
    Fraction,
    Instance,
    Integer,
    Number,
    Options,
    parameter,
)

FEATURE_COUNT = Integer(1) | Fraction() | Options("sqrt", "log2", "auto") | None


def declare_min_samples_leaf() -> Any:
    return parameter(
        1,
        Integer(1) | Fraction(),
        "The minimum number of rows in a leaf, or that number as a fraction of all rows.",
    )


def declare_min_weight_fraction_leaf() -> Any:
    return parameter(0.0, Number(0, 0.5), "The minimum fraction of the total weight in a leaf.")


def declare_max_features(default: float | str | None) -> Any:
    return parameter(
        default,
        FEATURE_COUNT,
        "The number of features drawn for each split: a count, a fraction, or a function of the "
        "number of features. 'auto' is 'sqrt' for classification and all for regression. None "
        "uses all.",
    )


def declare_category_penalty(default: float | None) -> Any:
    return parameter(
        default,
        Number(0) | None,
        "The multiple of its expected chance gain that is subtracted from the gain of a "
        "categorical split. None is 1 for features with more than ten categories, and 0 otherwise.",
    )


def declare_max_bins(default: int | None) -> Any:
    return parameter(
        default,
        Integer(2, 255) | None,
        "The maximum number of quantile bins per numeric feature, up to 255. None considers every "
        "threshold.",
    )


def declare_criterion(default: str, *others: str) -> Any:
    return parameter(default, Options(default, *others), "The impurity that splits reduce.")


@define_estimator
class CartEstimator(Estimator):
    """The parameters that CART trees and forests share."""

    max_depth: int | None = parameter(
        None, Integer(0) | None, "The maximum depth of a tree. None is unlimited."
    )
    min_samples_split: int | float = parameter(
        2,
        Integer(2) | Fraction(),
        "The minimum number of rows in a node that is split, or that number as a fraction of all "
        "rows.",
    )
    min_samples_leaf: int | float = declare_min_samples_leaf()
    min_weight_fraction_leaf: float = declare_min_weight_fraction_leaf()
    max_leaf_nodes: int | None = parameter(
        None, Integer(1) | None, "Grow each tree best first, up to this number of leaves."
    )
    min_impurity_decrease: float = parameter(
        0.0, Number(0), "The minimum decrease in weighted impurity for which a node is split."
    )
    categories: str = parameter(
        "subset",
        Options("subset", "one"),
        "Split a categorical feature by the best subset of its categories, or by one category "
        "against the rest.",
    )
    random_thresholds: bool = parameter(
        False, BOOLEAN, "Evaluate one random split per feature, as extremely randomized trees do."
    )
    monotonic_cst: MonotonicSpecification = parameter(
        None,
        Instance("dict, array-like of shape (n_features,) or None"),
        "1 (non-decreasing), -1 (non-increasing) or 0 for each column, by name or in order. With "
        "two classes it constrains the probability of the last. Not for more classes or a 2-D `y`.",
    )
    random_state: Any = declare_random_state()

    _supports_multi_output = True

    def _prepare_dataset(self, data: Dataset, sample_weight: Any, groups: Any) -> Dataset:
        if getattr(self, "criterion", None) == "poisson" and not data.y.any(axis=0).all():
            raise AskwoodError(
                "`criterion='poisson'` needs a positive value in each column of `y`."
            )
        return super()._prepare_dataset(data, sample_weight, groups)


@define_estimator
class Tree(CartEstimator, SingleTree):
    """One CART tree, with optional pruning."""

    max_features: int | float | str | None = declare_max_features(None)
    category_penalty: float | None = declare_category_penalty(None)
    max_bins: int | None = declare_max_bins(None)
    min_gain: float = parameter(
        0.0, Number(0), "After growing, merge sibling leaves whose split gains less than this."
    )
    ccp_alpha: float | str = parameter(
        0.0,
        Number(0) | Options("cv"),
        "The cost per leaf in cost-complexity pruning. 'cv' selects it by cross-validation.",
    )
    cv: Any = declare_cv("for `ccp_alpha='cv'`")

    def _fit_model(self, data: Dataset) -> Model:
        params = make_learner_params(self, TreeParams)
        model = fit_tree(data, params)
        self.ccp_alpha_ = float(model.extras.get("ccp_alpha", [params.ccp_alpha])[0])
        return model


@define_estimator
class TreeClassifier(Classifier, Tree):
    """A CART decision tree classifier, which splits on categories and missing values natively.

    Attributes
    ----------
    ccp_alpha_ : float
        The `ccp_alpha` that the tree was pruned with.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> tree = askwood.TreeClassifier(max_depth=1).fit(X, ["no", "no", "yes", "yes"])
    >>> tree.predict([[0], [5]]).tolist()
    ['no', 'yes']
    """

    criterion: str = declare_criterion("gini", "entropy", "log_loss")


@define_estimator
class TreeRegressor(Regressor, Tree):
    """A CART decision tree regressor, which splits on categories and missing values natively.

    Attributes
    ----------
    ccp_alpha_ : float
        The `ccp_alpha` that the tree was pruned with.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor(max_depth=1).fit([[1], [2], [3], [4]], [1.0, 2.0, 9.0, 10.0])
    >>> tree.predict([[0], [5]]).tolist()
    [1.5, 9.5]
    """

    criterion: str = declare_criterion(*REGRESSION_CRITERIA)
