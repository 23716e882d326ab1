"""Drawing a 63-leaf tree, from the fitted model to the bytes of a file."""

import io
from functools import partial
from pathlib import Path

import polars as pl

import askwood
from benchmarks.harness import Workload, measure_wall_time, register_comparison, register_study


def _read_spambase(data_directory: Path) -> tuple[pl.DataFrame, pl.Series]:
    frame = pl.read_parquet(data_directory / "tables" / "spambase.parquet")
    return frame.drop("class"), frame["class"]


def _compare_drawing(data_directory: Path, file_format: str) -> dict[str, Workload]:
    """Both show impurity and counts, on canvases of the same size and resolution."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from sklearn.tree import DecisionTreeClassifier, plot_tree

    X, y = _read_spambase(data_directory)
    tree = askwood.TreeClassifier(max_leaf_nodes=63).fit(X, y)
    peer_tree = DecisionTreeClassifier(max_leaf_nodes=63, random_state=0).fit(X, y)
    draw = partial(askwood.draw, tree, style="detailed", direction="down")
    size = draw().width / 100, draw().height / 100

    def draw_with_peer() -> bytes:
        figure, file = FigureCanvasAgg(Figure(figsize=size)).figure, io.BytesIO()
        axes = figure.add_axes((0, 0, 1, 1))
        plot_tree(peer_tree, feature_names=X.columns, filled=True, fontsize=9, ax=axes)
        figure.savefig(file, format=file_format, dpi=100)
        return file.getvalue()

    return {
        "askwood": Workload(
            lambda: draw().svg.encode() if file_format == "svg" else draw().png(scale=1)
        ),
        "scikit-learn": Workload(draw_with_peer),
    }


register_comparison("pictures/svg", target=5)(partial(_compare_drawing, file_format="svg"))
register_comparison("pictures/png", target=5)(partial(_compare_drawing, file_format="png"))


@register_study("pictures/sheet")
def measure_forest_drawing(data_directory: Path) -> None:
    forest = askwood.ForestClassifier(n_estimators=100, max_depth=3).fit(
        *_read_spambase(data_directory)
    )
    seconds, picture = measure_wall_time(lambda: askwood.draw(forest, trees=range(100)))
    size = len(picture.svg.encode()) / 1e6
    print(f"  100 trees of depth 3: {size:.2f} MB in {seconds * 1e3:.0f} ms; target under 1 MB")
