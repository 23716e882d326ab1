"""Python parameters in messages are rendered as the flags of the running command."""

import pytest
import typer

from askwood import AskwoodError
from askwood.cli.flags import register_options, render_flags
from askwood.cli.main import make_app


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        (
            "learn",
            "Pass `min_leaf=1`, or name it in `use`.",
            "Pass --min-leaf 1, or name it in --use.",
        ),
        ("learn", "`exact=True`, `random_state=3`", "--exact-quiz, --seed 3"),
        ("quiz", "`exact=True` or `data`", "--exact or --data"),
        ("learn", "`dates='dmy'` or `decimal=','`", "--dates dmy or --decimal ','"),
        ("learn", "`group='id'` or `group='a `use` b'`", "--group 'id' or --group 'a `use` b'"),
        ("learn", "The model's `use` isn't `time`.", "The model's --use isn't --time."),
        ("learn", "Left out: 'the `use`'. See `use`.", "Left out: 'the `use`'. See --use."),
        ("learn", 'Left out: "it\'s `use`".', 'Left out: "it\'s `use`".'),
        ("export", "`min_leaf` has no flag here.", "`min_leaf` has no flag here."),
    ],
)
def test_render_flags(command, message, expected):
    register_options(typer.main.get_command(make_app()).commands[command].params)
    assert render_flags(message) == expected


def test_error_exposes_parameter_names():
    error = AskwoodError("'`time`' is left out. Pass `min_leaf=1`, `use` or `min_leaf=2`.")
    assert error.parameters == ("min_leaf", "use")
