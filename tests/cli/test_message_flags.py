"""Messages on the command line name only options that the command has."""

import numpy as np
import polars as pl

import askwood


def test_quiz_does_not_advise_an_option_that_it_lacks(cli, tmp_path):
    ratings = np.tile([1, 2, 3, 4, 5, -99], 20)
    pl.DataFrame({"rating": ratings, "y": ratings > 3}).write_csv(tmp_path / "table.csv")
    tree = askwood.TreeClassifier().fit(pl.DataFrame({"rating": ratings}), ratings > 3)
    tree.model_.save(tmp_path / "tree.askwood")
    arguments = ("--data", tmp_path / "table.csv", "-o", tmp_path / "quiz.html")
    run = cli("quiz", tmp_path / "tree.askwood", *arguments)
    assert run.code == 0
    assert "missing_codes" not in run.err
