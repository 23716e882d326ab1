"""The structs that the boosting kernels work on: one for each stage of a boosting iteration.

| stage          | struct               | module              |
|----------------|----------------------|---------------------|
| gradients      | `ObjectiveState`     | `objective.py`      |
| histograms     | `HistogramState`     | `histograms.py`     |
| split finding  | `SplitterState`      | `splitter.py`       |
| row partition  | `PartitionState`     | `grower.py`         |
| tree growth    | `GrowerState`        | `grower.py`         |
| leaf values    | `LeafState`          | `leaves.py`         |
| early stopping | `EarlyStoppingState` | `early_stopping.py` |

A task kernel takes `(state, task_index, thread)`, where `state` is one pointer to the stages. A
field named `*_kernel` is the address of a task kernel, or 0 if the fit does not need it. Calling by
address lets each kernel compile separately, and only when it is used.

A shard is one thread's contiguous range of the rows of this process.
"""

from typing import Annotated

import numpy as np

from askwood.jit.arrays import (
    Float32Array,
    Float64Array,
    Float64Array2D,
    Int8Array,
    Int64Array,
    Int64Array2D,
    Int64Array3D,
    UInt8Array,
    UInt8Array2D,
    UInt16Array,
    UInt32Array,
    make_array_type,
    uint8,
)
from askwood.jit.batch import request_kernel_address
from askwood.jit.compiler import CompiledFunction, inline, subroutine
from askwood.jit.struct import PendingWord, Struct
from askwood.jit.task_pool import (
    TaskAbortedError,
    TaskPool,
    call_c_function,
    call_task_kernel,
    run_tasks,
    task_kernel,
)

NONE = -1
GRADIENT, HESSIAN, COUNT = range(3)  # the channels of a histogram with one segment
ALLREDUCE_SUM, ALLREDUCE_MAX, ALLREDUCE_HISTOGRAMS = range(3)

# A split sends a row left if its bin is in [first_bin, first_bin + bin_range], modulo 256. Missing
# values have a feature's highest bin, so this one form covers a threshold with missing values on
# either side, a single category, and a test for missing values. A subset of categories has its
# lowest as `first_bin` and the others in `extra_left_bins`. The right child is `left + 1`.
NODE = np.dtype(
    [
        ("weight", np.float64),
        ("value", np.float64),
        ("gain", np.float64),  # of the split, over all training rows; 0 for a leaf
        ("priority", np.int64),  # increases with the best candidate's noisy gain; 0 if it has none
        ("extra_left_bins", np.int64),  # a bit mask; 0 unless the split is a subset of categories
        ("candidate", np.int32),  # the index of the best split candidate
        ("column", np.int32),  # the split's row of `RowSet.bins`, or NONE for a leaf
        ("left", np.int32),
        ("parent", np.int32),
        ("histogram", np.int32),  # its index in `HistogramState.pool`, or NONE
        ("row_count", np.int32),  # over all processes
        ("depth", np.int16),
        ("first_bin", np.uint8),
        ("bin_range", np.uint8),
        ("missing_bin", np.uint8),
        ("direction", np.int8),  # the monotonic constraint: 1 if right >= left, -1 if right <= left
        ("missing_go_left", np.bool_),
        ("has_missing", np.bool_),  # training rows have missing values in the split's feature
        ("is_splittable", np.bool_),  # it has the rows and the hessian sum for two leaves
        ("is_built_from_rows", np.bool_),  # otherwise its histogram comes from subtraction
        ("is_partitioned", np.bool_),  # its rows are partitioned between its children
    ],
    align=True,
)
# The best split that one task found for one node, and what applying it needs from the node's
# histogram, which may be evicted by then. The first three fields are those of NODE.
BEST_SPLIT = np.dtype(
    [
        ("priority", np.int64),
        ("candidate", np.int64),
        ("extra_left_bins", np.int64),
        ("left_count", np.int64),
        ("missing_count", np.int64),
        ("left_hessian", np.int64),
        ("total_hessian", np.int64),
    ]
)

Float32Array2D = Annotated[np.ndarray, make_array_type(np.float32, 2)]
Int32Array2D = Annotated[np.ndarray, make_array_type(np.int32, 2)]
Int32Array3D = Annotated[np.ndarray, make_array_type(np.int32, 3)]
NodeArray = Annotated[np.ndarray, make_array_type(NODE)]

MODEL_OFFSET, MODEL_FITTED_ROWS, MODEL_SCORED_ROWS = range(3)  # the columns of `RowSet.models`


class QueryState(Struct):
    """The queries of a ranking loss. A query's rows are consecutive. See `ranking.py`."""

    row_bounds: Int64Array  # (queries + 1,)
    shard_bounds: Int64Array  # (shards + 1,): the first query of each shard
    gains: Float32Array  # (rows,)
    inverse_ideal_dcg: Float64Array2D  # (2, queries): at `ndcg_cutoff`, and at `pair_cutoff`
    discounts: Float64Array  # by rank
    ndcg_cutoff: int
    pair_cutoff: int
    ranking: UInt32Array  # (rows,): each query's row indices; the top ranks are in order
    buffers: Annotated[np.ndarray, make_array_type(np.float32, 3)]  # (shards, 4, query size)
    pair_sums: Int64Array3D  # (shards, 2, query size)


class RiskSetState(Struct):
    """The risk sets of the Cox loss. The rows are sorted by time. See `survival.py`."""

    events: UInt8Array  # (rows,)
    weights: Float64Array  # (rows,), with a mean of 1
    tied_event_weights: Float64Array  # (rows,): a time's total, at its first row; otherwise 0
    row_sums: Float64Array2D  # (2, rows)
    block_sums: Float64Array2D  # (2, blocks)


class CustomLossState(Struct):
    """The arguments and results of a user's loss function, for a `RowSet`. See `custom_loss.py`."""

    y: Float64Array  # (entries,)
    raw_scores: Float64Array2D  # those of the `RowSet`
    gradients: Float32Array2D  # (outputs, entries), unweighted
    hessians: Float32Array2D
    previous_scores: Float64Array2D  # these three are for validation rows
    previous_gradients: Float32Array2D
    loss_changes: Float64Array  # (rows,): since the initial scores
    callback: int  # a C function that evaluates all entries in Python, and returns 1 on an error
    compiled_kernel: int  # (this struct, start, stop) evaluates a range of entries; or 0
    has_failed: bool  # `compiled_kernel` met an exception or an invalid result


class SparseColumns(Struct):
    """The columns of sparse input, as in `SparseBins`. See `sparse_columns.py`."""

    storage_indices: Int64Array  # (columns,): its row of `RowSet.bins`; the last is the buffer
    default_bins: UInt8Array
    starts: Int64Array
    row_indices: UInt32Array
    entry_bins: UInt8Array
    expand_kernel: int  # (state, column, shard)
    partition_kernel: int  # (state, node, shard)
    route_kernel: int


class RowSet(Struct):
    """The training rows or the validation rows of this process.

    Ordered boosting keeps supporting models beside the main model, each fitted to a prefix of the
    rows and scoring a longer prefix. An entry is one (model, row) pair; arrays of entries
    concatenate the models, the main model first. With one model, entries are rows.
    """

    bins: UInt8Array2D  # (columns, rows): the features, then the target statistics
    y: Float64Array  # (rows,) in `target_unit`; empty for classification
    labels: UInt16Array  # (rows,); empty for regression
    weight: Float64Array  # (rows,), at most 1; empty if unweighted
    shard_bounds: Int64Array  # (shards + 1,)
    models: Int64Array2D  # (models, 3)
    raw_scores: Float64Array2D  # (outputs, entries)
    log_sum_exp: Float64Array2D  # (2, entries) for softmax: the result, and a buffer
    leaf_indices: UInt16Array  # (2 * rows,): each row's leaf in the current tree, then padding
    is_sparse: bool  # then a column of `bins` must be located with `load_column`
    sparse_columns: SparseColumns  # null unless `is_sparse`
    queries: QueryState  # null unless the task is ranking
    risk_sets: RiskSetState  # null unless the task is survival
    custom_loss: CustomLossState  # null unless the loss is a function


class CurrentTree(Struct):
    """The tree being grown or replayed. Parents precede their children."""

    nodes: NodeArray
    node_count: int
    first_new_node: int  # the nodes from here on come from the latest batch of splits
    index: int  # among all trees of the fit
    output: int  # the output (class) that the tree predicts
    row_count: int  # of the root, over all processes
    is_oblivious: bool


class ShardSums(Struct):
    """Integer partial results, which `reduce_shards` combines across shards and processes."""

    values: Int64Array2D  # (shards, capacity)
    fixed_point_scale: float  # the largest term that every row can add without overflow
    allreduce_callback: int  # a C function (operation, start, stop), or 0 in a single process


class ObjectiveState(Struct):
    gradients: Float32Array  # (entries,), weighted, for the current tree's output
    hessians: Float32Array
    max_gradient: float  # the largest absolute value over all processes; positive
    max_hessian: float
    loss_parameter: float
    prepare_kernel: int
    accumulate_kernel: int
    gradient_kernel: int
    update_scores_kernel: int


class SplitCandidates(Struct):
    """Every split that a tree can make. A histogram has one element for each.

    A feature here is a column of `RowSet.bins` that can be split. See `make_split_candidates`.
    """

    columns: Int64Array  # (features,): the row of `RowSet.bins`
    dense_feature_count: int  # the remaining features are sparse
    bin_counts: Int64Array  # (features,), excluding the missing-value bin, whose index it is
    is_one_hot: UInt8Array  # (features,): its splits are one category against the rest
    has_subsets: UInt8Array  # (features,): it also has the splits of `category_subsets.py`
    offsets: Int64Array  # (features + 1,): the first candidate
    missing_candidates: Int64Array  # (features,): the missing-value test, or NONE
    features: Int64Array  # (candidates,)
    first_bins: UInt8Array  # (candidates,), as in NODE
    bin_ranges: UInt8Array
    directions: Int8Array


class FeatureGroups(Struct):
    """Row-major copies of the training bins, dense groups first. See `make_feature_groups`."""

    feature_bounds: Int64Array  # (groups + 1,)
    bin_offsets: Int64Array  # (features,): the index of its bin 0 in the group's bin sums
    place_values: Int64Array  # (features,): its multiplier within a bundled byte
    # (dense groups, rows, pairs of bytes); an even byte has the low bits
    dense_bins: Annotated[np.ndarray, make_array_type(np.uint16, 3)]
    default_bins: UInt8Array  # (features,): the bin that a sparse group does not list
    sparse_indices: UInt16Array  # CSR indices into the group's bin sums
    sparse_row_starts: Int64Array  # (sparse groups * rows + 1,): the CSR index pointer


class HistogramState(Struct):
    """The histogram pool and the quantized gradients.

    A segment is a range of entries that is summed separately; only ordered boosting has several.
    The channels are each segment's gradient and hessian, then the row counts of the only segment
    or of the last two, which together hold every row.
    """

    groups: FeatureGroups
    segments: Int64Array2D  # (segments, 3): the first row, the stop row and the model's offset
    pool: Int32Array3D  # (histograms, channels, candidates and padding); empty if `is_wide`
    wide_pool: Int64Array3D  # likewise, unless `is_wide`
    pool_offsets: Int64Array  # (features,): the index of its first candidate in a channel
    is_wide: bool  # a sum can exceed 32 bits
    packed_gradients: Int64Array2D  # (digits, entries); see `quantize_gradients`
    rounded_gradients: Int32Array2D  # (threads, 2 * rows of a block): a buffer
    digit_bits: int
    count_bits: int
    gradient_scale: float  # from the current tree's gradients to integers
    hessian_scale: float
    row_ids: UInt32Array  # (rows,): the keys of the rows' random draws
    seed: int
    subsample: float
    is_fused: bool  # one task builds a group from all shards, and searches it at once
    locks: Int64Array  # (new nodes * segments * groups,); unused if `is_fused`
    bin_sums: Int64Array2D  # (threads, bins): a buffer that is all zeros between uses
    candidate_sums: Int64Array2D  # (threads, candidates): a buffer
    fill_groups_kernel: int
    quantize_kernel: int
    build_kernel: int


class InteractionConstraints(Struct):
    """The features that may share a path from the root. See `interactions.py`."""

    source_columns: Int64Array  # (features,), for the features of `SplitCandidates`
    set_bits: Int64Array2D  # (features, words): a bit for each allowed set that has the feature
    max_order: int  # if there are no sets, the maximum number of source columns on a path


class SplitterState(Struct):
    """The split parameters, in the units of the scaled target and weights, and the best splits."""

    candidates: SplitCandidates
    interactions: InteractionConstraints
    has_interaction_constraints: bool
    l1_regularization: float
    l2_regularization: float
    min_gain: float
    min_child_weight: float
    min_samples_leaf: int
    max_features: float
    random_thresholds: bool
    split_noise: float
    outlier_gradient: float  # larger gradients are clipped when the noise is scaled
    seed: int
    is_plain: bool  # there is no L1 penalty and no monotonic constraint
    task_bounds: Int64Array  # (tasks + 1,): the first feature of each split-finding task
    task_threads: Int64Array  # (tasks,): the thread that runs each, which indexes the buffers
    gains: Float32Array2D  # (threads, candidates of a task)
    scores: Int32Array2D  # likewise: the float32 bits of the noisy gains, whose maximum vectorizes
    cosine_terms: Float64Array2D  # (threads, 2 * candidates of a task) for ordered boosting
    noise: Float32Array
    noise_offsets: Float32Array  # (candidates,)
    temperature: float  # the scale of the noise in the current tree
    quantized_l1: float  # these four are in the units of the current tree's histograms
    quantized_l2: float
    quantized_min_gain: float
    quantized_min_hessian: float
    best_splits: Annotated[np.ndarray, make_array_type(BEST_SPLIT, 2)]  # (tasks, new nodes)
    sort_keys: Int64Array2D  # (threads, bins): a buffer
    sum_squares_kernel: int
    find_splits_kernel: int  # runs `search_kernel` for each new node; 0 if histograms are fused
    search_kernel: int  # (state, task, node)
    subset_kernel: int  # (state, task, node)


class PartitionState(Struct):
    row_indices: UInt32Array  # each shard's rows, by node and then ascending; then padding
    node_ranges: Int64Array3D  # (shards, nodes, 2): the start and stop in `row_indices`
    right_buffer: UInt32Array  # (rows,); shares its memory with the training `leaf_indices`
    bin_sides: UInt8Array2D  # (shards, 256): a buffer; 1 for each bin that a split sends right
    partition_kernel: int
    assign_leaves_kernel: int
    route_kernel: int


class GrowerState(Struct):
    max_depth: int
    max_leaves: int
    batch_size: int  # the nodes that are split at once
    is_best_first: bool
    pending_nodes: Int64Array  # a stack of the leaves that have a split with positive gain
    pending_count: int
    free_histograms: Int64Array  # a stack of indices into `HistogramState.pool`
    free_count: int
    splits: Annotated[np.ndarray, make_array_type(BEST_SPLIT)]  # (nodes,), for the pending ones
    grow_kernel: int


class LeafState(Struct):
    learning_rate: float
    l1_regularization: float
    l2_regularization: float
    max_delta_step: float
    cluster_weight: float  # see `leaves._compute_leaf_l2`
    values: Float64Array2D  # (models, nodes)
    node_buffer: Float64Array2D  # (2, nodes)
    quantile_prefixes: Int64Array  # (nodes,): the bytes of the quantile that are known so far
    quantile_shift: int  # the bit position of the byte being selected
    quantile_model: int
    fit_kernel: int
    sum_kernel: int
    quantile_kernel: int
    count_bytes_kernel: int


class EarlyStoppingState(Struct):
    has_validation: bool
    n_iter_no_change: int
    tolerance: float  # the minimum improvement, as a fraction of the initial loss
    best_round: int  # the round count at the last improvement
    loss_threshold: float  # a lower loss counts as an improvement
    row_losses: Float32Array  # (validation rows,), weighted
    loss_scale: float  # from `row_losses` to integers
    value_kernel: int
    sum_kernel: int


class TrainingState(Struct):
    """Pointers to everything that one fit uses. Kernels reassign only `active_rows`."""

    task_pool: TaskPool
    distribute_kernel: int  # `distribute_tasks`, or 0 with one thread
    sums: ShardSums
    train: RowSet
    validation: RowSet
    active_rows: RowSet  # whichever of the two is being routed or scored
    tree: CurrentTree
    objective: ObjectiveState
    histograms: HistogramState
    splitter: SplitterState
    partition: PartitionState
    grower: GrowerState
    leaves: LeafState
    early_stopping: EarlyStoppingState


def compile_task(task: CompiledFunction | None) -> int | PendingWord:
    """Return the address of a task kernel as the value of a struct field, or 0 for None."""
    return request_kernel_address(task, TrainingState) if task else 0


@task_kernel
def distribute_tasks(state: TrainingState, kernel_address: int, task_count: int) -> None:
    """A kernel of its own, so that the thread pool's code is not compiled into every caller."""
    run_tasks(state.task_pool, kernel_address, state, task_count)


@inline
def run_stage(state: TrainingState, kernel_address: int, task_count: int) -> None:
    if state.distribute_kernel:
        call_task_kernel(state.distribute_kernel, state, kernel_address, task_count)
    else:
        for task in range(task_count):
            call_task_kernel(kernel_address, state, task, 0)


@inline
def run_on_shards(state: TrainingState, kernel_address: int) -> None:
    if state.distribute_kernel:
        call_task_kernel(state.distribute_kernel, state, kernel_address, len(state.sums.values))
    else:  # one thread has one shard
        call_task_kernel(kernel_address, state, 0, 0)


@inline
def goes_right(bin_index: int, first_bin: int, bin_range: int, extra_left_bins: int) -> bool:
    """Apply a split of NODE to a bin. The mask is nonzero only for features of up to 64 bins."""
    is_outside_range = uint8(bin_index - first_bin) > bin_range
    return is_outside_range & ((extra_left_bins >> (bin_index & 63)) & 1 == 0)


@inline
def record_task_thread(splitter: SplitterState, task: int, thread: int) -> None:
    if splitter.task_threads[task] != thread:  # a write would invalidate other cores' copies
        splitter.task_threads[task] = thread


@inline
def load_column(state: TrainingState, column: int, shard: int) -> int:
    """Return a column's row of `active_rows.bins`. It is valid until the shard's next call."""
    rows = state.active_rows
    if not rows.is_sparse:
        return column
    index = rows.sparse_columns.storage_indices[column]
    if index == len(rows.bins) - 1:
        call_task_kernel(rows.sparse_columns.expand_kernel, state, column, shard)
    return index


@inline
def call_allreduce(sums: ShardSums, operation: int, start: int, stop: int) -> None:
    """Combine a range of `sums.values[0]`, or the histograms of those nodes, across processes."""
    callback = sums.allreduce_callback
    if callback and call_c_function(callback, operation, start, stop):
        raise TaskAbortedError


@subroutine
def reduce_shards(sums: ShardSums, length: int, operation: int) -> None:
    """Reduce `sums.values[:, :length]` of every process into `sums.values[0]`."""
    values = sums.values
    for shard in range(1, len(values)):
        for index in range(length):
            if operation == ALLREDUCE_MAX:
                values[0, index] = max(values[0, index], values[shard, index])
            else:
                values[0, index] += values[shard, index]
    call_allreduce(sums, operation, np.int64(0), length)


@inline
def clip_to_shard(rows: RowSet, shard: int, start: int, stop: int) -> tuple[int, int]:
    """Return the intersection, possibly empty, of the rows [start, stop) with a shard."""
    first = max(rows.shard_bounds[shard], start)
    return first, max(first, min(rows.shard_bounds[shard + 1], stop))
