import io
import pickle

import polars as pl
import pytest
import xlsxwriter

import askwood
from askwood.io.row_labels import write_labels

TABLE = "Prices\nitem,price\ntea,$2.50\n,\nmilk,$1.25\nsoup,$4.00\n"


@pytest.mark.parametrize("name", ["verdict", "row", "=1+1"])
def test_labels_follow_spreadsheet_row_numbers_and_stay_as_written(tmp_path, name):
    write_labels(path := tmp_path / "labels.csv", name, {6: "NA", 3: '=keep, "it"'})
    table = askwood.read_table(io.StringIO(TABLE), labels=path, header_row=2)
    assert table[name].to_list() == ['=keep, "it"', None, "NA"]
    assert table["price"].to_list() == [2.5, 1.25, 4.0]
    assert "'=keep" in path.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("row,y\n4,a\n", "Row '4' .* not a data row"),
        ("row,y\nx,a\n", "Row 'x'"),
        ("row,y\n3,a\n3,b\n", "listed twice"),
        ("row,Price\n3,a\n", "has a column 'Price' already"),
        ("y\na\n", "two named columns"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, content, message):
    (path := tmp_path / "labels.csv").write_text(content)
    with pytest.raises(askwood.AskwoodError, match=message):
        askwood.read_table(io.StringIO(TABLE), labels=path, header_row=2)


def test_labels_are_refused_for_a_frame():
    with pytest.raises(askwood.AskwoodError, match="one file"):
        askwood.read_table(pl.DataFrame({"a": [1]}), labels="labels.csv")


@pytest.mark.parametrize(
    ("content", "format_value"),
    [
        ("a,b\n01/02/2024,x\n03/04/2024,y\n", lambda date: f"{date.day} {date:%B}"),
        ("a;b\n1,563;x\n2,750;y\n".replace(";", "\t"), "{:g}".format),
    ],
)
def test_each_choice_of_an_ambiguity_gives_the_value_it_describes(content, format_value):
    with pytest.raises(askwood.AskwoodError) as caught:
        askwood.read_table(io.StringIO(content))
    ambiguity = pickle.loads(pickle.dumps(caught.value)).ambiguity
    assert len(ambiguity.choices) == 2
    for value, description in ambiguity.choices.items():
        table = askwood.read_table(io.StringIO(content), **{ambiguity.parameter: value})
        assert format_value(table["a"][0]) == description


def test_the_sheet_warning_lists_every_sheet(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Hello")
        book.add_worksheet("Data").write_column(0, 0, ["a", 1, 2])
    with pytest.warns(askwood.Notice) as caught:
        askwood.read_table(path)
    ambiguity = caught[0].message.ambiguity
    assert (list(ambiguity.choices), ambiguity.default) == (["Notes", "Data"], "Data")
