"""Synthetic exports of survey tools: metadata is left out, and questions are kept."""

import io
import json

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from askwood import Notice
from askwood.io.read import load_table
from askwood.io.readers.surveys import SURVEY_METADATA

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

TIMES = ["2024-03-01 10:00:00", "2024-03-02 11:30:00"]
NUMBERS, WORDS, MARITAL = ["12", "47"], ["red", "blue"], ["Single", "Married"]

# Each export in column order. A name that starts with "+" is a question.
EXPORTS = {
    "limesurvey headings": {
        "Response ID": NUMBERS,
        "Date submitted": TIMES,
        "Last page": NUMBERS,
        "Start language": ["en", "de-informal"],
        "Seed": NUMBERS,
        "Date started": TIMES,
        "Date last action": TIMES,
        "+Status": MARITAL,
        "+Seed colour": WORDS,
        "Total time": NUMBERS,
        "Group time: About you": NUMBERS,
    },
    "limesurvey codes": {
        "id": NUMBERS,
        "submitdate": TIMES,
        "lastpage": NUMBERS,
        "+G1Q1": WORDS,
        "+SleepTime": NUMBERS,
        "G1Q1Time": NUMBERS,
    },
    "qualtrics": {
        "StartDate": TIMES,
        "Progress": NUMBERS,
        "Duration (in seconds)": NUMBERS,
        "ResponseId": ["R_1a", "R_2b"],
        "+Status": MARITAL,
        "+Q1": WORDS,
        "+Finished": ["Yes", "No"],
        "+things_to_do": NUMBERS,
        "Q5_First Click": NUMBERS,
        "Q5_Page Submit": NUMBERS,
        "Q5_Click Count": NUMBERS,
        "Q_TotalDuration": NUMBERS,
        "Q1_DO": ["1|2", "2|1"],
        "colour_DO_1": ["1", "2"],
    },
    "kobo": {
        "start": TIMES,
        "end": TIMES,
        "deviceid": WORDS,
        "+Status": MARITAL,
        "_Location_precision": NUMBERS,
        "+precision": NUMBERS,
        "_uuid": WORDS,
        "_status": WORDS,
        "__version__": WORDS,
        "_index": NUMBERS,
    },
    "google forms": {
        "Timestamp": TIMES,
        "Total score": ["1.00 / 2", "2.00 / 2"],
        "+Capital?": WORDS,
        "Capital? [Score]": ["1.00 / 1", "-- / 0"],
        "Capital? [Feedback]": WORDS,
        "+Rate the film [Score]": ["Good", "Bad"],
        "+Rate the course [Feedback]": ["Good", "Bad"],
    },
    "microsoft forms": {
        "ID": NUMBERS,
        "Start time": TIMES,
        "Completion time": TIMES,
        "Email": ["anonymous"] * 2,
        "+Colour": WORDS,
        "Points - Colour": ["0", "1"],
        "Feedback - Colour": WORDS,
    },
    "not a survey": {
        "+Start date": TIMES,
        "+End date": TIMES,
        "+Status": ["0", "1"],
        "+Progress": NUMBERS,
        "+Team": WORDS,
        "+Last page": NUMBERS,
        "+Seed": NUMBERS,
    },
}


def find_metadata(source):
    return {
        name
        for name, column_options in load_table(source).column_options.items()
        if column_options.exclusion_reason == SURVEY_METADATA
    }


@pytest.mark.parametrize("tool", EXPORTS)
def test_metadata_is_left_out_and_questions_are_kept(tool):
    frame = pl.DataFrame({name.lstrip("+"): cells * 3 for name, cells in EXPORTS[tool].items()})
    expected = {name for name in EXPORTS[tool] if not name.startswith("+")}
    assert find_metadata(io.StringIO(frame.write_csv())) == expected
    assert find_metadata(frame) == expected


@pytest.mark.parametrize(
    "statuses",
    [["IP Address", "Survey Preview", "Spam", "Imported", "Survey Test"], [0, 1, 8, 4, 2]],
)
def test_qualtrics_test_responses_are_skipped(statuses):
    import_ids = [json.dumps({"ImportId": key}) for key in ("startDate", "status", "QID1", "QID2")]
    rows = [
        ["StartDate", "Status", "Q1", "Status"],
        ["Start Date", "Response Type", "Age", "Status"],
        import_ids,
        *([TIMES[0], status, 20 + index, index % 2] for index, status in enumerate(statuses)),
    ]
    with pytest.warns(Notice, match="spam responses are skipped: 3 of 5"):
        table = load_table(io.StringIO(pd.DataFrame(rows).to_csv(header=False, index=False)))
    assert table.frame["Q1"].to_list() == [20, 23]
    assert table.feature_names == ["Q1", "Status (2)"]


def test_qualtrics_spss_export(tmp_path):
    columns = {
        "Status": [0, 1, 0, 0],
        "Progress": [100, 50, 100, 20],
        "Duration__in_seconds_": [61, 75, 90, 12],
        "Finished": [1, 0, 1, 0],
        "ResponseId": ["R_a", "R_b", "R_c", "R_d"],
        "Q1": [3, 4, 5, 3],
        "Q5_Page_Submit": [1.5, 2.5, 3.5, 1.5],
    }
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        path := tmp_path / "survey.sav",
        column_labels={"Status": "Response Type", "Q1": "How many? - Selected Choice"},
        variable_value_labels={"Status": {0: "IP Address", 1: "Survey Preview", 8: "Spam"}},
    )
    table = load_table(path)
    assert (table.feature_names, table.frame["Q1"].to_list()) == (["Q1"], [3, 5, 3])
    assert table.column_options["Q1"].wording == "How many?"


def test_a_surveymonkey_question_named_status_is_kept():
    text = "Respondent ID,Start Date,Status,Pets,\n,,Response,Cat,Dog\n"
    text += f"1,{TIMES[0]},Single,Cat,\n2,{TIMES[1]},Married,,Dog\n"
    assert find_metadata(io.StringIO(text)) == {"Respondent ID", "Start Date"}
