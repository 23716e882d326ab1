"""Growing a forest's trees on a cluster. A tree's random draws depend only on its index."""

from functools import partial

import numpy as np

from askwood.data.dataset import Dataset
from askwood.distributed.mapper import DaskMapper
from askwood.learners.cart.forest import grow_forest_with_gains
from askwood.learners.cart.params import ForestParams
from askwood.model.trees import Trees, concatenate_trees
from askwood.utils.threads import split_row_range


def grow_forest_distributed(
    data: Dataset, params: ForestParams, tree_indices: range, mapper: DaskMapper
) -> tuple[Trees, np.ndarray]:
    """Return what `grow_forest_with_gains` does."""
    task_count = min(len(tree_indices), mapper.n_threads)
    batches = [tree_indices[batch] for batch in split_row_range(len(tree_indices), task_count)]
    trees, gains = zip(*mapper(partial(grow_forest_with_gains, data, params), batches), strict=True)
    return concatenate_trees(trees), np.concatenate(gains)
