"""A game's report: its candidate first questions, icicle chart, tree and cost per item."""

from typing import Any

import numpy as np

from askwood.learners.identification.analysis import SolvedGame
from askwood.learners.identification.items import format_alternatives
from askwood.visualization.diagrams.viewer import render_subtree_views
from askwood.visualization.game.icicle import lay_out_icicle
from askwood.visualization.game.page import get_game_title
from askwood.visualization.game.summary import (
    compare_strategies,
    describe_optimality,
    describe_redundancy,
    explain_first_question,
    format_decimal,
)
from askwood.visualization.pages import render_page

MAX_OPENINGS = 20
MAX_GROUPS = 200
MAX_ITEMS = 1_000  # in the table; the chart takes as many, evenly spaced


def render_game_report(game: SolvedGame, page_url: str | None = None) -> str:
    """Render the report, with a link to the game page at `page_url`."""
    return render_page(
        "visualization/game/report.html",
        game=game,
        title=get_game_title(game.model),
        page_url=page_url,
        item_count=len(game.items.names),
        format_decimal=format_decimal,
        comparison=compare_strategies(game),
        optimality=describe_optimality(game),
        redundancy=describe_redundancy(game),
        groups=[format_alternatives(group) for group in game.inseparable[:MAX_GROUPS]],
        openings=[
            opening
            for rank, opening in enumerate(game.openings)
            if rank < MAX_OPENINGS or opening == game.first_opening
        ],
        first_question_reason=explain_first_question(game),
        blocks=lay_out_icicle(game),
        branches=render_subtree_views(game.model),
        per_item=_summarize_item_costs(game) if game.complete else None,
    )


def _summarize_item_costs(game: SolvedGame) -> dict[str, Any]:
    """Return the chart and the table of questions per item, by descending frequency."""
    order = (-game.items.weights).argsort(kind="stable")
    guess_counts = game.guess_counts
    depths = game.solution.statistics.mean_depths
    sample = order[np.linspace(0, len(order) - 1, min(len(order), MAX_ITEMS)).round().astype(int)]
    max_height = max(guess_counts.max(), np.ceil(depths.max()))

    def build_step_path(heights: np.ndarray) -> str:
        """Return the SVG path of unit-width columns in a box of height 100."""
        steps = "".join(f"V{100 - 100 * height / max_height:.2f}h1" for height in heights[sample])
        return f"M0 100{steps}V100z"

    return {
        "max_height": max_height,
        "column_count": len(sample),
        "tree_path": build_step_path(depths),
        "guessing_path": build_step_path(guess_counts),
        "rows": [
            (str(game.items.names[item]), depths[item], guess_counts[item])
            for item in order[:MAX_ITEMS]
        ],
    }
