"""Expanding one feature of a sparse `CodeMatrix` to a dense column, for the rows of a node."""

import numpy as np

from askwood.data.rank_encoding import MAX_BYTE_CODES
from askwood.data.sparse_bins import bisect_left
from askwood.jit.compiler import inline
from askwood.jit.indirect import call_by_address, callee_kernel
from askwood.learners.cart.state import FeatureCodes, Workspace

ENTRIES_PER_LOOKUP = 32  # a binary search for one row costs about as much as copying this many


@inline
def load_codes(
    codes: FeatureCodes, workspace: Workspace, rows: np.ndarray, feature: int
) -> np.uint64:
    """Return the row of `codes.bins` or `codes.ranks` that holds a feature's codes for `rows`."""
    if not len(codes.entry_starts):
        return np.uint64(feature)
    call_by_address(workspace.expand_codes_address, (codes, rows, feature), None)
    return np.uint64(0)


@callee_kernel
def expand_codes(codes: FeatureCodes, rows: np.ndarray, feature: int) -> None:
    start, stop = codes.entry_starts[feature], codes.entry_starts[feature + 1]
    entry_rows = codes.entry_rows[start:stop]
    entry_codes = codes.entry_codes[start:stop]
    is_wide = codes.code_counts[feature] > MAX_BYTE_CODES
    default_code = codes.default_codes[feature]
    for row in rows:
        _write_code(codes, is_wide, row, default_code)
    if len(rows) * ENTRIES_PER_LOOKUP >= len(entry_rows):
        for entry in range(len(entry_rows)):
            _write_code(codes, is_wide, entry_rows[entry], entry_codes[entry])
        return
    for row in rows:
        entry = bisect_left(entry_rows, row)
        if entry < len(entry_rows) and entry_rows[entry] == row:
            _write_code(codes, is_wide, row, entry_codes[entry])


@inline
def _write_code(codes: FeatureCodes, is_wide: bool, row: int, code: int) -> None:
    if is_wide:
        codes.ranks[0, row] = code
    else:
        codes.bins[0, row] = code
