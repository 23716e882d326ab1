"""Tree charts: node boxes, the flowchart, the oblivious tree's table, and the legend."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from itertools import accumulate
from operator import add

import numpy as np

from askwood.model.wording import ALL_BUT, split_title
from askwood.utils.formatting import format_amount
from askwood.visualization.diagrams.distributions import Distributions
from askwood.visualization.diagrams.palette import (
    BACKGROUND,
    CELL_FILL,
    FOREGROUND,
    LINE,
    MUTED,
    tint_color,
)
from askwood.visualization.diagrams.svg import (
    EMPTY_BLOCK,
    FONT_SIZE,
    Block,
    add_background,
    make_caption,
    make_text,
    render_circle,
    render_rect,
    sanitize_text,
    stack_horizontally,
    stack_vertically,
    wrap_blocks,
    wrap_in_group,
)
from askwood.visualization.diagrams.tree_view import NodeValues, TreeView

MISSING_MARKER = Block(7, 7, lambda x, y: render_circle(x + 3.5, y + 3.5, 3, BACKGROUND, MUTED))
MIN_WIDTH = 64

PAGE_WIDTH = 1_150
MAX_EDGE_WIDTH = 22.0
MIN_EDGE_WIDTH = 1.5
LABEL_GAP = 11

CELL_PADDING = 9


@dataclass(frozen=True)
class NodeRenderer:
    """Lays out the box of each node, and the label of the branch that leads to it."""

    view: TreeView
    node_values: NodeValues
    detailed: bool = False
    path: frozenset[int] = frozenset()  # the decision path of the highlighted row
    distributions: Distributions | None = None
    expandable: frozenset[int] = frozenset()  # the collapsed nodes that are buttons in a page

    @property
    def is_game(self) -> bool:
        return self.view.model.has_label_leaves

    @property
    def marks_missing(self) -> bool:
        return not self.is_game and self.view.model.missing != "blend"

    def get_edge_color(self, node: int) -> str:
        if node in self.path:
            return FOREGROUND
        return tint_color(self.node_values.get_color(node), 0.25 if self.path else 0.55)

    def make_branch_text(self, node: int, narrow: bool = True) -> Block:
        text, takes_missing = self.view.format_branch(node, narrow)
        sibling = sum(self.view.children[self.view.parent[node]]) - node
        if (
            text.startswith(ALL_BUT)
            and text == ALL_BUT + self.view.format_branch(sibling, narrow)[0]
        ):
            text = "anything else"
        label = make_text(text, 120, color=BACKGROUND if node in self.path else FOREGROUND)
        return (
            stack_horizontally([label, MISSING_MARKER], 5)
            if takes_missing and self.marks_missing
            else label
        )

    def make_split_title(self, node: int, width: float, size: int) -> Block:
        """Lay out a split's feature. A grid question's shared stem is set in small text."""
        stem, row_title = split_title(self.view.get_feature(node))
        if not stem:
            return make_text(self.view.format_question(node), width, size, bold=True)
        return stack_vertically(
            [make_caption(stem, width), make_text(row_title, width, size, bold=True)], 1
        )

    def make_branch_label(self, node: int) -> Block:
        fill = (
            FOREGROUND if node in self.path else tint_color(self.node_values.get_color(node), 0.12)
        )
        return add_background(
            self.make_branch_text(node),
            (9, 2),
            fill,
            f' rx="10" stroke="{self.get_edge_color(node)}"',
        )

    def make_box(self, node: int, collapsed: bool) -> Block:
        node_values = self.node_values
        if node not in self.view.children:
            color = node_values.get_color(node)
            title = make_text(node_values.format_value(node), 120, 14, bold=True)
            other_scores = node_values.format_other_scores(node).split("\n")
            body = self._make_body(node, title, *other_scores, node_values.format_note(node))
            return self._add_frame(node, body, tint_color(color, 0.2), color)
        if collapsed:
            return self._make_collapsed_box(node)
        body = self.make_split_title(node, 156, 13)
        if self.detailed and not self.is_game:
            body = self._make_body(
                node, body, node_values.format_value(node), node_values.format_note(node)
            )
        return self._add_frame(node, body, BACKGROUND, FOREGROUND)

    def _make_body(self, node: int, title: Block, *lines: str) -> Block:
        view = self.view
        node_values = self.node_values
        if self.detailed and view.impurity:
            lines += (f"impurity {format_amount(view.impurity[node])}",)
        notes = stack_vertically(map(make_caption, lines))
        histogram = EMPTY_BLOCK
        if self.distributions:
            histogram = self.distributions.make_histogram(node, node_values.get_color(node))
        width = max(title.width, notes.width, histogram.width, MIN_WIDTH)
        shows_target = (
            self.distributions and self.distributions.axis and histogram is not EMPTY_BLOCK
        )
        chart = EMPTY_BLOCK if shows_target else node_values.make_chart(node, width)
        return stack_vertically([title, histogram, chart, notes], 4)

    def _make_collapsed_box(self, node: int) -> Block:
        """Lay out a collapsed subtree: its root's value or, in a game, its next question."""
        subject = self.view.format_question(node)
        leaf_count = self.view.leaf_counts[node]
        if self.is_game:
            body = make_text(subject, 120, bold=True)
        else:
            title = make_text(self.node_values.format_value(node), 120, bold=True)
            body = self._make_body(node, title, self.node_values.format_note(node))
        count_label = make_text(
            f"+ {leaf_count:,} {'answers' if self.is_game else 'leaves'}", size=11
        )
        top = self._add_frame(node, stack_vertically([body, count_label], 1), BACKGROUND, MUTED)
        shadow_attributes = f' rx="8" stroke="{LINE}"'

        def render(x: float, y: float) -> str:
            stacked_boxes = (
                render_rect(
                    x + offset, y + offset, top.width, top.height, BACKGROUND, shadow_attributes
                )
                for offset in (6, 3)
            )
            return "".join(stacked_boxes) + top.render(x, y)

        stacked_boxes = Block(top.width + 6, top.height + 6, render)
        if node not in self.expandable:
            return stacked_boxes
        # The accessible name is the visible text, which is what voice control users say.
        description = escape(sanitize_text(f"Opens the branch that starts with {subject}"))
        attributes = f'role="button" tabindex="0" aria-description="{description}"'
        return wrap_in_group(stacked_boxes, f'data-open="{node}" {attributes}')

    def _add_frame(self, node: int, body: Block, fill: str, stroke: str) -> Block:
        attributes = (
            f'stroke="{FOREGROUND}" stroke-width="2.5"'
            if node in self.path
            else f'stroke="{stroke}"'
        )
        return add_background(body, (10, 7), fill, f' rx="8" {attributes}')


def make_heading(title: str, subtitle: str, width: float) -> Block:
    top = make_text(title, width, 19, bold=True, centered=False) if title else EMPTY_BLOCK
    return stack_vertically([top, make_caption(subtitle, width, centered=False)], 2, 0)


def make_legend(renderer: NodeRenderer, width: float, show_colors: bool = True) -> Block:
    entries = [
        (_make_swatch(color), description)
        for color, description in renderer.node_values.legend_entries
        if show_colors
    ]
    if renderer.view.children and not renderer.is_game:
        mark = (MISSING_MARKER, "a blank goes this way")
        entries.append(mark if renderer.marks_missing else (EMPTY_BLOCK, "a blank goes both ways"))
    if renderer.distributions:
        entries.append((EMPTY_BLOCK, renderer.distributions.description))
    items = (
        stack_horizontally([mark, make_caption(text, 340, centered=False)], 5)
        for mark, text in entries
    )
    return wrap_blocks(items, width, 16, 3)


def _make_swatch(color: str) -> Block:
    return Block(11, 11, lambda x, y: render_rect(x, y, 11, 11, color, ' rx="3"'))


def compute_tidy_layout(
    breadths: Mapping[int, float], children: Mapping[int, tuple[int, int]], gap: float
) -> dict[int, float]:
    """Return each node's center along the breadth axis, in a Reingold-Tilford tidy layout.

    Each parent is midway between its children, and sibling subtrees are at least `gap` apart.
    `breadths` lists parents before children. A subtree's contour has shape (depth, 2) and holds
    its minimum and maximum extent at each depth, relative to its root.
    """
    contours: dict[int, np.ndarray] = {}
    child_offsets: dict[int, float] = {}
    for node in reversed(list(breadths)):
        node_extent = np.array([[-0.5, 0.5]]) * breadths[node]
        if node not in children:
            contours[node] = node_extent
            continue
        left, right = (contours.pop(child) for child in children[node])
        common_depth = min(len(left), len(right))
        child_offsets[node] = offset = (
            float((left[:common_depth, 1] - right[:common_depth, 0]).max() + gap) / 2
        )
        merged = left - offset if len(left) > len(right) else right + offset
        merged[:common_depth, 0] = left[:common_depth, 0] - offset
        merged[:common_depth, 1] = right[:common_depth, 1] + offset
        contours[node] = np.concatenate((node_extent, merged))
    centers = {root: -float(contour.min()) for root, contour in contours.items()}
    for node in breadths:
        if node in children:
            first, second = children[node]
            centers[first] = centers[node] - child_offsets[node]
            centers[second] = centers[node] + child_offsets[node]
    return centers


def make_flowchart(renderer: NodeRenderer, depths: Mapping[int, int], direction: str) -> Block:
    """Lay out the nodes in `depths` as boxes, joined by edges as wide as their row weight.

    `direction="auto"` grows downwards, unless that exceeds `PAGE_WIDTH` and rightwards is narrower.
    """
    chart = _FlowchartParts(renderer, depths)
    preferred = _FlowchartLayout(chart, is_vertical=direction != "right").to_block()
    if direction != "auto" or preferred.width <= PAGE_WIDTH:
        return preferred
    horizontal = _FlowchartLayout(chart, is_vertical=False).to_block()
    return horizontal if horizontal.width < 0.85 * preferred.width else preferred


class _FlowchartParts:
    """The boxes, branch labels and edge widths of the displayed nodes, not yet positioned."""

    def __init__(self, renderer: NodeRenderer, depths: Mapping[int, int]) -> None:
        self.renderer = renderer
        self.depths = depths
        all_children = renderer.view.children
        self.children = {
            node: all_children[node]
            for node in depths
            if node in all_children and all_children[node][0] in depths
        }
        self.labels = {
            node: renderer.make_branch_label(node) if depths[node] else EMPTY_BLOCK
            for node in depths
        }
        self.boxes = {
            node: renderer.make_box(node, collapsed=node not in self.children) for node in depths
        }
        weight = renderer.view.weight
        max_weight = max(weight[node] for node in depths) or 1
        self.edge_widths = {
            node: max(weight[node] / max_weight * MAX_EDGE_WIDTH, MIN_EDGE_WIDTH) for node in depths
        }


class _FlowchartLayout:
    """Positions along the breadth axis and the depth axis, the direction of growth.

    Each depth has a band for its labels and boxes, and edges curve only between bands.
    Slicing a pair by `axis_order` converts between (breadth, depth) and (x, y).
    """

    def __init__(self, chart: _FlowchartParts, is_vertical: bool) -> None:
        self.chart = chart
        self.axis_order = 1 if is_vertical else -1
        join = stack_vertically if is_vertical else stack_horizontally
        depths = chart.depths
        self.label_bands = [0.0] * (max(depths.values()) + 1)
        for node, depth in depths.items():
            self.label_bands[depth] = max(
                self.label_bands[depth], self._get_extent(chart.labels[node])[1]
            )
        self.node_blocks = {
            node: join([self._pad_label(node), chart.boxes[node]], LABEL_GAP) for node in depths
        }
        self.breadths = {
            node: self._get_extent(block)[0] for node, block in self.node_blocks.items()
        }
        self.centers = compute_tidy_layout(self.breadths, chart.children, 14 if is_vertical else 10)
        self.bands = [0.0] * (max(depths.values()) + 1)
        curve_lengths = self.bands.copy()
        for node, depth in depths.items():
            self.bands[depth] = max(self.bands[depth], self._get_extent(self.node_blocks[node])[1])
            if node in chart.children:
                child_offset = self.centers[chart.children[node][1]] - self.centers[node]
                curve_length = 20 + min(child_offset / 8, 50) + chart.edge_widths[node]
                curve_lengths[depth] = max(curve_lengths[depth], curve_length)
        self.band_starts = [0.0, *accumulate(map(add, self.bands, curve_lengths, strict=False))]

    def to_block(self) -> Block:
        breadth = max(
            self.centers[node] + node_breadth / 2 for node, node_breadth in self.breadths.items()
        )
        width, height = (breadth, self.band_starts[-1])[:: self.axis_order]
        return Block(width, height, self._render)

    def _get_extent(self, block: Block) -> tuple[float, ...]:
        return (block.width, block.height)[:: self.axis_order]

    def _pad_label(self, node: int) -> Block:
        """Center a branch label in its depth's label band, so that the boxes line up."""
        label = self.chart.labels[node]
        band = self.label_bands[self.chart.depths[node]]
        if label is EMPTY_BLOCK:
            return label
        breadth, length = self._get_extent(label)
        dx, dy = (0, (band - length) / 2)[:: self.axis_order]
        width, height = (breadth, band)[:: self.axis_order]
        return Block(width, height, lambda x, y: label.render(x + dx, y + dy))

    def _render(self, x: float, y: float) -> str:
        parts = ['<g fill="none">']
        for node, (left, right) in self.chart.children.items():
            # The outgoing edges start side by side, together as wide as the incoming edge.
            parts.append(self._render_edge(node, left, -self.chart.edge_widths[right] / 2, x, y))
            parts.append(self._render_edge(node, right, self.chart.edge_widths[left] / 2, x, y))
        parts.append("</g>")
        for node, depth in self.chart.depths.items():
            corner = self.centers[node] - self.breadths[node] / 2, self.band_starts[depth]
            dx, dy = corner[:: self.axis_order]
            parts.append(
                f'<g data-node="{node}">{self.node_blocks[node].render(x + dx, y + dy)}</g>'
            )
        return "".join(parts)

    def _render_edge(self, node: int, child: int, offset: float, x: float, y: float) -> str:
        """Render the edge from under the parent's box to under the child's box."""
        chart = self.chart
        depth = chart.depths[node]
        source = self.centers[node] + offset
        target = self.centers[child]
        start = self.band_starts[depth] + self._get_extent(self.node_blocks[node])[1] - 9
        curve_start = self.band_starts[depth] + self.bands[depth]
        curve_end = self.band_starts[depth + 1]
        middle = (curve_start + curve_end) / 2
        end = curve_end + self.label_bands[depth + 1] + LABEL_GAP + 9
        points = (
            (source, start),
            (source, curve_start),
            (source, middle),
            (target, middle),
            (target, curve_end),
            (target, end),
        )
        coordinates = [
            f"{x + dx:.0f} {y + dy:.0f}" for dx, dy in (p[:: self.axis_order] for p in points)
        ]
        path_data = "M{}L{}C{} {} {}L{}".format(*coordinates)
        color = chart.renderer.get_edge_color(child)
        width = chart.edge_widths[child]
        return f'<path d="{path_data}" stroke="{color}" stroke-width="{width:.1f}"/>'


def is_oblivious(view: TreeView) -> bool:
    """Return whether the tree is complete and has one split per depth.

    A blend mixes such trees with others, so the learner's name is not sufficient.
    """
    if view.model.learner not in ("oblivious", "blend") or not view.children:
        return False
    level = [0]
    while all(node in view.children for node in level):
        splits = {
            (view.get_feature(node).name, view.get_condition(view.children[node][0]))
            for node in level
        }
        if len(splits) > 1:
            return False
        level = [child for node in level for child in view.children[node]]
    return not any(node in view.children for node in level)


def make_score_table(renderer: NodeRenderer, depth: int) -> Block:
    """Lay out an oblivious tree: a column per split down to `depth`, and a row per leaf."""
    view = renderer.view
    columns = [[0]]
    while len(columns) <= depth and columns[-1][0] in view.children:
        columns.append([child for node in columns[-1] for child in view.children[node]])
    leaves = columns[-1]
    headers = [renderer.make_split_title(nodes[0], 120, FONT_SIZE) for nodes in columns[:-1]]
    headers += [make_text("Score", bold=True), make_caption("Seen in training")]
    cells = [[_make_branch_cell(renderer, node) for node in nodes] for nodes in columns[1:]]
    cells.append([_make_score_cell(renderer, node) for node in leaves])
    cells.append([(make_caption(view.format_size(node)), BACKGROUND) for node in leaves])
    row_height = max(
        (cell.height + 7) * len(column) / len(leaves) for column in cells for cell, _ in column
    )
    header_height = max(header.height for header in headers) + 8
    blocks = [
        _make_table_column(*column, header_height, row_height * len(leaves))
        for column in zip(headers, cells, strict=True)
    ]
    return stack_horizontally(blocks, 2)


def _make_branch_cell(renderer: NodeRenderer, node: int) -> tuple[Block, str]:
    fill = FOREGROUND if node in renderer.path else tint_color(CELL_FILL, 1.0 if node % 2 else 0.45)
    return renderer.make_branch_text(node, narrow=False), fill


def _make_score_cell(renderer: NodeRenderer, node: int) -> tuple[Block, str]:
    score = make_text(renderer.node_values.format_value(node), bold=True)
    other_scores = renderer.node_values.format_other_scores(node).replace("\n", " · ")
    others = make_text(other_scores, 260, 11) if other_scores else EMPTY_BLOCK
    return stack_vertically([score, others]), tint_color(renderer.node_values.get_color(node), 0.55)


def _make_table_column(
    header: Block, cells: list[tuple[Block, str]], header_height: float, height: float
) -> Block:
    width = max(header.width, *(cell.width for cell, _ in cells)) + 2 * CELL_PADDING
    cell_height = height / len(cells)

    def render(x: float, y: float) -> str:
        parts = [
            header.render(x + (width - header.width) / 2, y + header_height - 6 - header.height)
        ]
        for index, (cell, fill) in enumerate(cells):
            top = y + header_height + index * cell_height
            if fill != BACKGROUND:
                parts.append(render_rect(x, top + 1, width, cell_height - 2, fill, ' rx="4"'))
            parts.append(
                cell.render(x + (width - cell.width) / 2, top + (cell_height - cell.height) / 2)
            )
        return "".join(parts)

    return Block(width, header_height + height, render)
