import json

import pytest

import askwood


@pytest.fixture
def signups(examples, tmp_path):
    table = askwood.read_table(examples / "signups.csv")
    askwood.TreeClassifier().fit(table.drop("plan"), table["plan"]).model_.save(tmp_path / "m")
    return tmp_path / "m", examples / "signups.csv"


def test_overview_lists_importances(cli, signups):
    text = cli("explain", signups[0]).out
    assert text.splitlines()[1].endswith("referrer")
    assert "If referrer is slashdot: None (100%) [18.8% of rows]" in text
    assert len(json.loads(cli("explain", signups[0], "--rules", "--json").out)) == 7
    assert len(cli("explain", signups[0], "--rules").out.splitlines()) == 7


def test_reasons_are_listed_per_row(cli, signups):
    lines = cli("explain", *signups, "--top", "1").out.splitlines()
    assert lines[2] == "Row 1: None (100%)"
    assert lines[3].endswith("  referrer is slashdot")
    found = json.loads(cli("explain", *signups, "--keep", "location", "--top", "1", "--json").out)
    assert (len(found), found[1]["name"], found[1]["reason"]) == (
        16,
        "France",
        "referrer is google",
    )


def test_shuffle_gives_permutation_importances(cli, signups):
    found = json.loads(cli("explain", *signups, "--shuffle", "--json").out)
    assert (
        found
        == askwood.importances(askwood.load(signups[0]), askwood.read_table(signups[1])).to_dicts()
    )
    assert " to " in cli("explain", *signups, "--shuffle").out.splitlines()[1]


def test_constant_model_is_explained(cli, signups, tmp_path):
    table = askwood.read_table(signups[1])
    askwood.TreeClassifier(min_samples_leaf=99).fit(table.drop("plan"), table["plan"]).model_.save(
        signups[0]
    )
    assert "asks nothing" in cli("explain", signups[0]).out
    assert "Row 16: None (44%)\n  as on average" in cli("explain", *signups).out


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("referrer,read_faq\ngoogle,yes\n", [], "'pages_viewed'"),
        ("referrer,location,read_faq,pages_viewed\ngoogle,UK,yes,3\n", ["--shuffle"], "'plan'"),
        (
            "referrer,location,read_faq,pages_viewed,plan\ngoogle,UK,yes,3,Basic\n",
            ["--shuffle"],
            "two rows",
        ),
        ("a\n1\n", ["--rules"], "Leave out DATA"),
    ],
)
def test_bad_input(cli, signups, tmp_path, content, options, message):
    (tmp_path / "new.csv").write_text(content)
    run = cli("explain", signups[0], tmp_path / "new.csv", *options)
    assert (run.code, run.out) == (1, "")
    assert message in run.err
