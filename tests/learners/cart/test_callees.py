import numpy as np
import pytest
from scipy.sparse import csr_array

from askwood.data.dataset import make_dataset
from askwood.data.rank_encoding import make_rank_encoding
from askwood.data.schema import Task
from askwood.learners.cart.callees import link_callees
from askwood.learners.cart.criterion import HistogramCriterion
from askwood.learners.cart.params import GrowthParams, resolve_params

NUMBERS = np.arange(12.0)[:, None]
WITH_MISSING = np.where(NUMBERS == 5, np.nan, NUMBERS)


@pytest.mark.parametrize(
    ("X", "class_count", "options", "expected"),
    [
        (NUMBERS, 2, {}, set()),
        (NUMBERS, 3, {}, {"class_stats", "scan_gini"}),
        (NUMBERS, 2, {"criterion": "entropy"}, {"class_stats", "scan_gini", "search_groups"}),
        (NUMBERS, 2, {"random_thresholds": True}, {"search_groups"}),
        (WITH_MISSING, 2, {}, {"search_groups"}),
        ({"colour": ["red", "green", "blue"] * 4}, 2, {}, {"search_groups"}),
        (csr_array(NUMBERS), 2, {}, {"expand_codes"}),
        (csr_array(WITH_MISSING), 2, {}, {"expand_codes", "search_groups"}),
    ],
)
def test_only_reachable_kernels_are_linked(X, class_count, options, expected):
    data = make_dataset(X, np.arange(12) % class_count, Task.CLASSIFICATION)
    codes = make_rank_encoding(data, None, 0, 1).codes
    params = resolve_params(data, GrowthParams(**options))
    addresses = link_callees(data, codes, params, HistogramCriterion)
    assert {name.removesuffix("_address") for name in addresses} == expected
    assert all(addresses.values())
