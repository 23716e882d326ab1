import io
import itertools
import re
import warnings
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import get_data_path
from matplotlib.font_manager import fontManager
from oracles import find_reference_leaf, make_mixed_frame, make_random_model
from PIL import Image

import askwood
from askwood import AskwoodError, draw
from askwood.data.schema import Target
from askwood.data.schema_inference import infer_schema
from askwood.model.model import Link, Model
from askwood.model.trees import LEAF, make_trees
from askwood.utils.formatting import format_amount, format_percent
from askwood.visualization.diagrams.charts import compute_tidy_layout
from askwood.visualization.diagrams.palette import FOREGROUND
from askwood.visualization.diagrams.svg import measure_text, sanitize_text, wrap_text
from askwood.visualization.diagrams.tree_view import TreeView

SVG = "{http://www.w3.org/2000/svg}"


def get_texts(element):
    return [text.text or "" for text in element.iter(f"{SVG}text")]


def parse_svg(picture):
    return ElementTree.fromstring(picture.svg)


def get_all_text(picture):
    return " ".join(get_texts(parse_svg(picture)))


def get_node_groups(picture):
    matches = parse_svg(picture).iterfind(".//*[@data-node]")
    return {int(group.get("data-node")): group for group in matches}


def get_node_texts(picture):
    return {node: " ".join(get_texts(group)) for node, group in get_node_groups(picture).items()}


def get_highlighted_nodes(picture):
    return {
        n
        for n, group in get_node_groups(picture).items()
        if group.find("*[@stroke-width]") is not None
    }


def fit_model(x, y, estimator=None):
    return (estimator or askwood.TreeClassifier()).fit(pl.DataFrame({"x": x}), y)


@pytest.fixture(scope="module")
def signups(examples):
    return askwood.read_table(examples / "signups.csv")


@pytest.fixture(scope="module")
def tree(signups):
    return askwood.TreeClassifier().fit(signups.drop("plan"), signups["plan"]).model_


def make_chain_model(depth):
    """A tree in which every right child is a split."""
    schema, _ = infer_schema(pl.DataFrame({"x": range(depth + 1)}))
    is_split = np.arange(2 * depth + 1) % 2 == 0
    is_split[-1] = False
    indices = np.arange(len(is_split))
    trees = make_trees(
        feature=np.where(is_split, 0, LEAF),
        split_type=0 * indices,
        threshold=is_split * (indices / 2 + 0.5),
        missing_go_left=0 * indices,
        left=is_split * (indices + 1),
        weight=np.where(is_split, depth + 1 - indices // 2, 1),
        value=indices // 2,
    )
    return Model(schema, Target("y"), trees, np.zeros(1), Link.IDENTITY, "tree")


def test_a_stump_reads_as_a_question_answers_and_outcomes():
    stump = fit_model([1, 1, 1, 1, 9, 9], list("aaabbb"))
    assert get_node_texts(draw(stump)) == {
        0: "x?",
        1: "5 or less a 75% · 4 rows",
        2: "6 or more b 100% · 2 rows",
    }
    assert get_node_texts(draw(stump, style="detailed"))[1].endswith("impurity 0.375")


def test_edges_and_bars_are_in_proportion():
    picture = draw(fit_model([1, 1, 1, 1, 9, 9], list("aaabbb")))
    left, right = (
        float(path.get("stroke-width")) for path in parse_svg(picture).iter(f"{SVG}path")
    )
    assert left / right == pytest.approx(2, abs=0.03)
    a, b = (
        float(part.get("width")) for part in get_node_groups(picture)[1].findall("*[@height='7.0']")
    )
    assert a / b == pytest.approx(3, abs=0.03)


def test_weights_change_the_fractions_but_not_the_count_of_rows():
    model = askwood.TreeClassifier().fit([[1], [1], [9]], list("abb"), sample_weight=[9, 1, 5])
    assert get_node_texts(draw(model))[1].endswith("a 90% · 2 rows")


@pytest.mark.parametrize(("y", "side"), [([0, 1, 1, 1], 2), ([0, 0, 0, 1], 1)])
def test_the_side_that_missing_values_take_is_marked(y, side):
    rendered = get_node_groups(draw(fit_model([0, 10, 11, 12], y)))
    assert [n for n, group in rendered.items() if group.find(f"{SVG}circle") is not None] == [side]


def test_missing_values_are_marked_only_where_they_can_arrive():
    picture = draw(fit_model([1, 2, 3, 3, 3, 3, None], [0, 1, 2, 2, 2, 2, 2]))
    rendered = get_node_groups(picture)
    marked = [n for n, group in rendered.items() if group.find(f"{SVG}circle") is not None]
    assert (len(rendered), [get_node_texts(picture)[n] for n in marked]) == (
        5,
        ["3 or more 2 100% · 5 rows"],
    )


def test_boxes_on_one_level_line_up_under_labels_of_any_length():
    rendered = get_node_groups(draw(fit_model(["no", "a very long answer " * 4], [0, 1])))
    assert len({rendered[node].find("*[@rx='8']").get("y") for node in (1, 2)}) == 1


def test_a_question_about_missing_values_says_so():
    rendered = get_node_texts(draw(fit_model([1, 2, None, None], [0, 0, 1, 1])))
    assert (rendered[1], rendered[2]) == ("blank 1 100% · 2 rows", "not blank 0 100% · 2 rows")


def test_a_tiny_threshold_lies_between_its_values():
    assert 0 < float(get_node_texts(draw(fit_model([0.0, 1e-7], [0, 1])))[1].split()[0]) < 1e-7


@pytest.mark.parametrize("y", [list("AAAAAAB"), list("AAAAAAA")])
def test_a_single_leaf_draws(y):
    model = askwood.simplify(fit_model([0, 0, 0, 0, 1, 1, 1], y))
    assert [
        text[:2] for text in get_node_texts(draw(model, data={"x": [0, 1]}, row={"x": 0})).values()
    ] == ["A "]


@pytest.mark.parametrize(
    "name", ['R&D <"m">', "a[0]", "größe", "$x$", "]]>", "{0}", "\x07\x00bell"]
)
def test_names_and_values_stay_text(name):
    values = ["O'Brien", "</script>", "=1+1"]
    model = askwood.TreeClassifier().fit(pl.DataFrame({name: values}), pl.Series(name, values))
    words = get_texts(parse_svg(draw(model)))
    assert {*values, name.strip("\x07\x00"), sanitize_text(name) + "?"} <= set(words)


def test_a_list_is_not_repeated_on_the_other_branch():
    rendered = get_node_texts(draw(fit_model(list("abcdef"), [1, 1, 2, 2, 2, 2])))
    assert {rendered[n].split(" 100%")[0] for n in (1, 2)} == {"a or b 1", "anything else 2"}


def test_later_branches_omit_categories_that_were_ruled_out():
    rendered = get_node_texts(draw(fit_model(list("aaaabbc"), [1, 1, 1, 1, 2, 2, 3])))
    assert {text.split(" 100%")[0] for text in rendered.values()} >= {"a 1", "b 2", "c 3"}


@given(st.integers(0, 1000))
def test_rows_reach_the_leaves_of_a_naive_traversal(seed):
    frame = make_mixed_frame(60, seed)
    model = make_random_model(frame, n_trees=1, seed=seed)
    view, X = TreeView(model, 0), model.encode(frame)
    reached = view.route_rows(X, view.children)
    leaves = {row: n for n, rows in reached.items() if n not in view.children for row in rows}
    assert leaves == {k: find_reference_leaf(model.trees, row) for k, row in enumerate(X)}


def test_a_row_is_highlighted_in_any_form_even_in_a_collapsed_subtree(signups, tree):
    table = signups.drop("plan")
    path = set(TreeView(tree, 0).get_path(tree.apply(table)[3, 0]))
    for row in (table.row(3, named=True), table[3], table.to_pandas().iloc[3], table.row(3)):
        assert get_highlighted_nodes(draw(tree, row=row, max_depth=1)) == path


def test_a_blended_missing_value_highlights_both_branches():
    model = fit_model([1, 2, None, 8, 9], [0, 0, 0, 1, 1], askwood.TreeClassifier(missing="blend"))
    picture = draw(model, row={"x": None})
    assert get_highlighted_nodes(picture) == {0, 1, 2}
    assert "or blank" not in get_all_text(picture)


def test_collapsed_nodes_count_the_leaves_under_them(tree):
    rendered = get_node_texts(draw(tree, max_depth=1))
    collapsed_counts = [re.search(r"\+ (\d+) leaves", rendered[node]) for node in (1, 2)]
    assert len(rendered) == 3
    assert sum(int(matches[1]) if matches else 1 for matches in collapsed_counts) == tree.n_leaves


def test_very_deep_trees_collapse_draw_whole_or_are_refused():
    assert len(get_node_texts(draw(make_chain_model(20_000)))) == 127
    assert len(get_node_texts(draw(make_chain_model(1_100), max_depth=1_100))) == 2_201
    with pytest.raises(AskwoodError, match="limit is 4,096"):
        draw(make_chain_model(20_000), max_depth=20_000)


def test_histograms_count_the_rows_of_each_class():
    x, y = [1, 1, 1, 1, 2, 2], list("aaabbb")
    for row_formats in ({"data": {"x": x}, "y": y}, {"data": pl.DataFrame({"x": x, "y": y})}):
        bars = get_node_groups(draw(fit_model(x, y), **row_formats))[0].findall("*[@width='65.0']")
        assert [float(bar.get("height")) for bar in bars] == [28.5, 9.5, 19]


@pytest.mark.parametrize("n_classes", [0, 2, 3, 30])
def test_every_split_type_draws_with_data(n_classes):
    frame = make_mixed_frame().with_columns(height=pl.col("height").replace({170.0: np.inf}))
    model = make_random_model(frame, n_classes=n_classes)
    y = model.predict(frame)
    assert (
        parse_svg(draw(model, data=frame, y=y)).find(f".//*[@width='1.5'][@fill='{FOREGROUND}']")
        is not None
    )


def test_a_forest_s_trees_predict_for_themselves():
    forest = askwood.ForestRegressor(n_estimators=10, max_depth=1, min_samples_leaf=1)
    picture = draw(fit_model([1] * 30 + [9] * 30, [10.0] * 30 + [30.0] * 30, forest), trees=[2, 7])
    words = get_texts(parse_svg(picture))
    assert (words.count("10"), words.count("30")) == (2, 2)
    assert [word for word in words if word.startswith("Tree")] == ["Tree 2", "Tree 7"]


def test_an_oblivious_table_holds_the_scores_that_the_model_adds():
    X = np.array(list(itertools.product([1.0, 9.0], repeat=2)) * 20)
    booster = askwood.ObliviousBoostRegressor(n_estimators=2, max_depth=2, early_stopping=False)
    model = booster.fit(X, X @ [3, 1]).model_
    words = get_texts(parse_svg(draw(model, trees=0)))
    assert words.count("x0?") + words.count("x1?") == 2  # each level's question, once
    scores = [float(w.replace("−", "-")) for w in words if re.fullmatch(r"[+−][\d.]+", w)]
    assert scores == pytest.approx(model.trees.get_node_values(0)[3:, 0], rel=0.05)


def test_show_reads_data_as_the_model_s_columns(cli, tmp_path):
    model = fit_model([1.5, 2.5, 8.5, 9.5], [1.25, 1.5, 7.25, 7.5], askwood.TreeRegressor()).model_
    model.save(file := tmp_path / "m.askwood")
    (table := tmp_path / "d.csv").write_text("X;Y\n1,5;1,25\n9,5;7,5\n")
    assert cli("show", file, "--data", table, "-o", tmp_path / "t.svg").code == 0
    expected = draw(model, data={"x": [1.5, 9.5], "y": [1.25, 7.5]})
    assert (tmp_path / "t.svg").read_text("utf-8") == expected.svg


def test_a_game_names_its_items():
    model = replace(
        make_chain_model(2), link=Link.LABEL, target=Target("pet", ("Cat", "Dog", "Eel or Cod"))
    )
    assert [get_node_texts(draw(model))[n].split(" ", 3)[-1] for n in (1, 4)] == [
        "Cat",
        "Eel or Cod",
    ]


def test_a_grid_of_a_hundred_small_trees_is_under_a_megabyte():
    picture = draw(
        make_random_model(make_mixed_frame(), 100, depth=3, n_classes=2), trees=range(100)
    )
    assert "Tree 99" in get_all_text(picture)
    assert len(picture.svg.encode()) < 1_000_000


def test_files_and_notebooks_get_the_same_picture(tree, tmp_path):
    picture = draw(tree, tmp_path / "tree.svg")
    assert (tmp_path / "tree.svg").read_text("utf-8") == picture._repr_svg_()
    picture.save(tmp_path / "tree.PNG")
    assert Image.open(tmp_path / "tree.PNG").size == (2 * picture.width, 2 * picture.height)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "values",
    [(-1e100, 1e100), (1e99, 2e99), (1e-300, 2e-300), (0, 5e-324), (37.7712, 37.7748)],
)
def test_extreme_and_close_numbers_are_told_apart(values):
    numbers = np.repeat(values, 20)
    tree = fit_model(numbers, numbers, askwood.TreeRegressor())
    picture = draw(tree, data={"x": numbers}, y=numbers)
    assert "nan" not in picture.svg
    _, left, right = (
        [text for text in get_texts(group) if text][:2]
        for group in get_node_groups(picture).values()
    )
    assert left[0] != right[0]
    assert left[1] != right[1]
    low, high = re.findall(r"→ (\S+)", askwood.to_text(tree))
    assert float(low) < float(high)


def test_the_smallest_weights_still_draw():
    model = fit_model([1, 2], [0, 1]).model_
    light = replace(model, trees=model.trees._replace(weight=np.full(3, 5e-324)))
    assert draw(light).height == pytest.approx(draw(model).height, abs=20)


def test_histograms_have_no_false_gaps_and_no_unnamed_subject():
    def tallest(picture):
        return parse_svg(picture).findall(f".//*[@data-node='0']/{SVG}rect[@height='38.0']")

    x = np.arange(1000) % 10
    whole = draw(fit_model(x, x % 5, askwood.TreeRegressor()), data={"x": x}, y=x % 5, max_depth=1)
    assert sum(float(bar.get("width")) + 1 for bar in tallest(whole)) == pytest.approx(132)
    collapsed = draw(fit_model(x, x > 4), data={"x": x}, y=x > 4, max_depth=0)
    assert not tallest(collapsed)


def test_a_png_needs_no_installed_font_and_names_the_letters_it_cannot_draw(monkeypatch):
    own = [font for font in fontManager.ttflist if font.fname.startswith(get_data_path())]
    monkeypatch.setattr(fontManager, "ttflist", own)
    tree = fit_model([1, 2], [0, 1])
    with warnings.catch_warnings(action="error"):
        png = draw(tree, title="Aж Ω ب א").png(1)
    heading = Image.open(io.BytesIO(png)).convert("L").crop((0, 0, 100, 45))
    assert (np.asarray(heading) < 100).sum() > 50
    with pytest.warns(askwood.Notice, match="can draw 猫 in a PNG"):
        draw(tree, title="a 猫").png()


@pytest.mark.parametrize("title", ["\u200b", "\u0301", " "])
@pytest.mark.parametrize("scale", [0.1, 1.37])
def test_a_png_copes_with_invisible_text_at_any_scale(title, scale):
    picture = draw(fit_model([1, 2], [0, 1]), title=title)
    assert Image.open(io.BytesIO(picture.png(scale))).width == round(picture.width * scale)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": "fancy"}, "'plain', 'detailed'"),
        ({"max_depth": -1}, "0 or more"),
        ({"trees": 1}, "no tree 1"),
        ({"trees": -1}, "no tree -1"),
        ({"trees": "all"}, "whole numbers"),
        ({"trees": []}, "at least one"),
        ({"path": "tree.jpg"}, ".svg or .png"),
        ({"row": {"z": 1}}, "'x'"),
        ({"row": [[1], [2]]}, "one row"),
        ({"data": {"x": [1, 2]}, "y": [0]}, "`y` has 1"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(AskwoodError, match=message):
        draw(fit_model([1, 2], [0, 1]), **options)


@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(5, 200), st.integers(5, 200)), max_size=40)
)
def test_layout_keeps_order_gaps_and_parents_in_the_middle(splits):
    breadths, children, levels, leaves = {0: 50}, {}, {0: 0}, [0]
    for choice, *sizes in splits:
        node = leaves.pop(choice % len(leaves))
        children[node] = pair = len(breadths), len(breadths) + 1
        breadths |= dict(zip(pair, sizes, strict=True))
        levels |= dict.fromkeys(pair, levels[node] + 1)
        leaves += pair
    centers, level = compute_tidy_layout(breadths, children, 10), [0]
    assert min(centers[n] - breadths[n] / 2 for n in centers) == pytest.approx(0)
    assert all(
        centers[n] == pytest.approx((centers[a] + centers[b]) / 2) for n, (a, b) in children.items()
    )
    while level := [child for node in level for child in children.get(node, ())]:
        for a, b in itertools.pairwise(level):
            assert centers[b] - centers[a] >= (breadths[a] + breadths[b]) / 2 + 10 - 1e-9


@given(st.text(max_size=200) | st.text("aW i語", max_size=300), st.integers(40, 200))
def test_wrapping_loses_nothing_and_bounds_the_width(text, width):
    text = sanitize_text(text)
    lines = wrap_text(text, width, 12)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert max(measure_text(line, 12) for line in lines) <= 2 * width + 12


def test_numbers_keep_the_digits_that_tell_them_apart():
    cases = [(3.14159, 0), (1987.26, 2), (-46210.4, 9e4), (1.5e-9, 0), (1e300, 0), (-0.0, 0)]
    expected = ["3.14", "1987.26", "−46,210", "1.5e−09", "1e+300", "0"]
    assert [format_amount(*case) for case in cases] == expected
    fractions = (0, 0.001, 0.5, 0.999, 1)
    assert list(map(format_percent, fractions)) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_show_prints_text_or_draws_by_extension(cli, tree, signups, examples, tmp_path):
    file, svg = tmp_path / "m.askwood", tmp_path / "t.svg"
    tree.save(file)
    assert cli("show", file).out == askwood.to_text(tree) + "\n"
    cli("show", file, "-o", tmp_path / "t.txt", "--max-depth", 1)
    assert (tmp_path / "t.txt").read_text("utf-8") == askwood.to_text(tree, max_depth=1) + "\n"
    data = ("--data", examples / "signups.csv")
    for options, same in {
        ("--direction", "right"): {"direction": "right"},
        data: {"data": signups},
        (*data, "--row", 2): {"row": signups[1]},
    }.items():
        assert cli("show", file, "-o", svg, *options).code == 0
        assert svg.read_text("utf-8") == draw(tree, **same).svg
    for options, message in {
        ("-o", file): ".svg, .png or .txt",
        ("--style", "detailed"): "for pictures",
        ("-o", svg, *data, "--row", 17): "that many rows",
        ("-o", svg, "--tree", 3): "no tree 3",
    }.items():
        run = cli("show", file, *options)
        assert run.code == 1
        assert message in run.err
