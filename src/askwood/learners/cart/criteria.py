"""The interface of a split criterion. A kernel compiles only the implementation that it is given.

`compute_node_stats(criterion, workspace, rows, value)`
    Returns the `NodeStats` of `rows`, and writes their prediction to `value`, (outputs,). Stores
    the sums of `rows[i]` in `workspace.sums[HISTOGRAM_SIZE + i]`, for the split search.
`start_scan(criterion, workspace, node, feature)`
    Empties the left child.
`move_entry(criterion, workspace, node, sum_index, sign, totals)`
    Adds an entry to the left child, or removes it if `sign` is -1. Returns the updated `totals`,
    which are the last two `SplitSums`.
`compute_gain(criterion, node, sums, min_gain)`
    Returns the impurity decrease of the current partition, times the node's weight. That is -inf
    for a forbidden partition, and may be for one that gains less than `min_gain`.
`compute_group_score(criterion, workspace, node, group, ordering)`
    Returns a category's sort key for one label or output, after `start_scan`.
"""

from types import ModuleType

from askwood.jit.compiler import CompiledFunction
from askwood.jit.dispatch import dispatch_on_type
from askwood.learners.cart import criterion, mean_criterion, median_criterion

type Criterion = (
    criterion.HistogramCriterion | mean_criterion.MeanCriterion | median_criterion.MedianCriterion
)

_MODULES: dict[type, ModuleType] = {
    criterion.HistogramCriterion: criterion,
    mean_criterion.MeanCriterion: mean_criterion,
    median_criterion.MedianCriterion: median_criterion,
}


def _make_dispatcher(name: str) -> CompiledFunction:
    implementations = {cls: getattr(module, name) for cls, module in _MODULES.items()}
    return dispatch_on_type(implementations, is_inlined=True)


compute_node_stats = _make_dispatcher("compute_node_stats")
start_scan = _make_dispatcher("start_scan")
move_entry = _make_dispatcher("move_entry")
compute_gain = _make_dispatcher("compute_gain")
compute_group_score = _make_dispatcher("compute_group_score")
