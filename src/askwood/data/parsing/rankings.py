"""Parsing cells that rank items: "A;C;B;" or "Tea=>2,Milk=>1"."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from askwood.data.parsing.multi_select import MAX_OPTIONS
from askwood.data.vocabulary import fold_label, is_non_response

MIN_RANKING_FRACTION = 0.9  # of the non-missing cells

_EXPLICIT_RANK = re.compile(r"[,;]?\s*([^=]+?)\s*=>\s*([0-9]{1,3})(?![0-9.])")


def parse_ranking(cell: Any) -> dict[str, int]:
    """Return each item's rank, counted from 1. `cell` is text, or a tuple of items in order."""
    if not isinstance(cell, tuple):
        text = str(cell)
        if "=>" in text:
            return {item: int(rank) for item, rank in _EXPLICIT_RANK.findall(text)}
        cell = text.split(next((separator for separator in ";|>" if separator in text), ","))
    items = filter(None, (str(item).strip() for item in cell))
    return {item: rank for rank, item in enumerate(items, 1)}


def get_rank(cell: Any, item: str) -> int | None:
    ranks = parse_ranking(cell)
    return ranks.get(item) or {fold_label(other): rank for other, rank in ranks.items()}.get(
        fold_label(item)
    )


def find_ranked_items(counts: Mapping[str, int]) -> list[str]:
    """Return the items that the counted cells rank, or an empty list if they are not rankings.

    Without explicit ranks, the cells must hold the same items in different orders.
    """
    rankings = {
        cell: parse_ranking(cell) for cell in counts if cell.strip() and not is_non_response(cell)
    }
    required_count = MIN_RANKING_FRACTION * sum(counts[cell] for cell in rankings)
    explicit = [cell for cell, ranks in rankings.items() if "=>" in cell and ranks]
    if sum(counts[cell] for cell in explicit) >= required_count:
        items = {item for cell in explicit for item in rankings[cell]}
        return sorted(items) if 2 <= len(items) <= MAX_OPTIONS else []
    item_sets: Counter[frozenset[str]] = Counter()
    for cell, ranks in rankings.items():
        item_sets[frozenset(ranks)] += counts[cell]
    common_items, row_count = item_sets.most_common(1)[0]
    orders = {tuple(ranks) for ranks in rankings.values() if ranks.keys() == common_items}
    is_decimal = len(common_items) == 2 and all(map(str.isdecimal, common_items))  # 1,2 and 2,1
    if row_count < required_count or len(orders) < 2 or is_decimal:
        return []
    return sorted(common_items) if len(common_items) <= MAX_OPTIONS else []
