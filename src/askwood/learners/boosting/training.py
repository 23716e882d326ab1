"""The boosting loop. Every process runs it in lockstep on its own rows."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from askwood.data.sparse_bins import Bins, SparseBins, append_columns
from askwood.jit.arrays import allocate_thread_buffers
from askwood.jit.batch import batch_compilation
from askwood.jit.compiler import subroutine
from askwood.jit.task_pool import (
    TaskAbortedError,
    call_task_kernel,
    create_task_pool,
    run_with_task_pool,
    task_kernel,
)
from askwood.learners.boosting.binned import (
    BinnedDataset,
    compute_target_statistics,
    draw_row_order,
)
from askwood.learners.boosting.custom_loss import get_custom_loss_error
from askwood.learners.boosting.early_stopping import (
    compute_validation_loss,
    find_best_round,
    make_early_stopping_state,
    record_round,
    should_stop,
)
from askwood.learners.boosting.grower import make_grower_state, make_partition_state
from askwood.learners.boosting.histograms import make_feature_groups, make_histogram_state
from askwood.learners.boosting.interactions import make_interaction_constraints
from askwood.learners.boosting.leaves import count_shard_sums, make_leaf_state
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.objective import (
    Objective,
    make_objective,
    make_objective_state,
    make_row_set,
    update_gradients,
)
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer, compute_fixed_point_scale
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.splitter import make_split_candidates, make_splitter_state
from askwood.learners.boosting.state import (
    ALLREDUCE_HISTOGRAMS,
    ALLREDUCE_MAX,
    NODE,
    CurrentTree,
    FeatureGroups,
    ShardSums,
    SplitCandidates,
    TrainingState,
    compile_task,
    distribute_tasks,
    run_on_shards,
)
from askwood.learners.monotonic import resolve_monotonic_constraints
from askwood.utils.progress import ProgressCallback
from askwood.utils.threads import resolve_thread_count

WORK_PER_CALL = 1e8  # bins and candidates to visit between progress reports and checks for Ctrl-C
NODES_PER_CALL = 2**16
MIN_BINS_PER_THREAD = 20_000
# With fewer rows for each candidate of each leaf, threads divide the features instead of the rows.
MIN_SHARED_ROWS_PER_CANDIDATE = 0.8
MAX_FUSED_CANDIDATES = 2**14  # of a feature group; a larger one is searched in several tasks
MIN_SHARD_ROWS = 2048
ORDERED_BLOCK_BOUNDS = (1 / 8, 1 / 4, 1 / 2)  # as fractions of the random row order

AllreduceCallback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)
# Receives a function that returns the rounds finished so far.
CheckpointCallback = Callable[[Callable[[], BoostingResult]], None]


class Trainer:
    """One boosting run. The trees of `start` are replayed before any tree is grown.

    `params` must come from `resolve_defaults`. With `stops_on_loss=False`, the caller of
    `iterate_rounds` decides when to stop.
    """

    def __init__(
        self,
        data: BinnedDataset,
        validation: BinnedDataset | None,
        params: BoostingParams,
        reducer: Reducer,
        start: BoostingResult | None = None,
        *,
        stops_on_loss: bool = True,
    ) -> None:
        assert params.n_estimators is not None
        self._data = data
        self.validation = validation
        self._params = params
        self._reducer = reducer
        self._start = start
        self._stops_early = validation is not None and params.early_stopping is not False
        self._stops_on_loss = stops_on_loss
        self._tree_count = 0
        self._allreduce_error: BaseException | None = None
        self._allreduce_callback = AllreduceCallback()
        if reducer.allreduce:  # a strong reference would be a cycle, which delays freeing memory
            callback = partial(Trainer._run_allreduce, weakref.proxy(self))
            self._allreduce_callback = AllreduceCallback(callback)

        block_stops: list[int] = []
        if params.ordered:
            blocks = np.searchsorted(ORDERED_BLOCK_BOUNDS, draw_row_order(params.seed, data.ids))
            data = data.take(blocks.astype(np.uint8).argsort(kind="stable"))
            block_sizes = np.bincount(blocks, minlength=len(ORDERED_BLOCK_BOUNDS) + 1)
            block_stops = block_sizes.cumsum().tolist()
        self._objective = self._make_objective(data)
        self._loss = get_loss(self._objective.loss_name, data.target)
        self._statistics, statistic_bins = compute_target_statistics(
            self._get_statistic_rows(data), params, reducer, start.statistics if start else None
        )
        bins = append_columns(data.bins, statistic_bins)
        with batch_compilation(params.n_jobs):
            self.state = self._make_state(data, bins, block_stops, validation)

        self._curve = np.zeros(params.n_estimators + 1)
        self._curve_unit = None if validation is None else self._compute_curve_unit(validation)
        self._node_chunks = [np.empty(0, np.uint8)]  # as bytes, which copy faster than records
        self._size_chunks = [np.empty(0, np.int64)]

    def _make_objective(self, data: BinnedDataset) -> Objective:
        previous = self._start.objective if self._start else None
        return make_objective(data, self._params, self._reducer, previous)

    def _get_statistic_rows(self, data: BinnedDataset) -> BinnedDataset:
        """Return the training rows with the target that the target statistics average."""
        return data

    def _make_state(
        self,
        data: BinnedDataset,
        bins: Bins,
        block_stops: list[int],
        validation: BinnedDataset | None,
    ) -> TrainingState:
        params = self._params
        objective = self._objective
        row_count = self._reducer.sum_count(len(data))
        max_threads = bins.size // MIN_BINS_PER_THREAD
        thread_count = max(1, min(resolve_thread_count(params.n_jobs), max_threads))
        directions = resolve_monotonic_constraints(params.monotonic_cst, data.schema, data.target)
        candidates = make_split_candidates(data, bins, self._statistics, directions, self._reducer)
        grower = make_grower_state(
            params, row_count, len(candidates.features), isinstance(bins, SparseBins)
        )
        groups, shard_count, is_fused = self._divide_work(
            bins, candidates, grower.max_leaves, thread_count
        )
        max_replayed_nodes = int(self._start.sizes.max(initial=0)) if self._start else 0
        max_nodes = max(2 * grower.max_leaves - 1, max_replayed_nodes)

        train = make_row_set(data, bins, objective, shard_count, block_stops)
        validation_rows = None
        if validation is not None:
            statistic_bins = [statistic.bin_rows(validation) for statistic in self._statistics]
            validation_bins = append_columns(validation.bins, statistic_bins)
            validation_rows = make_row_set(validation, validation_bins, objective, shard_count)
        leaves = make_leaf_state(params, self._loss, objective, len(train.models), max_nodes)
        histograms = make_histogram_state(
            params,
            train,
            data.ids,
            candidates,
            groups,
            grower,
            total_row_count=row_count,
            gradient_range=objective.gradient_range,
            thread_count=thread_count,
            is_fused=is_fused,
        )
        return TrainingState(
            task_pool=create_task_pool(thread_count),
            distribute_kernel=compile_task(distribute_tasks if thread_count > 1 else None),
            sums=ShardSums(
                values=allocate_thread_buffers(shard_count, count_shard_sums(leaves), np.int64),
                fixed_point_scale=compute_fixed_point_scale(row_count),
                allreduce_callback=ctypes.cast(self._allreduce_callback, ctypes.c_void_p).value
                or 0,
            ),
            train=train,
            validation=validation_rows or train,
            active_rows=train,
            tree=CurrentTree(
                nodes=np.zeros(max_nodes, NODE), row_count=row_count, is_oblivious=params.oblivious
            ),
            objective=make_objective_state(self._loss, objective, train),
            histograms=histograms,
            splitter=make_splitter_state(
                params,
                objective,
                candidates,
                histograms,
                row_count,
                grower.batch_size,
                make_interaction_constraints(
                    params.interaction_cst, data.schema, self._statistics, candidates
                ),
            ),
            partition=make_partition_state(train, max_nodes),
            grower=grower,
            leaves=leaves,
            early_stopping=make_early_stopping_state(
                self._loss, validation_rows, self.n_iter_no_change if self._stops_on_loss else None
            ),
        )

    def _divide_work(
        self, bins: Bins, candidates: SplitCandidates, max_leaves: int, thread_count: int
    ) -> tuple[FeatureGroups, int, bool]:
        """Return the feature groups, the shard count, and `HistogramState.is_fused`.

        Threads that divide the rows each pass over every candidate of every node, and threads that
        divide the features each pass over every row. The choice does not affect the model.
        """
        row_count = bins.shape[1]
        min_rows = MIN_SHARED_ROWS_PER_CANDIDATE * len(candidates.features) * max_leaves
        prefers_features = thread_count == 1 or row_count < min_rows
        groups = make_feature_groups(
            bins, candidates, max_leaves, thread_count if prefers_features else 1
        )
        group_sizes = np.diff(candidates.offsets[groups.feature_bounds])
        is_fused = (
            prefers_features
            and not self._reducer.allreduce
            and 2 * len(group_sizes) > thread_count
            and group_sizes.max() <= MAX_FUSED_CANDIDATES
        )
        max_shards = row_count // (MIN_SHARD_ROWS * (1 if is_fused else len(group_sizes)))
        return groups, max(1, min(thread_count, max_shards)), bool(is_fused)

    def _compute_curve_unit(self, validation: BinnedDataset) -> float:
        """Return the factor from the kernels' summed loss to the mean loss in the user's units."""
        unit = self._objective.scaling.loss_unit * self._loss.value_factor
        if validation.weight is None:
            return unit / self._reducer.sum_count(len(validation))
        return unit / self._reducer.sum_floats(validation.weight) * self._objective.weight_unit

    def run(
        self, advance: ProgressCallback, on_checkpoint: CheckpointCallback | None = None
    ) -> BoostingResult:
        """Boost, advancing the progress by a total of 1. Early stopping keeps the best round."""
        remaining_fraction = 1.0
        try:
            for fraction in self._iterate_chunks(self._choose_chunk_size()):
                remaining_fraction -= fraction
                advance(fraction)
                if on_checkpoint:
                    on_checkpoint(self.build_result)
        except Exception:
            if on_checkpoint and not self._reducer.allreduce:
                on_checkpoint(self.build_result)
            raise
        advance(max(remaining_fraction, 0.0))
        result = self.build_result()
        if self._stops_early:
            return result.truncate_rounds(find_best_round(result.validation_curve))
        return result

    def iterate_rounds(self) -> Iterator[float]:
        """Add one round at each step, and yield it as a fraction of the maximum round count."""
        return filter(None, self._iterate_chunks(self._trees_per_round))

    def _iterate_chunks(self, chunk_size: int) -> Iterator[float]:
        """Add `chunk_size` trees at each step, and yield them as a fraction of the maximum."""
        tree_count = (len(self._curve) - 1) * self._trees_per_round
        chunk_size = min(chunk_size, tree_count)
        nodes = np.empty(chunk_size * len(self.state.tree.nodes), NODE)
        replayed_node_count = 0
        while (finished_count := self._tree_count) < tree_count:
            sizes = np.zeros(min(chunk_size, tree_count - finished_count), np.int64)
            if self._start:
                replayed_sizes = self._start.sizes[finished_count : finished_count + len(sizes)]
                sizes[: len(replayed_sizes)] = replayed_sizes
                replayed = nodes[: replayed_sizes.sum()]
                replayed[:] = self._start.nodes[replayed_node_count:][: len(replayed)]
                self._rescale_nodes(replayed, np.divide)
                replayed_node_count += len(replayed)
            try:
                self._add_trees(nodes, sizes)
            finally:  # the trees that precede a failure are kept
                added_count = int(np.count_nonzero(sizes))
                self._tree_count += added_count
                self._size_chunks.append(sizes[:added_count])
                self._node_chunks.append(nodes[: sizes[:added_count].sum()].view(np.uint8).copy())
            yield added_count / tree_count
            if added_count < len(sizes):
                break

    @property
    def _trees_per_round(self) -> int:
        return len(self._objective.base)

    @property
    def round_count(self) -> int:
        return self._tree_count // self._trees_per_round

    @property
    def replayed_round_count(self) -> int:
        return len(self._start.sizes) // self._trees_per_round if self._start else 0

    @property
    def n_iter_no_change(self) -> int | None:
        """The limit on rounds without improvement, or None without early stopping."""
        return self._params.n_iter_no_change if self._stops_early else None

    def get_validation_loss(self, round_count: int) -> float:
        """Return the mean loss after `round_count` rounds, or after the last if there are fewer."""
        assert self._curve_unit is not None
        return float(self._curve[min(round_count, self.round_count)] * self._curve_unit)

    def get_validation_scores(self) -> np.ndarray:
        """Return the current raw scores (rows, outputs) of the validation rows."""
        return self.state.validation.raw_scores.T * self._objective.scaling.target_unit

    def make_follower(self, validation: BinnedDataset) -> Trainer:
        """Return a trainer of one row, which evaluates this one's trees on another set of rows."""
        capacity = np.array([len(self.state.tree.nodes)])
        start = replace(self.build_result(), sizes=capacity)
        params = replace(self._params, early_stopping=False)
        return type(self)(self._data.take(np.arange(1)), validation, params, Reducer(None), start)

    def replay_latest_round(self, leader: Trainer) -> None:
        """Apply the round that the `iterate_rounds` of `leader` has just added."""
        self._add_trees(leader._node_chunks[-1].view(NODE), leader._size_chunks[-1])
        self._tree_count = leader._tree_count

    def _choose_chunk_size(self) -> int:
        """Return the number of trees to add before returning to Python."""
        state = self.state
        candidates = state.splitter.candidates
        row_work = state.tree.row_count * (len(candidates.columns) + 20)
        if isinstance(self._data.bins, SparseBins):
            row_work = self._data.bins.size + state.tree.row_count * 20
        split_work = state.grower.max_leaves * len(candidates.features) * len(state.train.models)
        max_trees = NODES_PER_CALL // len(state.tree.nodes)
        return max(1, min(int(WORK_PER_CALL // (row_work + split_work)), max_trees))

    def _rescale_nodes(self, nodes: np.ndarray, operation: np.ufunc) -> None:
        """Convert in place: `np.multiply` to the user's units, or `np.divide` to the kernels'."""
        operation(nodes["value"], self._objective.scaling.target_unit, out=nodes["value"])
        for name in ("weight", "gain"):
            operation(nodes[name], self._objective.weight_unit, out=nodes[name])

    def build_result(self) -> BoostingResult:
        """Return the finished rounds."""
        output_count = len(self._objective.base)
        sizes = np.concatenate(self._size_chunks)
        round_count = len(sizes) // output_count
        sizes = sizes[: round_count * output_count]
        nodes = np.concatenate(self._node_chunks).view(NODE)[: sizes.sum()]
        self._rescale_nodes(nodes, np.multiply)
        curve = np.zeros(0)
        if self._curve_unit is not None:
            curve = self._curve[: round_count + 1] * self._curve_unit
        return BoostingResult(
            schema=self._data.schema,
            target=self._data.target,
            settings=self._params,
            bin_edges=self._data.bin_edges,
            statistics=self._statistics,
            objective=self._objective,
            nodes=nodes,
            sizes=sizes,
            validation_curve=curve,
        )

    def _add_trees(self, nodes: np.ndarray, sizes: np.ndarray) -> int:
        return self._run_kernel(_run_boosting_loop, nodes, sizes, self._curve)

    def _run_kernel(self, coordinator: Callable[..., Any], *arguments: Any) -> Any:
        """Return `coordinator(state, *arguments)`, which may submit tasks to the thread pool."""
        run_loop = partial(coordinator, self.state, *arguments)
        try:
            return run_with_task_pool(self.state.task_pool, self.state, run_loop)
        except TaskAbortedError:
            state = self.state
            error = self._allreduce_error or get_custom_loss_error(state.train, state.validation)
            if error is None:
                raise
        raise error

    def _run_allreduce(self, operation: int, start: int, stop: int) -> int:
        """Serve `call_allreduce`. An exception cannot pass through a kernel, so store it."""
        allreduce: Any = self._reducer.allreduce
        try:
            if operation == ALLREDUCE_HISTOGRAMS:
                stage = self.state.histograms
                pool = stage.wide_pool if stage.is_wide else stage.pool
                new_nodes = self.state.tree.nodes[start:stop]
                indices = new_nodes["histogram"][new_nodes["is_built_from_rows"]]
                histograms = pool[indices].astype(np.int64, copy=False)
                allreduce(histograms.reshape(-1), "sum")
                pool[indices] = histograms
            else:
                values = self.state.sums.values[0, start:stop]
                allreduce(values, "max" if operation == ALLREDUCE_MAX else "sum")
        except BaseException as error:
            self._allreduce_error = error
        return int(self._allreduce_error is not None)


@task_kernel
def _run_boosting_loop(
    state: TrainingState, nodes: np.ndarray, sizes: np.ndarray, curve: np.ndarray
) -> int:
    """Add a tree for each element of `sizes`, and return how many were added before early stopping.

    `nodes` holds the trees consecutively and `sizes` their node counts. A tree of size 0 is grown
    and written to both; any other is replayed. `curve[i]` gets the validation loss after i rounds.
    """
    tree = state.tree
    if tree.index == 0:
        run_on_shards(state, state.histograms.fill_groups_kernel)
        curve[0] = compute_validation_loss(state)
    output_count = len(state.train.raw_scores)
    offset = 0
    for i in range(len(sizes)):
        round_count, tree.output = divmod(tree.index, output_count)
        if sizes[i] == 0 and should_stop(state.early_stopping, round_count):
            return i
        _add_tree(state, nodes[offset:], sizes[i])
        sizes[i] = tree.node_count
        offset += tree.node_count
        tree.index += 1
        if tree.output == output_count - 1:
            curve[round_count + 1] = compute_validation_loss(state)
            record_round(state.early_stopping, curve, round_count + 1)
    return len(sizes)


@subroutine
def _add_tree(state: TrainingState, nodes: np.ndarray, replayed_size: int) -> None:
    """Grow a tree into `nodes`, or replay its first `replayed_size`, and update the raw scores."""
    tree = state.tree
    values = state.leaves.values
    update_gradients(state)
    if replayed_size:
        tree.node_count = replayed_size
        for index in range(replayed_size):
            tree.nodes[index] = nodes[index]
        run_on_shards(state, state.partition.route_kernel)
    else:
        call_task_kernel(state.grower.grow_kernel, state, 0, 0)
    # A replay needs this too, for the supporting models of ordered boosting.
    call_task_kernel(state.leaves.fit_kernel, state, np.int64(replayed_size > 0), 0)
    for index in range(tree.node_count):
        if replayed_size:
            values[0, index] = nodes[index].value
        else:
            tree.nodes[index].value = values[0, index]
            nodes[index] = tree.nodes[index]
    run_on_shards(state, state.objective.update_scores_kernel)
    if state.early_stopping.has_validation:
        state.active_rows = state.validation
        run_on_shards(state, state.partition.route_kernel)
        run_on_shards(state, state.objective.update_scores_kernel)
