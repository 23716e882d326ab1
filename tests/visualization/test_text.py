import numpy as np
import polars as pl
import pytest
from oracles import find_reference_leaf, make_mixed_frame, make_random_model

import askwood
from askwood import (
    AskwoodError,
    ForestClassifier,
    TreeClassifier,
    TreeRegressor,
    decision_path,
    to_text,
)

PETS = pl.DataFrame({"age": [1, 2, 8, 9, 9], "Does it bark?": ["no", "no", "no", "yes", "no"]})
KINDS = ["cat", "cat", "owl", "dog", "owl"]


def test_a_tree_reads_as_questions_with_counts():
    assert to_text(TreeClassifier().fit(PETS, pl.Series("pet", KINDS))).splitlines() == [
        "pet: 3 leaves, depth 2",
        "",
        "age? (5 rows)",
        "├─ 5 or less → cat (2 of 2)",
        "└─ 6 or more → Does it bark? (3 rows)",
        "   ├─ no → owl (2 of 2)",
        "   └─ yes → dog (1 of 1)",
    ]


def test_categories_that_were_ruled_out_are_not_offered_again():
    X = pl.DataFrame({"town": list("aaaabbbccd")})
    lines = to_text(TreeClassifier(categories="one").fit(X, X["town"])).splitlines()
    assert lines[-2:] == ["      ├─ c → c (2 of 2)", "      └─ d → d (1 of 1)"]


def test_truncated_branches_weights_and_numbers():
    assert to_text(TreeClassifier().fit(PETS, KINDS), max_depth=1).endswith("owl (2 of 3) ...")
    weighted = TreeClassifier(max_depth=0).fit(PETS, KINDS, [1.5, 1.5, 0.5, 0.5, 0.5])
    assert to_text(weighted).endswith("cat (67%; 5 rows, weight 4.5)")
    assert to_text(TreeRegressor(max_depth=0).fit(PETS, [1, 2, 3, 4, 6])).endswith("3.2 (5 rows)")


def test_a_forest_shows_a_few_trees_with_their_own_counts():
    forest = ForestClassifier(10, bootstrap=False, max_features=None).fit(PETS, KINDS)
    text = to_text(forest)
    assert text.count("cat (2 of 2)") == 3
    assert text.endswith("... and 7 more trees")
    assert "Tree 9" in to_text(forest, tree=9)
    with pytest.raises(AskwoodError, match="tree 10"):
        to_text(forest, tree=10)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_booster_shows_what_each_leaf_adds(n_classes):
    model = make_random_model(make_mixed_frame(), n_classes=n_classes)
    tree = model.trees.slice_trees(1, 2)
    heading, _, _, *lines = to_text(model, tree=1).splitlines()
    assert f"starting from {model.base[0]:.4g}" in heading
    assert len(lines) == len(tree.left)
    towards = " for class 1" if n_classes else ""
    assert any(f"→ {tree.value[-1]:+.4g}{towards} (" in line for line in lines)


def test_a_game_ends_in_its_items(examples):
    animals = pl.read_csv(examples / "animals.csv")
    text = to_text(askwood.identify(animals, "animal"))
    assert "16 answers, in at most 5 questions" in text
    assert all(f"→ {name}\n" in text + "\n" for name in animals["animal"])


def test_control_characters_stay_text():
    tree = TreeClassifier().fit(pl.DataFrame({"a\nb": ["\x1b[2J", "</script>"]}), ["x\ty", "=1+1"])
    text = to_text(tree)
    assert len(text.splitlines()) == 5
    assert all(words in text for words in (r"a\nb", r"\x1b[2J", "</script>", r"x\ty", "=1+1"))


def test_a_path_in_words():
    path = decision_path(TreeClassifier().fit(PETS, KINDS), {"age": 7, "Does it bark?": "yes"})
    assert str(path) == "age is 6 or more (7)\nDoes it bark? yes\n→ dog (1 of 1)"


def test_a_path_runs_from_the_root_to_the_rows_leaf():
    X = make_mixed_frame(30)
    model = make_random_model(X, n_classes=2)
    tree = model.trees.slice_trees(2, 3)
    for k, encoded in enumerate(model.encode(X)):
        nodes = np.array(decision_path(model, X[k], tree=2).nodes)
        assert (nodes[0], nodes[-1]) == (0, find_reference_leaf(tree, encoded))
        assert set(nodes[1:] - tree.left[nodes[:-1]]) <= {0, 1}
    with pytest.raises(AskwoodError, match="Choose one"):
        decision_path(model, X[0])
    with pytest.raises(AskwoodError, match="one row"):
        decision_path(model, X, tree=0)
