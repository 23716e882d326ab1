"""Matplotlib plots of importances, SHAP values and partial dependence."""

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import rankdata

from askwood.data.positive_class import find_class_index
from askwood.data.schema import Kind, Label
from askwood.inspection.columns import format_row_values
from askwood.inspection.dependence import Dependence, JointDependence
from askwood.inspection.shapley import ShapValues
from askwood.model.model import check_single_output
from askwood.model.outcomes import describe_score_unit
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import choose_number_format
from askwood.visualization.diagrams.palette import (
    BACKGROUND,
    CLASSES,
    FOREGROUND,
    HIGH,
    LINE,
    LOW,
    MIDDLE,
    MUTED,
)

MAX_HEAT_MAP_TICKS = 12  # on a numeric axis
MAX_SWARM_ROWS = 2_000  # rows sampled for a beeswarm
COLORMAP = LinearSegmentedColormap.from_list("askwood", (LOW, MIDDLE, HIGH)).with_extremes(
    bad=MUTED
)


def plot_importances(importances: pl.DataFrame, ax: Axes | None = None, *, top: int = 15) -> Axes:
    """Plot feature importances as horizontal bars, with their intervals if present.

    Parameters
    ----------
    importances : polars.DataFrame
        The result of `importances`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    top : int, default=15
        The maximum number of columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit({"age": [20, 30, 50, 60]}, ["a", "a", "b", "b"])
    >>> askwood.plot_importances(askwood.importances(tree)).get_xlabel()
    'share of the gain'
    """
    _check_result_type(importances, pl.DataFrame, "importances")
    top_importances = importances.head(top)
    ax = _prepare_category_axes(ax, top_importances["column"])
    y_positions = range(len(top_importances))
    ax.barh(y_positions, top_importances["importance"], color=LOW)
    if "low" in top_importances.columns:
        ax.hlines(y_positions, top_importances["low"], top_importances["high"], color=FOREGROUND)
        ax.set_xlabel("rise in error when shuffled, with 95% intervals")
    else:
        ax.xaxis.set_major_formatter(PercentFormatter(1.0, 0))
        ax.set_xlabel("share of the gain")
    return ax


def plot_shap(
    values: ShapValues,
    ax: Axes | None = None,
    *,
    row: int | None = None,
    label: Label | None = None,
    top: int = 12,
) -> Axes:
    """Plot SHAP values as a beeswarm of all rows, or as bars for one row.

    Parameters
    ----------
    values : ShapValues
        The result of `shap_values`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    row : int, optional
        The zero-based index of the row to plot as bars.
    label : class label, optional
        The class to explain. The default is the prediction for `row`, or else the last class.
    top : int, default=12
        The maximum number of columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import askwood
    >>> X = {"age": [20, 30, 50, 60]}
    >>> tree = askwood.TreeClassifier().fit(X, ["a", "a", "b", "b"])
    >>> askwood.plot_shap(askwood.shap_values(tree, X), row=0).get_xlabel()
    'effect on probability of a'
    """
    _check_result_type(values, ShapValues, "shap_values")
    model = values.model
    check_single_output(model, "plot_shap")
    row_count = len(values.values)
    if not row_count or (row is not None and not -row_count <= row < row_count):
        raise AskwoodError(f"There is no row {row or 0}. There are {row_count}, counted from 0.")
    effects = values.values
    unit = describe_score_unit(model)
    if classes := model.target.classes:
        class_index = len(classes) - 1
        if label is not None:
            class_index = find_class_index(model.target, label)
        elif row is not None:
            scores = model.compute_raw_scores(values.encoded[[row]])
            class_index = model.predict_class_indices(scores)[0]
        effects = (
            effects[:, :, class_index] if effects.ndim == 3 else effects * (2 * class_index - 1)
        )
        unit = f"{unit} of {classes[class_index]}"
    magnitudes = np.abs(effects).mean(axis=0) if row is None else np.abs(effects[row])
    order = np.argsort(-magnitudes, kind="stable")[: min(top, max(np.count_nonzero(magnitudes), 1))]
    if row is None:
        titles = [model.schema.columns[column].title for column in order]
        _plot_beeswarm(ax := _prepare_category_axes(ax, titles), values, effects, order)
    else:
        ax = _prepare_category_axes(
            ax, format_row_values(model, values.encoded, np.full(len(order), row), order)
        )
        row_effects = effects[row, order]
        bars = ax.barh(range(len(order)), row_effects, color=np.where(row_effects > 0, HIGH, LOW))
        ax.bar_label(
            bars,
            [f"{x:{choose_number_format(row_effects, '+')}}" for x in row_effects],
            padding=3,
            fontsize="small",
        )
        ax.use_sticky_edges = False
        ax.margins(x=0.22)
    ax.set_xlabel(_format_label(f"effect on {unit}", 70))
    return ax


def _plot_beeswarm(ax: Axes, values: ShapValues, effects: np.ndarray, order: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(effects))[:MAX_SWARM_ROWS]
    edges = np.histogram_bin_edges(effects[rows][:, order], 50)
    for y_position, column in enumerate(order):
        xs = effects[rows, column]
        feature_values = values.data[rows, column]
        bin_counts = np.bincount(bins := np.digitize(xs, edges[1:-1]))
        ys = y_position + rng.uniform(-0.38, 0.38, len(xs)) * np.sqrt(
            bin_counts[bins] / bin_counts.max()
        )
        column_schema = values.model.schema.columns[column]
        if column_schema.kind is Kind.CATEGORY:
            _annotate_extreme_categories(
                ax, y_position, xs, feature_values, column_schema.levels, np.ptp(edges)
            )
            feature_values = np.full(len(xs), np.nan)
        ranks = rankdata(feature_values, nan_policy="omit")
        ranks = ranks - np.nanmin(ranks, initial=len(ranks))
        ax.scatter(xs, ys, 9, COLORMAP(ranks / np.nanmax(ranks, initial=1)), linewidths=0)
    bar = ax.figure.colorbar(ScalarMappable(cmap=COLORMAP), ax=ax, aspect=40, shrink=0.8)
    bar.set_ticks([0, 1], labels=["low, no", "high, yes"])
    bar.set_label("answer (dark: blank or a category)", labelpad=-25, fontsize="small")
    bar.outline.set_visible(False)


def _annotate_extreme_categories(
    ax: Axes,
    y_position: int,
    xs: np.ndarray,
    codes: np.ndarray,
    levels: tuple[Label, ...],
    span: float,
) -> None:
    """Label the frequent categories with the lowest and highest mean SHAP value.

    Categories have no order, so the color scale cannot identify them.
    """
    unique_codes, counts = np.unique(codes[codes == codes], return_counts=True)
    mean_effects = sorted(
        (xs[codes == code].mean(), int(code)) for code in unique_codes[counts >= len(xs) / 20]
    )
    box = {"facecolor": BACKGROUND, "edgecolor": "none", "alpha": 0.85, "pad": 1}
    for end, side in ((0, "right"), (-1, "left")) if len(mean_effects) > 1 else ():
        code = mean_effects[end][1]
        name = str(levels[code])
        edge = np.sort(xs[codes == code])[end]
        style: dict[str, Any] = {"ha": side, "va": "center", "fontsize": "small", "bbox": box}
        sign = 1 if end else -1
        ax.annotate(
            _format_label(name, 20),
            (edge, y_position),
            (5 * sign, 0),
            textcoords="offset points",
            **style,
        )
        label_width = span * min(len(name), 20) / 45
        ax.update_datalim([(edge + sign * label_width, y_position)])


def plot_dependence(
    dependence: Dependence | JointDependence, ax: Axes | None = None, *, label: Label | None = None
) -> Axes:
    """Plot the partial dependence of the prediction on one column, or on two as a heat map.

    Parameters
    ----------
    dependence : Dependence or JointDependence
        The result of `partial_dependence`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.
    label : class label, optional
        The class to plot. The default is the second of two, or else the ten that vary most; a heat
        map shows the one that varies most.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit({"age": [20, 30, 50, 60]}, ["a", "a", "b", "b"])
    >>> askwood.plot_dependence(askwood.partial_dependence(tree, "age")).get_xlabel()
    'age'
    """
    if isinstance(dependence, JointDependence):
        return _plot_joint_dependence(dependence, ax, label)
    _check_result_type(dependence, Dependence, "partial_dependence")
    feature = dependence.feature
    target = dependence.target
    grid = dependence.grid
    average = dependence.average.reshape(len(grid), -1)
    classes = target.classes
    outputs = np.sort(np.argsort(-np.ptp(average, axis=0), kind="stable")[: len(CLASSES)]).tolist()
    if label is not None or len(classes) == 2:
        outputs = [1 if label is None else find_class_index(target, label)]
    colors = CLASSES[: len(outputs)]
    if feature.levels:
        ax = _prepare_category_axes(ax, dependence.labels, zero_line=False)
        ax.grid(axis="y", color=LINE, linewidth=0.5)
        ax.set_prop_cycle(color=colors)
        offsets = np.linspace(-0.3, 0.3, len(outputs) + 2)[1:-1]  # so that equal values both show
        lines = ax.plot(average[:, outputs], np.arange(len(grid))[:, None] + offsets, "o")
    else:
        ax = _prepare_axes(ax, 4)
        xs = (grid * 86_400).astype("M8[s]") if feature.kind is Kind.DATE else grid
        ax.set_prop_cycle(color=colors)
        lines = ax.plot(xs, average[:, outputs], marker=".")
        if feature.kind is Kind.INTEGER:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        elif feature.kind is Kind.DATE:
            ax.tick_params("x", labelrotation=30)
    feature_axis, prediction_axis = (ax.yaxis, ax.xaxis) if feature.levels else (ax.xaxis, ax.yaxis)
    feature_axis.set_label_text(_format_label(feature.title, 50))
    mean = "average" if dependence.over_rows else "typical"
    prediction_label = f"{mean} {target.name}"
    if classes:
        prediction_axis.set_major_formatter(PercentFormatter(1.0))
        prediction_label = f"{mean} probability" + (
            "" if outputs[1:] else f" of {classes[outputs[0]]}"
        )
    prediction_axis.set_label_text(_format_label(prediction_label, 50))
    if outputs[1:]:
        names = [_format_label(str(classes[output])) for output in outputs]
        ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _plot_joint_dependence(
    dependence: JointDependence, ax: Axes | None, label: Label | None
) -> Axes:
    """Draw one equal-sized cell for each pair of grid values, with the first feature along x."""
    target = dependence.target
    average = np.atleast_3d(dependence.average)
    output = 1 if len(target.classes) == 2 else int(np.ptp(average, axis=(0, 1)).argmax())
    if label is not None:
        output = find_class_index(target, label)
    ax = _prepare_axes(ax, 5)
    image = ax.imshow(average[:, :, output].T, COLORMAP, origin="lower", aspect="auto")
    axes = zip((ax.xaxis, ax.yaxis), dependence.features, dependence.labels, strict=True)
    for axis, feature, labels in axes:
        step = 1 if feature.levels else math.ceil(len(labels) / MAX_HEAT_MAP_TICKS)
        axis.set_ticks(
            range(0, len(labels), step), [_format_label(text, 20) for text in labels[::step]]
        )
        axis.set_label_text(_format_label(feature.title, 50))
    ax.tick_params("x", labelrotation=30, labelrotation_mode="xtick")
    mean = "average" if dependence.over_rows else "typical"
    quantity = f"probability of {target.classes[output]}" if target.classes else target.name
    formatter = PercentFormatter(1.0) if target.classes else None
    ax.figure.colorbar(image, ax=ax, label=_format_label(f"{mean} {quantity}"), format=formatter)
    return ax


def _check_result_type(result: Any, expected_type: type, function_name: str) -> None:
    if not isinstance(result, expected_type):
        raise AskwoodError(
            f"Expected what askwood.{function_name} returns, not a {type(result).__name__}."
        )


def _format_label(text: str, width: int = 40) -> str:
    """Wrap `text`, and escape "$" so that matplotlib does not parse it as mathtext."""
    return re.sub(r"\$", r"\\$", textwrap.fill(text, width, max_lines=3, placeholder="…"))


def _prepare_axes(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _prepare_category_axes(ax: Axes | None, titles: Iterable[str], zero_line: bool = True) -> Axes:
    """Return axes with one y tick per title, from the top down."""
    labels = [_format_label(title) for title in titles]
    extra_line_count = max((label.count("\n") for label in labels), default=0)
    ax = _prepare_axes(ax, 1.6 + len(labels) * (0.3 + 0.12 * extra_line_count))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.locator_params("x", nbins=7)  # long titles leave little width
    if zero_line:
        ax.axvline(0, color=LINE, linewidth=1, zorder=0)
    return ax
