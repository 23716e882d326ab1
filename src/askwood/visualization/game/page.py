"""The game as one offline page."""

from typing import Any

from askwood.learners.identification.items import MAX_LISTED_NAMES, ItemTable
from askwood.learners.identification.serialization import decode_game
from askwood.learners.identification.tree import count_splits
from askwood.model.model import Model
from askwood.utils.limits import check_limit
from askwood.visualization.pages import render_page

MAX_PAGE_SIZE = 5_000_000  # in cells of the item table
CELLS_PER_QUESTION = 20  # a question's text takes about as many bytes as this many cells


def estimate_page_size(items: ItemTable) -> int:
    order = items.features.search_order
    question_count = int(items.features.code_counts[order].sum())
    return len(order) * len(items.names) + CELLS_PER_QUESTION * question_count


def get_game_title(model: Model) -> str:
    return str(model.texts.get("title") or "Twenty questions")


def render_game_page(model: Model) -> str:
    """Render the page. It embeds the item table, so that play can go on after "don't know"."""
    game = decode_game(model)
    items = game.items
    hint = "Leave out some traits, or use 'askwood play'."
    check_limit("cells for the game's page", estimate_page_size(items), MAX_PAGE_SIZE, hint)
    order = items.features.search_order.tolist()
    payload = {
        "names": items.names.tolist(),
        "weights": items.weights.tolist(),
        "order": order,
        "traits": {feature: _serialize_feature(items, feature) for feature in order},
        "plan": {
            "trait": game.tree.feature.tolist(),
            "cut": game.tree.split_code.tolist(),
            "left": game.tree.left.tolist(),
        },
        "noun": game.noun,
        "maxNamed": MAX_LISTED_NAMES,
    }
    default_introduction = (
        f"Think of one of these {len(items.names):,} {game.noun}, and I will work out which."
    )
    return render_page(
        "visualization/game/game.html",
        game=payload,
        title=get_game_title(model),
        introduction=model.texts.get("introduction") or default_introduction,
    )


def _serialize_feature(items: ItemTable, feature: int) -> dict[str, Any]:
    features = items.features
    split_codes = range(count_splits(features, feature))
    return {
        "codes": features.codes[feature].tolist(),
        "ordered": bool(features.is_ordered[feature]),
        "late": bool(features.is_deferred[feature]),
        "cost": float(features.costs[feature]),
        "yesPasses": items.is_yes_left(feature),
        "questions": [items.format_question(feature, code) for code in split_codes],
    }
