"""`ItemEditor`, against a list of dicts and a pairwise comparison of items."""

import csv
import io
import itertools
import json
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import askwood
from askwood import AskwoodError, ItemEditor

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

TABLE = "a,b,item,c\nyes,no,Ash,no\nno,no,Elm,no\nyes,yes,Oak,no\nno,yes,Yew,yes\n"


def make_editor(text=TABLE, **options):
    return ItemEditor(io.StringIO(text), **options)


def test_unedited_game_equals_identify(examples):
    options = {"wordings": examples / "animals.toml"}
    editor = ItemEditor(examples / "animals.csv", **options)
    expected = askwood.identify(examples / "animals.csv", "animal", **options)
    assert editor.name == "animal"
    assert askwood.to_text(editor.game) == askwood.to_text(expected)
    assert editor.game.model.texts == expected.model.texts


def test_cells_keep_their_text_and_formulas_are_escaped_only_in_csv(tmp_path):
    editor = make_editor("code,item,weight\n007,Ash,1.50\n12,Elm,2.25\n", name="item")
    assert editor.table.rows() == [("007", "Ash", "1.50"), ("12", "Elm", "2.25")]
    editor.add_item({"item": "=1+1", "weight": "10"})
    editor.add_item({"item": "Total", "weight": "13.75"})
    editor.add_question("@risky", "+cmd")
    assert list(editor.game.questions) == ["Ash", "Elm", "=1+1", "Total"]
    assert editor.game.items.schema.columns[1].high == 13.75
    editor.remove_question("code")
    editor.to_csv(tmp_path / "items.csv")
    rows = list(csv.reader((tmp_path / "items.csv").read_text().splitlines()))
    assert rows[0] == ["item", "weight", "'@risky"]
    assert rows[3] == ["'=1+1", "10", "'+cmd"]


def test_typed_columns_keep_their_meaning():
    table = pl.DataFrame(
        {
            "item": ["Ash", "Elm", "Oak"],
            "tall": [True, False, None],
            "mass": [1.234, 2.0, float("nan")],
            "planted": [date(2020, 1, 2), date(2021, 3, 4), date(2022, 5, 6)],
        }
    )
    editor = ItemEditor(table)
    assert editor.table.row(1) == ("Elm", "no", "2", "2021-03-04")
    expected = askwood.identify(table, "item")
    assert askwood.to_text(editor.game) == askwood.to_text(expected)
    assert editor.game.items.schema.columns[1].low == 1.234


def test_table_without_a_game_can_be_repaired():
    editor = make_editor("item,a\nAsh,yes\nAsh,no\nElm,no\n")
    with pytest.raises(AskwoodError, match="No column gives each row a name"):
        _ = editor.game
    editor = make_editor("item,a\nAsh,yes\nAsh,no\nElm,no\n", name="item")
    with pytest.raises(AskwoodError, match="both called 'Ash'"):
        _ = editor.game
    editor.set_cell(1, "item", "Oak")
    assert editor.game.inseparable == [["Elm", "Oak"]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"method": "set_cell", "row": 4, "column": "a", "value": "no"}, "`row` must be"),
        ({"method": "set_cell", "row": 0, "column": "itme", "value": "x"}, "mean 'item'"),
        ({"method": "set_cell", "row": 0, "column": "a", "value": 1}, "text or None"),
        ({"method": "set_cell", "row": 0, "column": "item", "value": " Elm"}, "already an item"),
        ({"method": "add_item", "cells": {"a": "yes"}}, "needs a name"),
        ({"method": "add_item", "cells": "Fir"}, "a mapping"),
        ({"method": "add_question", "column": " A "}, "already a column"),
        ({"method": "add_question", "column": " "}, "needs some text"),
        ({"method": "remove_question", "column": "item"}, "holds the item names"),
        ({"method": "to_csv", "path": "x"}, "`method` must be"),
    ],
)
def test_invalid_edit_changes_nothing(edit, message):
    editor = make_editor()
    with pytest.raises(AskwoodError, match=message):
        editor.apply(edit)
    assert editor.table.write_csv() == TABLE
    assert not editor.can_undo


def test_state_of_another_table_is_refused():
    with pytest.raises(AskwoodError, match="different table"):
        make_editor(TABLE.replace("Ash", "Fir")).set_state(make_editor().get_state())


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_edit_sequence_matches_a_list_of_dicts(data):
    editor = make_editor()
    history = [list(csv.DictReader(io.StringIO(TABLE)))]
    answers = st.sampled_from(["yes", "no", None])
    for step in range(6):
        rows = [dict(row) for row in history[-1]]
        questions = [column for column in rows[0] if column != "item"]
        row = data.draw(st.integers(0, len(rows) - 1))
        column = data.draw(st.sampled_from(questions))
        match data.draw(st.integers(0, 5)):
            case 0:
                rows.append({**{key: data.draw(answers) for key in questions}, "item": f"N{step}"})
                editor.add_item(rows[-1])
            case 1 if len(rows) > 2:
                editor.remove_item(row)
                del rows[row]
            case 2 if len(questions) > 1:
                editor.remove_question(column)
                rows = [{key: cells[key] for key in cells if key != column} for cells in rows]
            case 3:
                editor.add_question(f"q{step}", "no")
                rows = [cells | {f"q{step}": "no"} for cells in rows]
            case 4 if editor.can_undo:
                editor.undo()
                history.pop()
                rows = history[-1]
            case _:
                rows[row][column] = data.draw(answers)
                editor.set_cell(row, column, rows[row][column])
        if rows != history[-1]:
            history.append(rows)
        assert editor.table.to_dicts() == rows

    pairs = set(itertools.combinations(sorted(row["item"] for row in rows), 2))
    expected = {
        tuple(sorted((first["item"], second["item"])))
        for first, second in itertools.combinations(rows, 2)
        if not any({first[key], second[key]} == {"yes", "no"} for key in first)
    }
    if expected == pairs:
        with pytest.raises(AskwoodError):
            _ = editor.game
    else:
        groups = editor.game.inseparable
        assert {p for group in groups for p in itertools.combinations(sorted(group), 2)} == expected
    restored = make_editor()
    restored.set_state(json.loads(json.dumps(editor.get_state())))
    assert restored.table.equals(editor.table)
