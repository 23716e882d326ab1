"""SVG primitives, text measurement and box layout.

Elements are styled by attributes, not CSS, so they look the same in a file, a page and a notebook.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

from askwood.visualization.diagrams.palette import BACKGROUND, FOREGROUND, LINE, MUTED, tint_color

# The first four fonts share their metrics, and Roboto's are within a few percent of them.
FONTS = "Helvetica, Arial, 'Liberation Sans', Arimo, Roboto, sans-serif"
_CHARACTERS_BY_WIDTH = {
    "'ijl": 0.22,
    " !,./:;I[\\]ft|·": 0.28,
    '()-`r{}"‘’“”': 0.34,
    "*^Jcksvxyz": 0.5,
    "#$0123456789?L_abdeghnopqu–": 0.56,
    "+<=>~FTZ−±": 0.61,
    "&ABEKPSVXY": 0.67,
    "CDHNRUw": 0.72,
    "GOQ": 0.78,
    "Mm%": 0.86,
    "W@…—": 1.0,
}
EM_WIDTHS = {
    character: em_width
    for characters, em_width in _CHARACTERS_BY_WIDTH.items()
    for character in characters
}
BOLD_EXTRA_EM = 0.045
MAX_TEXT_LENGTH = 400
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # XML forbids most

FONT_SIZE = 12
LINE_HEIGHT = 1.4
MARGIN = 18


def sanitize_text(text: str) -> str:
    """Collapse control characters and whitespace, and truncate to `MAX_TEXT_LENGTH`."""
    text = " ".join(_UNPRINTABLE.sub(" ", text).split())
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 1] + "…"


@cache
def _get_em_width(character: str) -> float:
    """Return a character's width in em, overestimating for non-Latin scripts."""
    base = unicodedata.normalize("NFD", character)[0]
    category = unicodedata.category(character)
    if base in EM_WIDTHS:
        return EM_WIDTHS[base]
    if category in ("Mn", "Me", "Cf"):
        return 0.0
    if category == "So":
        return 1.3  # emoji
    if character < "\u0700":  # Latin, Greek, Cyrillic, Armenian, Hebrew and Arabic
        return 0.9 if category == "Lu" else 0.68
    return 1.0


@lru_cache(4096)
def measure_text(text: str, size: float, bold: bool = False) -> float:
    """Estimate the width of `text` in pixels, without opening a font."""
    bold_width = BOLD_EXTRA_EM * len(text) if bold else 0.0
    return (sum(map(_get_em_width, text)) + bold_width) * size


@lru_cache(4096)
def wrap_text(text: str, width: float, size: float, bold: bool = False) -> tuple[str, ...]:
    """Wrap `text` into balanced lines. Long text may exceed `width`, to limit its height."""
    total_width = measure_text(text, size, bold)
    max_word_width = max(measure_text(word, size, bold) for word in text.split(" "))
    compact_width = (4 * size * total_width) ** 0.5  # about three times as wide as it is high
    width = max(width, min(compact_width, 2 * width), min(max_word_width + 1, 1.7 * width))
    lines = _wrap_greedily(text, width, size, bold)
    if len(lines) > 1:
        balanced_width = min(width, max(1.15 * total_width / len(lines), max_word_width + 1))
        return min(_wrap_greedily(text, balanced_width, size, bold), lines, key=len)
    return lines


def _wrap_greedily(text: str, width: float, size: float, bold: bool) -> tuple[str, ...]:
    """Wrap greedily, breaking inside a word only if it is wider than `width`."""
    lines = [""]
    line_width = 0.0
    for word in re.findall("[^ ]+ ?", text):
        fits = measure_text(word.rstrip(), size, bold) <= width
        for token in (word,) if fits else word:
            token_width = measure_text(token.rstrip(), size, bold)
            if line_width and token_width and line_width + token_width > width:
                lines.append("")
                line_width = 0.0
            lines[-1] += token
            line_width += measure_text(token, size, bold)
    return tuple(line.rstrip() for line in lines)


class Block(NamedTuple):
    """A rectangular SVG fragment whose size is known before it is positioned."""

    width: float
    height: float
    render: Callable[[float, float], str]  # returns the SVG for a given top left corner


EMPTY_BLOCK = Block(0, 0, lambda x, y: "")


def normalize_to_range(x: Any, low: float, high: float) -> Any:
    """Map a number or an array from [`low`, `high`] to [0, 1]. Halving first avoids overflow."""
    return (x / 2 - low / 2) / span if (span := high / 2 - low / 2) else 0 * x + 0.5


def render_rect(
    x: float, y: float, width: float, height: float, fill: str, attributes: str = ""
) -> str:
    geometry = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"'
    return f'<rect {geometry} fill="{fill}"{attributes}/>'


def render_exact_rect(x: float, y: float, width: float, height: float, fill: str) -> str:
    """Render a rectangle whose size encodes a quantity, with subpixel precision."""
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}"/>'
    )


def render_circle(x: float, y: float, radius: float, fill: str, stroke: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{fill}" stroke="{stroke}"/>'


def render_polyline(
    x: Iterable[float], y: Iterable[float], stroke: str = "", width: float = 1, fill: str = "none"
) -> str:
    """Render a line if there is a `stroke`, or a polygon if there is a `fill`."""
    coordinates = (f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    points = " ".join(point for point, _ in groupby(coordinates))
    outline = f' stroke="{stroke}" stroke-width="{width}"' if stroke else ""
    return f'<polyline points="{points}" fill="{fill}"{outline}/>'


def make_text(
    text: str,
    width: float = 150,
    size: int = FONT_SIZE,
    *,
    bold: bool = False,
    color: str = FOREGROUND,
    centered: bool = True,
) -> Block:
    """Lay out `text`, wrapped to about `width` pixels."""
    lines = wrap_text(sanitize_text(text), width, size, bold)
    max_line_width = max(measure_text(line, size, bold) for line in lines)
    line_height = round(size * LINE_HEIGHT)
    optional_attributes = (
        (size != FONT_SIZE, f' font-size="{size}"'),
        (bold, ' font-weight="700"'),
        (color != FOREGROUND, f' fill="{color}"'),
        (not centered, ' text-anchor="start"'),
    )
    attributes = "".join(attribute for applies, attribute in optional_attributes if applies)

    def render(x: float, y: float) -> str:
        if centered:
            x += max_line_width / 2
        y = y + line_height / 2 + 0.35 * size  # the first baseline
        use_group = (
            bool(attributes) and len(lines) > 1
        )  # one copy of the attributes keeps the SVG small
        line_attributes = "" if use_group else attributes
        svg = "".join(
            f'<text x="{x:.0f}" y="{y + index * line_height:.0f}"{line_attributes}>'
            f"{escape(line, False)}</text>"
            for index, line in enumerate(lines)
        )
        return f"<g{attributes}>{svg}</g>" if use_group else svg

    return Block(max_line_width, line_height * len(lines), render)


def make_caption(text: str, width: float = 150, *, centered: bool = True) -> Block:
    """Lay out small, muted text. Empty text takes no space."""
    return make_text(text, width, 11, color=MUTED, centered=centered) if text else EMPTY_BLOCK


def stack_vertically(blocks: Iterable[Block], gap: float = 0, align: float = 0.5) -> Block:
    """Stack blocks vertically. `align` is 0 for left, 0.5 for center and 1 for right."""
    blocks = [block for block in blocks if block is not EMPTY_BLOCK]
    if not blocks:
        return EMPTY_BLOCK
    width = max(block.width for block in blocks)

    def render(x: float, y: float) -> str:
        parts = []
        for block in blocks:
            parts.append(block.render(x + align * (width - block.width), y))
            y += block.height + gap
        return "".join(parts)

    return Block(width, sum(block.height + gap for block in blocks) - gap, render)


def stack_horizontally(blocks: Sequence[Block], gap: float = 0, align: float = 0.5) -> Block:
    """Stack blocks horizontally. `align` is 0 for top, 0.5 for center and 1 for bottom."""
    return _transpose_block(stack_vertically(map(_transpose_block, blocks), gap, align))


def _transpose_block(block: Block) -> Block:
    if block is EMPTY_BLOCK:
        return block
    return Block(block.height, block.width, lambda x, y: block.render(y, x))


def wrap_blocks(blocks: Iterable[Block], width: float, gap: float, line_gap: float) -> Block:
    """Stack blocks horizontally, starting a new line when `width` is exceeded."""
    lines: list[list[Block]] = [[]]
    line_width = 0.0
    for block in blocks:
        if line_width and line_width + block.width > width:
            lines.append([])
            line_width = 0.0
        lines[-1].append(block)
        line_width += block.width + gap
    return stack_vertically((stack_horizontally(line, gap, 0) for line in lines), line_gap, 0)


def add_background(
    inner: Block, padding: tuple[float, float], fill: str, attributes: str = ""
) -> Block:
    """Put `inner` on a rectangle with (horizontal, vertical) `padding`."""
    width = inner.width + 2 * padding[0]
    height = inner.height + 2 * padding[1]
    return Block(
        width,
        height,
        lambda x, y: (
            render_rect(x, y, width, height, fill, attributes)
            + inner.render(x + padding[0], y + padding[1])
        ),
    )


def wrap_in_group(inner: Block, attributes: str) -> Block:
    return inner._replace(render=lambda x, y: f"<g {attributes}>{inner.render(x, y)}</g>")


def make_stacked_bar(parts: Sequence[tuple[float, str]], width: float) -> Block:
    """Lay out a stacked bar of (fraction, color) `parts`."""
    height = 7

    def render(x: float, y: float) -> str:
        segments = []
        for fraction, color in parts:
            if fraction * width >= 0.1:
                segments.append(render_exact_rect(x, y, fraction * width, height, color))
            x += fraction * width
        return "".join(segments)

    return Block(width, height, render)


def make_gauge(span: tuple[float, float], mark: float | None, color: str, width: float) -> Block:
    """Lay out a track from 0 to 1, with the interval `span` colored and a dot at `mark`."""
    start, stop = (min(max(end, 0.0), 1.0) * width for end in sorted(span))

    def render(x: float, y: float) -> str:
        svg = render_rect(x, y + 2, width, 5, tint_color(LINE, 0.7), ' rx="2.5"')
        if stop > start:
            svg += render_exact_rect(x + start, round(y + 2), stop - start, 5, color)
        return (
            svg
            if mark is None
            else svg + render_circle(x + mark * width, y + 4.5, 3.5, FOREGROUND, BACKGROUND)
        )

    return Block(width, 9, render)


def render_document(
    content: Block, description: str, role: str = "img", margin: int = MARGIN
) -> str:
    """Render `content` as a standalone SVG document."""
    page = add_background(content, (margin, margin), BACKGROUND)
    width, height = int(page.width), int(page.height)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="{FONT_SIZE}" '
        f'fill="{FOREGROUND}" text-anchor="middle" text-rendering="geometricPrecision" '
        f'role="{role}" '
        f'aria-label="{escape(sanitize_text(description))}">{page.render(0, 0)}</svg>'
    )
