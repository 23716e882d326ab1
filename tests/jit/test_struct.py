from typing import Annotated, NamedTuple

import numpy as np
import pytest

from askwood.jit.arrays import Float64Array2D, make_array_type
from askwood.jit.compiler import inline, kernel
from askwood.jit.dispatch import dispatch_on_type
from askwood.jit.struct import Struct

RECORD = np.dtype([("weight", np.float64), ("depth", np.int16)], align=True)


class Counter(Struct):
    count: int


class State(Struct):
    scale: float
    matrix: Float64Array2D
    records: Annotated[np.ndarray, make_array_type(RECORD)]
    counter: Counter


class Interval(NamedTuple):
    start: int
    stop: int


@kernel
def update_state(state):
    state.matrix[1, 2] *= state.scale
    state.records[1].depth = state.matrix.shape[1]
    state.counter.count += 1
    return state.counter.count


@inline
def get_counter_size(counter, offset):
    return counter.count + offset


@inline
def get_interval_size(interval, offset):
    return interval.stop - interval.start + offset


get_size = dispatch_on_type({Counter: get_counter_size, Interval: get_interval_size})


@kernel
def get_sizes(counter, interval):
    return get_size(counter, 10), get_size(interval, 20)


def make_state(matrix):
    return State(scale=2.5, matrix=matrix, records=np.zeros(2, RECORD), counter=Counter())


def test_kernel_updates_arrays_and_nested_scalars_in_place():
    state = make_state(np.ones((2, 3)))
    assert [update_state(state), update_state(state)] == [1, 2]
    assert state.matrix.tolist() == [[1, 1, 1], [1, 1, 6.25]]
    assert state.records["depth"].tolist() == [0, 3]


@pytest.mark.parametrize("matrix", [np.ones((2, 3), np.float32), np.ones((3, 2)).T, np.ones(6)])
def test_array_with_wrong_dtype_order_or_rank_is_rejected(matrix):
    with pytest.raises(TypeError, match=r"State\.matrix must be a C-contiguous 2-dimensional"):
        make_state(matrix)


def test_structs_with_the_same_name_have_different_types():
    namesake = type("Counter", (Struct,), {"__module__": "other"})
    assert namesake._numba_type_ != Counter._numba_type_


def test_dispatch_selects_the_implementation_by_class():
    assert get_sizes(Counter(count=1), Interval(3, 8)) == (11, 25)
