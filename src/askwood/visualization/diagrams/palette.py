"""A palette that stays distinguishable under the common color vision deficiencies."""

from functools import lru_cache

BACKGROUND, FOREGROUND, MUTED, LINE, CELL_FILL = (
    "#ffffff",
    "#1f2a2e",
    "#526066",
    "#b4bfc3",
    "#e6ebec",
)
OTHER = "#9aa5a9"
# Okabe and Ito's set, then three of Paul Tol's muted ones.
CLASSES = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"),
    *("#332288", "#999933", "#882255"),
)
LOW, HIGH, GREEN = CLASSES[:3]
MIDDLE = "#a9b2b5"


@lru_cache(1024)
def mix_colors(first: str, second: str, fraction: float) -> str:
    """Interpolate between two hex colors: `first` at `fraction` 0 and `second` at 1."""
    pairs = zip(bytes.fromhex(first[1:]), bytes.fromhex(second[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * fraction) for a, b in pairs).hex()


def tint_color(color: str, strength: float) -> str:
    """Blend `color` into the background: invisible at `strength` 0 and unchanged at 1."""
    return mix_colors(BACKGROUND, color, strength)


def get_scale_color(normalize: float) -> str:
    """Map `position` to a diverging scale: blue at 0, gray at 0.5 and orange at 1."""
    return mix_colors(MIDDLE, HIGH if normalize > 0.5 else LOW, min(abs(2 * normalize - 1), 1.0))
