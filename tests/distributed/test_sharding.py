"""Assigning rows to shards, and sampling rows independently of the shards."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askwood.data import sampling
from askwood.distributed.driver import assign_shards


@given(
    partitions=st.lists(
        st.tuples(st.integers(1, 50), st.sampled_from([*"abcz", None])), min_size=1
    ),
    threads=st.dictionaries(st.sampled_from("abc"), st.integers(1, 4), min_size=1),
)
def test_each_row_goes_to_one_worker_in_proportion_to_threads(partitions, threads):
    sizes, locations = zip(*partitions, strict=True)
    assignments = assign_shards(sizes, locations, threads)
    rows = {
        worker: [(partition, row) for partition, row_range in assignment for row in row_range]
        for worker, assignment in assignments.items()
    }
    all_rows = [(partition, row) for partition, size in enumerate(sizes) for row in range(size)]
    assert sorted(row for assignment in rows.values() for row in assignment) == all_rows
    for worker, assignment in rows.items():
        assert abs(len(assignment) - len(all_rows) * threads[worker] / sum(threads.values())) < 1
        local_count = sum(size for size, location in partitions if location == worker)
        assert sum(locations[partition] == worker for partition, _ in assignment) == min(
            local_count, len(assignment)
        )


@pytest.mark.parametrize("row_count", [5, 100, 10_000])
def test_the_sample_is_the_rows_with_the_smallest_hashes(monkeypatch, row_count):
    monkeypatch.setattr(sampling, "ROWS_PER_BLOCK", 64)
    expected = sampling.compute_row_hashes(7, 0, row_count).argsort()[:100]
    assert np.array_equal(sampling.select_lowest_hash_rows(7, row_count, 100), expected)
