"""The layout of the icicle chart: a row per depth, and a block per node as wide as its weight."""

from typing import NamedTuple

from askwood.learners.identification.analysis import SolvedGame
from askwood.learners.identification.tree import NO_SPLIT

MIN_WIDTH = 1 / 500
MAX_DEPTH = 24


class Block(NamedTuple):
    depth: int
    start: float  # `start` and `width` are fractions of the chart's width
    width: float
    answer: str  # the "yes" or "no" that leads to the node; empty for the root
    item_count: int
    text: str  # the node's question, or a leaf's label
    is_leaf: bool


def lay_out_icicle(game: SolvedGame) -> list[Block]:
    """Return the visible blocks in breadth-first order, with yes to the left of no."""
    statistics = game.solution.statistics
    widths = (statistics.node_weights / statistics.node_weights[0]).tolist()
    left = game.tree.left
    blocks = []
    queue = [(0, 0, 0.0, "")]
    for node, depth, start, answer in queue:
        if widths[node] < MIN_WIDTH or depth == MAX_DEPTH:
            continue
        feature = game.tree.feature[node]
        is_leaf = bool(feature == NO_SPLIT)
        if is_leaf:
            text = str(game.model.target.classes[int(game.model.trees.value[node])])
        else:
            text = game.items.format_question(feature, game.tree.split_code[node])
            children = left[node], left[node] + 1
            yes_child, no_child = children if game.items.is_yes_left(feature) else children[::-1]
            queue.append((yes_child, depth + 1, start, "yes"))
            queue.append((no_child, depth + 1, start + widths[yes_child], "no"))
        item_count = int(statistics.item_counts[node])
        blocks.append(Block(depth, start, widths[node], answer, item_count, text, is_leaf))
    return blocks
