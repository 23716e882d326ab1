"""Sorting a node's rows by one feature, in time proportional to the size of the node.

A feature with few codes is accumulated in a histogram. Any other is sorted row by row.
"""

import numpy as np

from askwood.data.rank_encoding import MAX_BYTE_CODES
from askwood.jit.compiler import inline, subroutine
from askwood.jit.intrinsics import count_trailing_zeros, popcount
from askwood.jit.simd import add_histogram_row, pop_flag_word, set_histogram_row
from askwood.learners.cart.sparse_codes import load_codes
from askwood.learners.cart.state import HISTOGRAM_SIZE, FeatureCodes, Workspace

INDEX_MASK = 0xFFFFFFFF  # the low half of a key
TINY_NODE_ROWS = 8  # up to this, sorting is faster than scanning a histogram of over 64 bins
MIN_REPLICATION_ROWS = 24
MAX_RANK_SORT_KEYS = 48
RADIX_BITS = 11


@inline
def count_bits(value: int) -> int:
    """Return `value.bit_length()`."""
    bit_count = 0
    while value >> bit_count:
        bit_count += 1
    return bit_count


@inline
def prefers_row_major(codes: FeatureCodes, rows: np.ndarray) -> bool:
    return len(rows) <= codes.max_row_major_rows


@inline
def build_entries(
    codes: FeatureCodes, workspace: Workspace, rows: np.ndarray, feature: int, label_bits: int
) -> int:
    """Fill `workspace.keys` with the node's entries in order of code, and return their count.

    `compute_node_stats` must have been called for `rows`. The caller must clear the histogram.
    """
    column = load_codes(codes, workspace, rows, feature)
    code_count = np.int64(codes.code_counts[np.uint64(feature)])
    is_wide = code_count > MAX_BYTE_CODES
    bin_count = (code_count + 1) << label_bits
    bins = codes.bins_by_row[:, column] if prefers_row_major(codes, rows) else codes.bins[column]
    if is_wide or bin_count > HISTOGRAM_SIZE or (len(rows) <= TINY_NODE_ROWS and bin_count > 64):
        for i in range(len(rows)):
            code = np.int64(codes.ranks[column, rows[i]]) if is_wide else np.int64(bins[rows[i]])
            workspace.keys[i] = (code << 32) | (HISTOGRAM_SIZE + i)
        sort_keys(
            workspace.keys,
            workspace.key_buffer,
            workspace.bucket_offsets,
            len(rows),
            count_bits(code_count),
        )
        return len(rows)
    sums = workspace.sums
    is_occupied = workspace.is_occupied
    # Consecutive additions to one bin stall on the store, so a skewed feature uses four replicas.
    replica_stride = bin_count if not label_bits and _is_skewed(bins, rows) else 0
    for i in range(len(rows)):
        bin_index = np.int64(bins[rows[i]])
        if label_bits:
            bin_index = (bin_index << label_bits) | workspace.labels[i]
        add_histogram_row(sums, bin_index + (i & 3) * replica_stride, HISTOGRAM_SIZE + i)
        is_occupied[np.uint64(bin_index)] = 1
    entry_count = _list_occupied_bins(is_occupied, workspace.keys, bin_count, label_bits)
    for entry in range(entry_count if replica_stride else 0):
        bin_index = workspace.keys[entry] & INDEX_MASK
        for replica in range(1, 4):
            add_histogram_row(sums, bin_index, bin_index + replica * replica_stride)
            set_histogram_row(sums, bin_index + replica * replica_stride, 0.0, 0.0, 0.0)
    return entry_count


@inline
def _is_skewed(bins: np.ndarray, rows: np.ndarray) -> bool:
    """Estimate from the first four rows whether a few codes dominate."""
    if len(rows) < MIN_REPLICATION_ROWS:
        return False
    a, b, c, d = bins[rows[0]], bins[rows[1]], bins[rows[2]], bins[rows[3]]
    return int(a == b) + int(a == c) + int(a == d) + int(b == c) + int(b == d) + int(c == d) > 1


@inline
def _list_occupied_bins(
    is_occupied: np.ndarray, keys: np.ndarray, bin_count: int, label_bits: int
) -> int:
    """Write a key for each occupied bin, clear `is_occupied`, and return the key count.

    Keys are written eight at a time, to keep the branch predictable, so `keys` needs padding.
    """
    entry_count = 0
    for word in range((bin_count + 63) >> 6):
        bits = pop_flag_word(is_occupied, word)
        offset = entry_count
        entry_count += popcount(bits)
        while True:
            for i in range(8):
                bin_index = word * 64 + count_trailing_zeros(bits)
                keys[np.uint64(offset + i)] = ((bin_index >> label_bits) << 32) | bin_index
                bits &= bits - np.uint64(1)
            offset += 8
            if not bits:
                break
    return entry_count


@inline
def clear_histogram(workspace: Workspace, entry_count: int) -> None:
    if workspace.keys[0] & INDEX_MASK < HISTOGRAM_SIZE:
        for entry in range(entry_count):
            set_histogram_row(workspace.sums, workspace.keys[entry] & INDEX_MASK, 0.0, 0.0, 0.0)


@inline
def get_entry_label(labels: np.ndarray, sum_index: int, label_bits: int) -> np.uint64:
    if sum_index < HISTOGRAM_SIZE:
        return np.uint64(sum_index & ((1 << label_bits) - 1))
    return np.uint64(labels[np.uint64(sum_index - HISTOGRAM_SIZE)])


@inline
def sort_keys(
    keys: np.ndarray, buffer: np.ndarray, bucket_offsets: np.ndarray, count: int, bit_count: int
) -> None:
    """Sort `keys[:count]`, whose high halves fit in `bit_count` bits and whose low halves ascend.

    `keys` needs eight elements of padding.
    """
    if count <= MAX_RANK_SORT_KEYS:
        _sort_by_rank(keys, buffer, count)
        _copy_keys(buffer, keys, count)
    else:
        _sort_by_radix(keys, buffer, bucket_offsets, count, bit_count)


@inline
def _copy_keys(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inline
def _sort_by_rank(source: np.ndarray, target: np.ndarray, count: int) -> None:
    """Write each distinct key at its count of smaller keys: quadratic, but branch-free."""
    for i in range(8):
        source[np.uint64(count + i)] = 1 << 62
    for i in range(count):
        rank = 0
        for block in range((count + 7) >> 3):
            for lane in range(8):
                rank += int(source[np.uint64(8 * block + lane)] < source[i])
        target[np.uint64(rank)] = source[i]


@subroutine
def _sort_by_radix(
    keys: np.ndarray, buffer: np.ndarray, bucket_offsets: np.ndarray, count: int, bit_count: int
) -> None:
    max_digit_bits = min(RADIX_BITS, count_bits(count) + 1)
    pass_count = (bit_count + max_digit_bits - 1) // max_digit_bits
    digit_bits = (bit_count + pass_count - 1) // pass_count
    _run_radix_passes(keys, buffer, bucket_offsets, count, pass_count, digit_bits)
    if pass_count & 1:
        _copy_keys(buffer, keys, count)


@inline
def _run_radix_passes(
    source: np.ndarray,
    target: np.ndarray,
    bucket_offsets: np.ndarray,
    count: int,
    pass_count: int,
    digit_bits: int,
) -> None:
    """Run a least-significant-digit radix sort. An odd `pass_count` ends in `target`."""
    mask = (1 << digit_bits) - 1
    for pass_index in range(pass_count):
        shift = 32 + pass_index * digit_bits
        for digit in range(mask + 1):
            bucket_offsets[digit] = 0
        for i in range(count):
            bucket_offsets[np.uint64((source[i] >> shift) & mask)] += 1
        offset = 0
        for digit in range(mask + 1):
            bucket_size = bucket_offsets[digit]
            bucket_offsets[digit] = offset
            offset += bucket_size
        for i in range(count):
            key = source[i]
            bucket = np.uint64((key >> shift) & mask)
            target[bucket_offsets[bucket]] = key
            bucket_offsets[bucket] += 1
        source, target = target, source
