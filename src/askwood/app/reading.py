"""The reading options that a person has chosen for a file, and the questions that they answer."""

from typing import Any

from askwood.io.options import ReadOptions
from askwood.utils.errors import check_choice

LAYOUT_OPTIONS = ("sheet", "separator", "encoding", "header_row")  # these give other columns
READING_OPTIONS = (*LAYOUT_OPTIONS, "decimal", "dates", "missing_codes")


def merge_reading_options(saved: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the "reading" and "answered" of `saved`, updated by a request.

    In its `options`, None restores detection. Its `ambiguity` is the question that they answer.
    """
    for name in arguments["options"]:
        check_choice("the option", name, READING_OPTIONS)
    merged = saved["reading"] | arguments["options"]
    reading = {name: value for name, value in merged.items() if value is not None}
    ReadOptions(**reading)
    answered = saved["answered"]
    if ambiguity := arguments.get("ambiguity"):
        answered = answered | {ambiguity["parameter"]: ambiguity}
    return {"reading": reading, "answered": {k: v for k, v in answered.items() if k in reading}}
