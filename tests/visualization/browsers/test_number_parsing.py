"""The quiz's number parser, against the browser's own formatting."""

from importlib import resources

import pytest

SOURCE = resources.files("askwood").joinpath("visualization/quiz/numbers.js").read_text("utf-8")


@pytest.fixture(scope="module")
def evaluate(browser):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        yield lambda expression: page.evaluate(f"() => {{ {SOURCE}; return {expression} }}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,5", [2.5]),
        (",5", [0.5]),
        ("0,125", [0.125]),
        ("1234,567", [1234.567]),
        ("1.234,5", [1234.5]),
        ("1,234,567", [1234567]),
        ("− 1 234", [-1234]),
        ("１２．５", [12.5]),
        ("1,5e3", [1500]),
        ("1,500", [1.5, 1500]),
        ("1.500", [1.5, 1500]),
        *(
            (text, [])
            for text in ("", ".", "1,2,3", "2 5", "5'11", "130 lb", "0x10", "1e999", "2½")
        ),
    ],
)
def test_text_gives_every_valid_reading(evaluate, text, expected):
    assert evaluate(f"parseNumber({text!r}, ['en', 'de'])") == expected


def test_each_locale_s_own_format_round_trips(evaluate):
    failures = evaluate("""["en", "de", "fr", "de-CH", "sv", "en-IN", "ar-EG", "fa", "bn", "he"]
      .flatMap((locale) => [0, 2.5, 1.125, -1500, 45000, 12345678.25]
        .map((x) => [x, x.toLocaleString(locale)])
        .filter(([x, text]) => String(parseNumber(text, [locale])) !== String(x)))""")
    assert failures == []


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("9:15", "h:m", ["9:15"]),
        ("9,5", "h:m", ["9:30"]),
        ("1:02:03", "m:s", ["62:03"]),
        ("57:08", "h:m:s", ["0:57:08", "57:08:00"]),
        ("9:75", "h:m", []),
        ("130 lb", "kg", []),
        ("$12", "$", ["12"]),
    ],
)
def test_text_is_read_in_the_column_s_unit(evaluate, text, unit, expected):
    codec = f"createNumberCodec({unit!r}, ['en'], String)"
    assert evaluate(f"{codec}.parse({text!r}).map((x) => {codec}.format(x))") == expected
