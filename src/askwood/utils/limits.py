"""Limits on the size of inputs, each set well above realistic use."""

from askwood.utils.errors import AskwoodError

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 100_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 1_000_000
MAX_MAGNITUDE = 1e100  # of a target or a weight, so that sums of their products stay finite
MAX_MODEL_BYTES = 16 * 2**30
MAX_HEADER_BYTES = 256 * 2**20


def check_limit(noun: str, count: int, limit: int, hint: str) -> None:
    """Raise if `count` exceeds `limit`. `noun` is the plural of what is counted."""
    if count > limit:
        raise AskwoodError(f"There are {count:,} {noun}, and the limit is {limit:,}. {hint}")
