"""The multi-row headers of survey exports, and the markup in their questions."""

import html
import re
from dataclasses import replace

from askwood.data.schema import ColumnOptions
from askwood.data.vocabulary import fold_label

SURVEY_METADATA = "the survey tool's bookkeeping"

_MARKUP = re.compile(r"</?(?:br|p|div|span|b|i|u|em|strong|font)(?: [^<>]*=[^<>]*)? ?/?>", re.I)
_MOJIBAKE = re.compile(r"(?<=[a-z]\?)[¬†À-ſ]{1,3}$")  # a no-break space in another encoding
_METADATA_IMPORT_ID = re.compile(r'"ImportId":\s*"(?:startDate|status|progress|duration|finished)"')
_PLAIN_ANSWERS = ("Response", "Open-Ended Response")

# The number of header rows, the column names, and the options by column index.
ParsedHeader = tuple[int, list[str], dict[int, ColumnOptions]]


def parse_survey_header(rows: list[list[str]]) -> ParsedHeader | None:
    """Return the Qualtrics or SurveyMonkey header that `rows` begin with, or None."""
    if len(rows) < 2 or not rows[0] or not rows[1]:
        return None
    width = max(map(len, rows[:2]))
    first, second = (row + [""] * (width - len(row)) for row in rows[:2])
    has_import_ids = len(rows) > 2 and any('{"ImportId"' in cell for cell in rows[2])
    is_first_metadata = (first[0], second[0]) in (("StartDate", "Start Date"), ("V1", "ResponseID"))
    if has_import_ids or is_first_metadata:
        options_by_index = {
            index: ColumnOptions(strip_choice_label(text)) for index, text in enumerate(second)
        }
        for index, import_id in enumerate(rows[2] if has_import_ids else [""]):
            if _METADATA_IMPORT_ID.search(import_id) or (index == 0 and is_first_metadata):
                options_by_index[index] = replace(
                    options_by_index.get(index, ColumnOptions()), exclusion_reason=SURVEY_METADATA
                )
        return 3 if has_import_ids else 2, first, options_by_index
    has_option_row = not second[0] or all(cell in _PLAIN_ANSWERS for cell in second[:2])
    has_respondent_id = (
        _normalize_name(first[0]) == "respondentid" and not second[0] and "" in first[:-1]
    )
    if first[0] and has_option_row and (has_respondent_id or set(second) & set(_PLAIN_ANSWERS)):
        return _parse_surveymonkey_header(first, second)
    return None


def _normalize_name(name: str) -> str:
    return re.sub(r"[ _]", "", fold_label(name))


def strip_choice_label(question: str) -> str | None:
    """Remove the label that Qualtrics appends to a question that also has a text entry."""
    return re.sub(" [-–] Selected Choice", "", question) or None


def _parse_surveymonkey_header(first: list[str], second: list[str]) -> ParsedHeader:
    names = []
    options_by_index = {}
    question = ""
    for index, (heading, option) in enumerate(zip(first, second, strict=True)):
        question = heading or (question if option else "")
        names.append(question if option in ("", *_PLAIN_ANSWERS) else f"{question} - {option}")
        if not option and _normalize_name(heading) == "respondentid":
            options_by_index[index] = ColumnOptions(exclusion_reason=SURVEY_METADATA)
    return 2, names, options_by_index


def strip_markup(text: str) -> str:
    text = _MOJIBAKE.sub("", text)
    return " ".join(html.unescape(_MARKUP.sub(" ", text)).split()) if _MARKUP.search(text) else text
