"""The views of a tree for the zoomable viewer in a report, where collapsed subtrees expand.

A template imports the `viewer` macro from viewer.html and calls it with the views. It must also
include viewer.css and viewer.js.
"""

from dataclasses import dataclass

from markupsafe import Markup

from askwood.model.model import Model
from askwood.visualization.diagrams.charts import NodeRenderer, make_flowchart, make_legend
from askwood.visualization.diagrams.svg import MARGIN, render_document, stack_vertically
from askwood.visualization.diagrams.tree_view import TreeView, create_node_values

MAX_EXPANDED_LEAVES = 16  # a larger subtree is collapsed to `MAX_COLLAPSED_LEAVES` boxes
MAX_COLLAPSED_LEAVES = 8
MAX_FULL_VIEW_LEAVES = 256  # a larger tree has no "Expand all" view
MAX_NODES = 5_000  # per page; deeper subtrees cannot be expanded


@dataclass(frozen=True)
class SubtreeView:
    """One view of the viewer: a subtree, or the whole tree."""

    name: str  # the node at its root, or "all" for the whole tree
    breadcrumbs: list[tuple[str, str]]  # (question, answer) pairs from the root
    svg: Markup
    width: int


def render_subtree_views(model: Model) -> list[SubtreeView]:
    """Render the top of the model's first tree, and each subtree that a view collapses."""
    view = TreeView(model, 0)
    node_values = create_node_values(view)
    views = {}
    pending = [0]
    node_count = 0
    for root in pending:
        if node_count < MAX_NODES:
            max_leaves = (
                MAX_EXPANDED_LEAVES
                if view.leaf_counts[root] <= MAX_EXPANDED_LEAVES
                else MAX_COLLAPSED_LEAVES
            )
            views[root] = depths = view.select_nodes(root, None, max_leaves)
            node_count += len(depths)
            split_nodes = (node for node in depths if node in view.children and node != root)
            pending += [node for node in split_nodes if view.children[node][0] not in depths]
    renderer = NodeRenderer(view, node_values, expandable=frozenset(views))
    branches = [_render_view(str(root), renderer, depths) for root, depths in views.items()]
    if len(views) > 1 and view.leaf_counts[0] <= MAX_FULL_VIEW_LEAVES:
        branches.append(
            _render_view("all", renderer, view.select_nodes(0, None, MAX_FULL_VIEW_LEAVES))
        )
    return branches


def _render_view(name: str, renderer: NodeRenderer, depths: dict[int, int]) -> SubtreeView:
    view = renderer.view
    chart = make_flowchart(renderer, depths, "auto")
    path = view.get_path(next(iter(depths)))[1:]
    breadcrumbs = [
        (view.format_question(view.parent[node]), view.format_branch(node)[0]) for node in path
    ]
    page = stack_vertically([make_legend(renderer, max(chart.width, 300)), chart], 16, 0)
    svg = render_document(page, f"Decision tree: {view.model.target.name}", role="group")
    return SubtreeView(name, breadcrumbs, Markup(svg), int(page.width + 2 * MARGIN))
