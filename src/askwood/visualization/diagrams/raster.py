"""Rasterizes a diagram's SVG to PNG. Only the elements of `svg.py` and `charts.py` are supported.

A general SVG renderer takes five times as long, mostly on the empty background.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple
from xml.etree import ElementTree

import font_roboto
import numpy as np
from isal import isal_zlib
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontEntry, FontPath, fontManager, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from askwood.utils.errors import emit_warning

Attributes = dict[str, str]  # an element's attributes, with those that it inherits

NUMBER = re.compile(r"-?[\d.]+")
MOVE, LINE, CURVE, CLOSE = Path.MOVETO, Path.LINETO, Path.CURVE4, Path.CLOSEPOLY
EDGE_CODES = np.array([MOVE, LINE, CURVE, CURVE, CURVE, LINE])
BOX_CODES = np.array([MOVE, *(CURVE, CURVE, CURVE, LINE) * 4, CLOSE])
# A box's points, clockwise: the corner of a unit square that each is near, and its offset in radii.
CORNERS = np.repeat([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], (4, 4, 4, 4, 2), axis=0)
BEZIER_HANDLE = 0.4477  # makes a cubic curve a quarter of a circle
_QUARTER = np.array([1j, BEZIER_HANDLE * 1j, BEZIER_HANDLE, 1])
OFFSETS = np.append([_QUARTER * 1j**turn for turn in range(4)], (1j, 1j)).view(float).reshape(-1, 2)

PLACEHOLDER_FONT = "Last Resort"  # matplotlib's font that draws a box for every character


def rasterize_svg(svg: str, width: int, height: int, scale: float) -> bytes:
    root = ElementTree.fromstring(svg)
    canvas = RendererAgg(round(width * scale), round(height * scale), 72)
    pixels = np.asarray(canvas.buffer_rgba())
    pixels[:] = 255
    del root[0]  # the background, which is faster to fill than to draw
    to_pixels = Affine2D().scale(scale, -scale).translate(0, canvas.height)
    typeset = cache(Typesetter("".join(root.itertext())).render_line)
    parse_color = cache(to_rgb)
    graphics_context = canvas.new_gc()
    graphics_context.set_snap(False)
    for element, attributes, (dx, dy) in _iterate_elements(root, {}, (0.0, 0.0)):
        if element.text:
            size = float(attributes["font-size"]) * scale
            bold = "font-weight" in attributes
            alpha, ascent = typeset(element.text, size, bold)
            x, y = (float(attributes["x"]) + dx) * scale, (float(attributes["y"]) + dy) * scale
            if attributes["text-anchor"] == "middle":
                x -= alpha.shape[1] / 2
            color = np.frombuffer(bytes.fromhex(attributes["fill"][1:] + "00"), "<u4")
            bitmap = (alpha[::-1, :, None].astype("<u4") << 24 | color).view(np.uint8)
            canvas.draw_image(
                graphics_context, round(x), round(canvas.height - y) + ascent - len(alpha), bitmap
            )
        else:
            points, codes = _build_path(attributes)
            default_width = 1 if "stroke" in attributes else 0
            graphics_context.set_linewidth(
                float(attributes.get("stroke-width", default_width)) * scale
            )
            graphics_context.set_foreground(
                (*parse_color(attributes.get("stroke", "none")), 1.0), isRGBA=True
            )
            fill = None if attributes["fill"] == "none" else parse_color(attributes["fill"])
            canvas.draw_path(
                graphics_context, Path(np.add(points, (dx, dy)), codes), to_pixels, fill
            )
    return _encode_png(pixels)


def _iterate_elements(
    group: ElementTree.Element, attributes: Attributes, translation: tuple[float, float]
) -> Iterator[tuple[ElementTree.Element, Attributes, tuple[float, float]]]:
    """Yield a group's elements in paint order, with inherited attributes and translation."""
    attributes = attributes | group.attrib
    dx, dy = map(float, NUMBER.findall(group.get("transform", "0 0")))
    translation = translation[0] + dx, translation[1] + dy
    for element in group:
        if len(element):
            yield from _iterate_elements(element, attributes, translation)
        elif element.text or not element.tag.endswith(("}g", "}text")):
            yield element, attributes | element.attrib, translation


def _build_path(attributes: Attributes) -> tuple[np.ndarray, np.ndarray]:
    """Return the path vertices and codes of an edge, a polyline, a circle or a rectangle."""
    if "points" in attributes:
        points = np.array(NUMBER.findall(attributes["points"]), float).reshape(-1, 2)
        return points, np.array([MOVE, *[LINE] * (len(points) - 1)])
    if "d" in attributes:
        return np.array(NUMBER.findall(attributes["d"]), float).reshape(-1, 2), EDGE_CODES
    if "r" in attributes:
        radius = float(attributes["r"])
        start = float(attributes["cx"]) - radius, float(attributes["cy"]) - radius
        size = 2 * radius, 2 * radius
    else:
        start = float(attributes["x"]), float(attributes["y"])
        size = float(attributes["width"]), float(attributes["height"])
        radius = min(float(attributes.get("rx", 0)), min(size) / 2)
    return CORNERS * size + OFFSETS * radius + start, BOX_CODES


def _encode_png(pixels: np.ndarray) -> bytes:
    """Encode RGBA pixels as PNG. Pillow's encoder would take longer than the rasterization."""
    height, width, _ = pixels.shape
    deflater = isal_zlib.compressobj(2)
    rows = b"".join(deflater.compress(b"\0" + row.tobytes()) for row in pixels) + deflater.flush()
    chunks = b"IHDR" + struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0), b"IDAT" + rows, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


class GlyphBitmap(NamedTuple):
    alpha: np.ndarray  # shape (height, width), from 0 to 255
    ascent: int  # pixel rows above the baseline


class Typesetter:
    """Renders text in Roboto, with installed fallback fonts for the characters of `text`."""

    def __init__(self, text: str) -> None:
        fallbacks = list(_find_fallback_fonts(_find_unsupported(set(text), font_roboto.Roboto)))
        self.fonts = [
            get_font([primary, *fallbacks])
            for primary in (font_roboto.Roboto, font_roboto.RobotoBold)
        ]

    def render_line(self, line: str, size: float, bold: bool) -> GlyphBitmap:
        font = self.fonts[int(bold)]
        font.set_size(size, 72)
        font.set_text(line, flags=LoadFlags.NO_HINTING)
        font.draw_glyphs_to_bitmap()
        top = font.get_width_height()[1] - font.get_descent()  # in 64ths of a pixel
        return GlyphBitmap(font.get_image(), top // 64 + 1)


def _find_fallback_fonts(characters: set[str]) -> Iterator[FontPath]:
    """Yield installed fonts until all of `characters` are covered."""
    for entry in sorted(fontManager.ttflist, key=_rank_font):
        if not characters:
            return
        if entry.name.startswith(PLACEHOLDER_FONT):
            emit_warning(
                f"No installed font can draw {' '.join(sorted(characters)[:5])} in a PNG. "
                "Save the picture as SVG, or install a font that can."
            )
        path = FontPath(entry.fname, entry.index)
        if (unsupported := _find_unsupported(characters, path)) != characters:
            characters = unsupported
            yield path


def _find_unsupported(characters: set[str], path: str) -> set[str]:
    try:
        font = get_font(path)
    except OSError:  # removed since matplotlib listed it
        return characters
    return {
        character
        for character in characters
        if character.isprintable() and not font.get_char_index(ord(character))
    }


def _rank_font(entry: FontEntry) -> tuple[bool | str, ...]:
    """Rank upright, regular, sans-serif fonts first and the placeholder font last."""
    is_regular = entry.style == entry.stretch == "normal" and entry.weight == 400
    is_placeholder = entry.name.startswith(PLACEHOLDER_FONT)
    return (
        is_placeholder,
        not is_regular,
        "Sans" not in entry.name,
        "Mono" in entry.name,
        entry.name,
    )
