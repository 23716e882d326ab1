"""`draw`, which renders trees or additive terms, and the `Picture` that it returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from askwood.model.model import Model, as_model, check_single_output
from askwood.model.outcomes import check_tree_index, describe_score_unit
from askwood.model.terms import is_additive
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.files import PathLike, write_bytes
from askwood.utils.formatting import format_amount, format_count
from askwood.utils.limits import check_limit
from askwood.utils.validation import check_integer, check_number
from askwood.visualization.diagrams.charts import (
    PAGE_WIDTH,
    NodeRenderer,
    is_oblivious,
    make_flowchart,
    make_heading,
    make_legend,
    make_score_table,
)
from askwood.visualization.diagrams.distributions import Distributions, Sample
from askwood.visualization.diagrams.svg import (
    MARGIN,
    Block,
    make_text,
    render_document,
    stack_vertically,
    wrap_blocks,
)
from askwood.visualization.diagrams.tree_view import RegressionValues, TreeView, create_node_values
from askwood.visualization.row import encode_row

MAX_PIXELS = 64_000_000

DEFAULT_TREE_COUNT = 6
MAX_TREES = 1_000
MAX_LEAVES_SINGLE_TREE = 64
MAX_LEAVES_PER_PANEL = 8
TABLE_DEPTH = 6


@dataclass(frozen=True, repr=False)
class Picture:
    """A rendered diagram, as `draw` returns it. A notebook displays it inline.

    Attributes
    ----------
    svg : str
        The SVG document.
    width, height : int
        The size in CSS pixels.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> askwood.draw(tree).svg[:4]
    '<svg'
    """

    svg: str
    width: int
    height: int

    def png(self, scale: float = 2.0) -> bytes:
        """Rasterize the picture.

        Parameters
        ----------
        scale : float, default=2.0
            Image pixels per CSS pixel. It is reduced to keep the image within 64 megapixels.

        Returns
        -------
        bytes
            The contents of a PNG file.

        Examples
        --------
        >>> import askwood
        >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
        >>> askwood.draw(tree).png(scale=1)[1:4]
        b'PNG'
        """
        from askwood.visualization.diagrams.raster import rasterize_svg

        check_number("scale", scale, 0.1)
        max_scale = math.sqrt(MAX_PIXELS / (self.width * self.height))
        if max_scale < min(scale, 0.75):
            raise AskwoodError("This picture is too big for a PNG. Save it as SVG, or draw less.")
        return rasterize_svg(self.svg, self.width, self.height, min(scale, max_scale))

    def save(self, path: PathLike) -> None:
        """Write the picture to a file.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its suffix, .svg or .png, selects the format.

        Examples
        --------
        >>> import askwood
        >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
        >>> askwood.draw(tree).save("tree.svg")
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".png"):
            raise AskwoodError(f"Cannot save a picture as {path}. End the name in .svg or .png.")
        write_bytes(path, self.png() if suffix == ".png" else self.svg.encode())

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"Picture({self.width} x {self.height})"


def draw(
    model: Any,
    path: PathLike | None = None,
    *,
    style: str = "plain",
    max_depth: int | None = None,
    trees: int | Iterable[int] | None = None,
    terms: str | Iterable[str] | None = None,
    row: Any = None,
    data: Any = None,
    y: Any = None,
    direction: str = "auto",
    title: str | None = None,
) -> Picture:
    """Draw a model's trees as a diagram, or an additive model's terms as charts.

    The trees of an additive model are drawn only if an option for trees is passed.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        The model to draw.
    path : str or path-like, optional
        A .svg or .png file to save the picture to.
    style : {"plain", "detailed"}, default="plain"
        "detailed" adds the prediction, row count and impurity to every split node.
    max_depth : int, optional
        Collapse the subtrees below this depth. By default, large trees are collapsed to fit.
    trees : int or iterable of int, optional
        The zero-based indices of the trees to draw. The default is the first six.
    terms : str or iterable of str, optional
        The names of an additive model's terms to draw, such as "age" or "age & city". The default
        is the 24 most important.
    row : dict, one-row data frame or array-like of shape (n_features,), optional
        A row whose decision path is highlighted.
    data : data frame or array-like of shape (n_samples, n_features), optional
        Rows whose distribution is shown as a histogram in each node.
    y : array-like of shape (n_samples,), optional
        The targets of `data`, if it has no target column.
    direction : {"auto", "down", "right"}, default="auto"
        The direction of growth. "auto" chooses the one that fits a page.
    title : str, optional
        The heading. The default is the target's name.

    Returns
    -------
    Picture
        The diagram, which a notebook displays inline.

    Examples
    --------
    >>> import askwood
    >>> table = askwood.read_table("examples/signups.csv")
    >>> tree = askwood.TreeClassifier().fit(table.drop("plan"), table["plan"])
    >>> picture = askwood.draw(tree, "tree.svg", row=table[0])
    >>> "referrer" in picture.svg
    True
    """
    model = as_model(model)
    check_choice("style", style, ("plain", "detailed"))
    check_choice("direction", direction, ("auto", "down", "right"))
    if max_depth is not None:
        check_integer("max_depth", max_depth, 0)
    title = (model.target.wording or model.target.name) if title is None else title
    has_tree_options = (style, direction) != ("plain", "auto") or any(
        option is not None for option in (max_depth, trees, row, data, y)
    )
    if terms is not None and has_tree_options:
        raise AskwoodError("`terms` cannot be combined with the options for drawing trees.")
    if terms is not None or (is_additive(model) and not has_tree_options):
        from askwood.visualization.diagrams.term_charts import make_terms_page

        page = make_terms_page(model, terms, title)
        return _make_picture(page, f"Terms: {title or model.target.name}", path)
    tree_indices = _select_trees(model, trees)
    X = None if row is None else encode_row(model, row)
    if data is not None:
        check_single_output(model, "Drawing the distributions of `data`")
    sample = None if data is None else Sample.from_data(model, data, y)
    max_leaves = MAX_LEAVES_SINGLE_TREE if len(tree_indices) == 1 else MAX_LEAVES_PER_PANEL
    panels = []
    for tree_index in tree_indices:
        view = TreeView(model, tree_index)
        highlighted = frozenset(() if X is None else view.route_rows(X, view.children))
        depths = view.select_nodes(0, max_depth, max_leaves, highlighted)
        distributions = Distributions(view, sample, depths) if sample else None
        renderer = NodeRenderer(
            view,
            create_node_values(view),
            style == "detailed" or bool(sample),
            highlighted,
            distributions,
        )
        if is_oblivious(view):
            chart = make_score_table(renderer, TABLE_DEPTH if max_depth is None else max_depth)
        else:
            chart = make_flowchart(renderer, depths, direction)
        panels.append(chart if model.trees.n_trees == 1 else _add_caption(chart, tree_index))
    grid = wrap_blocks(panels, _choose_grid_width(panels), 48, 36)
    width = max(grid.width, 320)
    header = [make_heading(title, _format_subtitle(model, len(tree_indices)), width)]
    if panels:  # each regression tree has its own color scale, so several share no legend
        header.append(
            make_legend(
                renderer,
                width,
                len(panels) == 1 or not isinstance(renderer.node_values, RegressionValues),
            )
        )
    page = stack_vertically([stack_vertically(header, 6, 0), grid], 20, 0)
    return _make_picture(page, f"Decision tree: {title or model.target.name}", path)


def _make_picture(page: Block, description: str, path: PathLike | None) -> Picture:
    svg = render_document(page, description)
    picture = Picture(svg, int(page.width + 2 * MARGIN), int(page.height + 2 * MARGIN))
    if path is not None:
        picture.save(path)
    return picture


def _select_trees(model: Model, trees: int | Iterable[int] | None) -> list[int]:
    tree_count = model.trees.n_trees
    if trees is None:
        return list(range(min(tree_count, DEFAULT_TREE_COUNT)))
    tree_indices = list(trees) if isinstance(trees, Iterable) else [trees]
    for tree_index in tree_indices:
        check_tree_index(model, tree_index)
    if not tree_indices:
        raise AskwoodError("`trees` is empty. Pass at least one tree index.")
    check_limit("trees to draw", len(tree_indices), MAX_TREES, "Choose fewer.")
    return tree_indices


def _add_caption(chart: Block, tree_index: int) -> Block:
    panel = stack_vertically(
        [make_text(f"Tree {tree_index}", size=14, bold=True, centered=False), chart], 6, 0
    )
    template = '<g transform="translate({:.0f} {:.0f})">{}</g>'  # keeps coordinates short
    return panel._replace(render=lambda x, y: template.format(x, y, panel.render(0, 0)))


def _choose_grid_width(panels: list[Block]) -> float:
    """Return `PAGE_WIDTH`, or more if the grid of panels would be much taller than wide."""
    return max(PAGE_WIDTH, sum(panel.width * panel.height for panel in panels) ** 0.5 * 1.4)


def _format_subtitle(model: Model, displayed_count: int) -> str:
    tree_count = model.trees.n_trees
    if tree_count == 1 and model.offset_column is None:
        return ""
    summary = (
        f"{displayed_count:,} of {tree_count:,} trees."
        if displayed_count < tree_count
        else f"{format_count(tree_count, 'tree')}."
    )
    if model.learner == "forest":
        return f"{summary} The forest averages their answers."
    start = f" to {format_amount(float(model.base[0]))}" if len(model.base) == 1 else ""
    if model.offset_column is not None:
        start += f" plus {model.offset_column}"
    class_suffix = f" of {model.target.classes[-1]}" if len(model.target.classes) == 2 else ""
    class_suffix = " of each class" if len(model.base) > 1 else class_suffix
    class_suffix = " of each output" if model.target.is_multi_output else class_suffix
    unit = describe_score_unit(model)
    return f"{summary} Add one leaf from each{start} to get the {unit}{class_suffix}."
