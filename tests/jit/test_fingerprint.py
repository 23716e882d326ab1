import importlib.util
import sys

import pytest

from askwood.jit.fingerprint import compute_fingerprint

HELPERS = '''
from askwood.jit.arrays import Float64Array, Int64Array
from askwood.jit.compiler import inline
from askwood.jit.struct import Struct

SCALE = 2
OFFSET = 5
UNUSED = 7

class State(Struct):
    values: Int64Array

@inline
def scale_value(value):
    """Scale a value."""
    return value * SCALE  # a comment

@inline
def get_first(state):
    return state.values[0]
'''
KERNELS = """
import fingerprinted_helpers
from askwood.jit.compiler import kernel
from askwood.jit.dispatch import dispatch_on_type
from fingerprinted_helpers import State, get_first, scale_value

get_value = dispatch_on_type({State: get_first})

@kernel
def compute_result(state):
    return scale_value(get_value(state)) + fingerprinted_helpers.OFFSET
"""


@pytest.fixture
def fingerprint_with(monkeypatch):
    """Return a function that fingerprints the kernel, given the source of its helper module."""

    def load_module(name, source):
        module = importlib.util.module_from_spec(importlib.util.spec_from_loader(name, None))
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    def compute(helpers_source):
        load_module("fingerprinted_helpers", helpers_source)
        return compute_fingerprint(load_module("fingerprinted_kernels", KERNELS).compute_result)

    return compute


@pytest.mark.parametrize(
    ("old", "new", "expects_change"),
    [
        pytest.param("value * SCALE", "value + SCALE", True, id="callee"),
        pytest.param("SCALE = 2", "SCALE = 3", True, id="constant"),
        pytest.param("OFFSET = 5", "OFFSET = 6", True, id="module_attribute"),
        pytest.param("values: Int64Array", "values: Float64Array", True, id="struct_field_dtype"),
        pytest.param("values[0]", "values[1]", True, id="dispatched_implementation"),
        pytest.param("  # a comment", "\n\n# another comment", False, id="comment"),
        pytest.param("Scale a value.", "Multiply by SCALE.", False, id="docstring"),
        pytest.param("UNUSED = 7", "UNUSED = 8", False, id="unused_constant"),
    ],
)
def test_fingerprint_changes_only_with_reachable_code(fingerprint_with, old, new, expects_change):
    assert old in HELPERS
    changed = fingerprint_with(HELPERS) != fingerprint_with(HELPERS.replace(old, new))
    assert changed == expects_change
