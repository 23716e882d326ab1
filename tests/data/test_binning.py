import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from askwood.data.bin_edges import compute_bin_edges
from askwood.data.binning import bin_columns
from askwood.data.dataset import make_dataset
from askwood.data.schema import Task


def compute_edges_and_bins(x, max_bins=255, weight=None):
    X = np.asarray(x, np.float64)[:, None]
    bin_edges = compute_bin_edges(
        make_dataset(X, np.zeros(len(X)), Task.REGRESSION, weight), max_bins
    )
    return bin_edges.values[0, : bin_edges.edge_counts[0]], bin_columns(X, bin_edges)[0]


def test_edges_are_midpoints():
    assert compute_edges_and_bins([85, 60, 75])[0].tolist() == [67.5, 80]


@given(
    arrays(
        np.float64,
        st.integers(1, 60),
        elements=st.floats(-1e308, 1e308) | st.sampled_from([np.nan, np.inf, -np.inf]),
    )
)
def test_few_values_get_a_bin_each(x):
    edges, bins = compute_edges_and_bins(x)
    is_present = ~np.isnan(x)
    assert np.isfinite(edges).all()
    assert np.array_equal(bins[is_present], np.unique(x[is_present], return_inverse=True)[1])
    assert (bins[~is_present] == len(edges) + 1).all()


@given(arrays(np.int8, st.integers(1, 60), elements=st.integers(-3, 4)), st.integers(2, 9))
def test_integers_are_binned_like_floats(x, max_bins):
    assert np.array_equal(
        compute_edges_and_bins(x, max_bins)[0] + 0.25, compute_edges_and_bins(x + 0.25, max_bins)[0]
    )


@pytest.mark.parametrize("rare", [1, 250, -0.5])
def test_values_that_the_sample_misses_get_a_bin(rare):
    for row in range(3):
        x = np.where(np.arange(600_000) == row, rare, 0)
        assert compute_edges_and_bins(x)[0].tolist() == [rare / 2]


def test_frequent_value_uses_one_bin():
    _, bins = compute_edges_and_bins(np.append(np.zeros(9000), np.arange(1, 991)), max_bins=100)
    assert np.bincount(bins).tolist() == [9000] + [10] * 99


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    repeats = rng.integers(1, 5, 500)
    assert np.array_equal(
        compute_edges_and_bins(x, 16, repeats)[0], compute_edges_and_bins(x.repeat(repeats), 16)[0]
    )
