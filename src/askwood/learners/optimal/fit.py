"""Fitting the tree with the minimum training loss within a depth.

A greedy tree is the first incumbent. Its subtrees of height 2 are made optimal, then those of
height 3, and so on up to the root, so a search that stops early still returns a good tree.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.learners.cart.params import (
    TreeParams,
    resolve_min_samples_leaf,
    resolve_min_weight_fraction,
)
from askwood.learners.cart.tree import fit_tree
from askwood.learners.optimal.orderings import make_orderings
from askwood.learners.optimal.partition import PartitionNode, build_model, extract_partition
from askwood.learners.optimal.problem import (
    TIE_BREAK,
    Problem,
    compute_leaf_loss,
    get_row_weights,
    make_problem,
    narrow_target_gaps,
)
from askwood.learners.optimal.solver import Budget, Solver, StopReason
from askwood.learners.optimal.work import compute_work_per_entry, extrapolate_work
from askwood.learners.optimal.workspace import BEST_STUMP, NO_SPLIT
from askwood.model.model import Model
from askwood.utils.progress import track_progress
from askwood.utils.validation import check_integer

MAX_DEPTH = 10
MIN_RANGE_REDUCTION = 16  # of the target, for a search at finer resolution to be worthwhile
MAX_RELATIVE_GAP = 1e-6  # between the cost and the lower bound, for them to count as equal
NO_LIMIT = 2.0**52  # in seconds, steps or megabytes; integers this large subtract exactly


@dataclass(frozen=True, kw_only=True)
class OptimalTreeParams:
    """Callers validate the ranges; the estimators' constraint tables document each parameter."""

    max_depth: int = 3  # from 1 to MAX_DEPTH
    leaf_cost: float = 0.0  # in the units of the loss: weighted errors, or summed squared error
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    time_limit: float | None = 60.0  # seconds of search
    max_work: float | None = None  # a deterministic alternative to `time_limit`
    cache_megabytes: float = 256.0
    n_jobs: int | None = None


@dataclass(frozen=True)
class OptimalTreeResult:
    model: Model
    cost: float  # the training loss, plus `leaf_cost` for each leaf
    lower_bound: float  # on the cost of any tree
    stopped_by: StopReason | None
    work: int

    @property
    def proven(self) -> bool:
        return self.stopped_by is None


def fit_optimal_tree(data: Dataset, params: OptimalTreeParams) -> OptimalTreeResult:
    """Search for the optimal tree. Ctrl-C during the search is reported in `stopped_by`."""
    # Checked here for every caller, because the workspace grows as 2**max_depth.
    max_depth = check_integer("max_depth", params.max_depth, 1, MAX_DEPTH)
    leaf_cost = float(params.leaf_cost)
    max_work = _resolve_limit(params.max_work)
    cache_bytes = int(_resolve_limit(params.cache_megabytes) * 2**20)
    min_samples_leaf = resolve_min_samples_leaf(params.min_samples_leaf, len(data))
    min_weight_fraction = resolve_min_weight_fraction(params.min_weight_fraction_leaf)
    greedy_params = TreeParams(
        max_depth=max_depth,
        min_samples_leaf=params.min_samples_leaf,
        min_weight_fraction_leaf=params.min_weight_fraction_leaf,
        n_jobs=params.n_jobs,
    )
    root = extract_partition(fit_tree(data, greedy_params), data.X)
    orderings = make_orderings(data)
    search_data = _narrow_target(data, root, leaf_cost, np.inf) or data
    expected_work = min(max_work, extrapolate_work(data, orderings, max_depth))
    with track_progress("Searching for the best tree", expected_work) as report_progress:
        budget = None
        while True:
            problem, loss_scale = make_problem(
                search_data, min_samples_leaf, min_weight_fraction, leaf_cost
            )
            solver = Solver(problem, orderings, max_depth, cache_bytes, params.n_jobs)
            _prune_subtree(root, problem, search_data)
            if budget is None:
                deadline = time.monotonic() + _resolve_limit(params.time_limit)
                budget = Budget(deadline, max_work, compute_work_per_entry(data), report_progress)
            try:
                root_bound = _optimize_bottom_up(root, max_depth, solver, search_data, budget)
            except KeyboardInterrupt:  # between two searches; the solver handles it within one
                root_bound = 0.0
                budget.stop_reason = StopReason.INTERRUPT
            narrowed = _narrow_target(data, root, leaf_cost, np.ptp(search_data.y))
            if budget.stop_reason or narrowed is None:
                break
            search_data = narrowed
    model = build_model(root, data)
    lower_bound = cost = _compute_loss(model, root, data) + leaf_cost * model.n_leaves
    resolution = 2**max_depth * TIE_BREAK * float(problem.rows["base_loss"].sum()) * loss_scale
    if budget.stop_reason:
        lower_bound = min(cost, max(0.0, root_bound * loss_scale - resolution))
    elif resolution > MAX_RELATIVE_GAP * cost:
        lower_bound = max(0.0, cost - resolution)
    work = int(max_work - budget.remaining_work)
    return OptimalTreeResult(model, cost, lower_bound, budget.stop_reason, work)


def _resolve_limit(value: float | None) -> float:
    return NO_LIMIT if value is None else min(float(value), NO_LIMIT)


def _narrow_target(
    data: Dataset, root: PartitionNode, leaf_cost: float, searched_range: float
) -> Dataset | None:
    """Return an equivalent problem whose target has a much smaller range, if `root` proves one."""
    if data.target.classes:
        return None
    weight = get_row_weights(data)
    cost = 0.0
    for leaf in root.list_leaves():
        deviations = data.y[leaf.rows] - data.y[leaf.rows[0]]
        deviations -= np.average(deviations, weights=weight[leaf.rows])
        cost += (weight[leaf.rows] * deviations**2).sum() + leaf_cost
    y = narrow_target_gaps(data, cost)
    is_narrower = MIN_RANGE_REDUCTION * np.ptp(y) < min(searched_range, np.ptp(data.y))
    return replace(data, y=y) if is_narrower else None


def _compute_loss(model: Model, root: PartitionNode, data: Dataset) -> float:
    """Return the training loss without the scaling and quantization of the search."""
    if not data.target.classes:
        is_leaf = model.trees.left == 0
        return float((model.trees.weight * model.extras["impurity"])[is_leaf].sum())
    weight = get_row_weights(data)
    by_leaf = (np.bincount(data.y[leaf.rows], weight[leaf.rows]) for leaf in root.list_leaves())
    return float(sum(np.sort(class_weights)[:-1].sum() for class_weights in by_leaf))


def _prune_subtree(node: PartitionNode, problem: Problem, data: Dataset) -> float:
    """Remove the splits that do not lower the cost, and return the cost of the result."""
    cost_as_leaf = compute_leaf_loss(problem, data.y, node.rows) + problem.leaf_cost
    cost_as_split = sum(_prune_subtree(child, problem, data) for child in node.children)
    if node.children and cost_as_split < cost_as_leaf:
        return cost_as_split
    node.children = ()
    return cost_as_leaf


def _optimize_bottom_up(
    root: PartitionNode, max_depth: int, solver: Solver, data: Dataset, budget: Budget
) -> float:
    """Replace ever higher subtrees with optimal ones, and return the root's lower bound."""
    problem = solver.problem
    lower_bound = 0.0
    if max_depth == 1:
        stump = _decode_tree(np.array([BEST_STUMP]), root.rows, solver)
        stump_cost = _prune_subtree(stump, problem, data)
        if stump_cost < _prune_subtree(root, problem, data) - problem.tolerance:
            root.replace_split(stump)
    for height in range(2, max_depth + 1):
        for node in root.list_nodes_at_depth(max_depth - height):
            if budget.stop_reason:
                return 0.0
            upper_bound = _prune_subtree(node, problem, data)
            tree, lower_bound = solver.solve(node.rows, height, upper_bound, budget)
            if tree is not None:
                node.replace_split(_decode_tree(tree, node.rows, solver))
    return lower_bound


def _decode_tree(tree: np.ndarray, rows: np.ndarray, solver: Solver) -> PartitionNode:
    """Partition `rows` by an encoded tree, solving each BEST_STUMP in it."""
    is_stump = tree[0] == BEST_STUMP
    split_id = solver.solve_stump(rows) if is_stump else int(tree[0])
    if split_id == NO_SPLIT:
        return PartitionNode(rows)
    rank, ordering = divmod(split_id, 2**32)
    goes_left = np.isin(rows, solver.orderings.get_left_rows(ordering, rank), kind="table")
    left_tree, right_tree = np.full((2, 1), NO_SPLIT) if is_stump else tree[1:].reshape(2, -1)
    left = _decode_tree(left_tree, rows[goes_left], solver)
    right = _decode_tree(right_tree, rows[~goes_left], solver)
    return PartitionNode(rows, int(solver.orderings.feature[ordering]), (left, right))
