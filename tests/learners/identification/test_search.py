"""The greedy and the optimal tree, against an exhaustive search."""

import functools
import itertools
import math

import numpy as np
import polars as pl
import pytest

from askwood import Player, identify
from askwood.learners.identification import memo, search, solver, tree
from askwood.learners.identification.problem import make_search_problem
from askwood.learners.identification.statistics import find_components
from askwood.model.validation import check_model

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def make_random_table(seed, item_count=None, feature_count=None, missing_fractions=(0, 0, 0.15)):
    """A synthetic table with traits of each kind, and the settings to solve it under."""
    rng = np.random.default_rng(seed)
    n, missing_fraction = item_count or rng.integers(3, 13), rng.choice(missing_fractions)
    columns = {}
    for k in range(feature_count or rng.integers(2, 6)):
        kind = rng.choice(["flag", "flag", "kind", "size"]) if k else "flag"
        values = {
            "flag": (rng.random(n) < rng.uniform(0.1, 0.6)).tolist(),
            "kind": rng.choice(["ash", "elm", "oak", "yew", "fir"], n).tolist(),
            "size": (rng.integers(0, 5, n) + 0.5).tolist(),
        }[kind]
        columns[f"{kind}{k}"] = [None if rng.random() < missing_fraction else x for x in values]
    columns["flag0"][:2] = True, False
    costs = {
        name: float(rng.choice([0.5, 1, 2, 3])) for name in columns if set(columns[name]) - {None}
    }
    weights = [np.ones(n), rng.integers(1, 20, n), rng.lognormal(0, 2, n)][seed % 3].tolist()
    settings = {
        "costs": costs if rng.random() < 0.5 else {},
        "numbers": str(rng.choice(["last", "always"])),
        "blanks": str(rng.choice(["unknown", "unknown", "none"])),
    }
    return columns, weights, settings


def solve_table(columns, weights, settings, **options):
    frame = pl.DataFrame(
        {**columns, "often": weights, "name": [f"i{k}" for k in range(len(weights))]}
    )
    return identify(frame, "name", frequency="often", **settings, **options)


def list_splits(columns, settings):
    """Each question as (is deferred, cost, every item's answer or None)."""
    for name, values in sorted(columns.items()):
        if settings["blanks"] == "none":
            none = {"flag": False, "kind": "", "size": -1}[name[:4]]
            values = [none if x is None else x for x in values]
        is_deferred = name.startswith("size") and settings["numbers"] == "last"
        for cut in sorted(set(values) - {None}):
            test = (
                (lambda x, c=cut: x == c) if name.startswith("kind") else (lambda x, c=cut: x <= c)
            )
            yield (
                is_deferred,
                settings["costs"].get(name, 1),
                [None if x is None else test(x) for x in values],
            )


def search_exhaustively(columns, weights, settings, objective, greedy=False):
    questions = list(list_splits(columns, settings))

    def select_child(members, answers, yes):
        kept = ((item, w) for item, w in members if answers[item] in (yes, None))
        return tuple((item, w / 2 if answers[item] is None else w) for item, w in kept)

    def compute_score(members, cost, answers):
        sides = [sum(w for item, w in members if answers[item] is yes) for yes in (True, False)]
        return round(min(sides) / cost, 9)

    @functools.cache
    def compute_min_cost(members):
        candidates = [q for q in questions if {True, False} <= {q[2][item] for item, _ in members}]
        candidates = [q for q in candidates if not q[0]] or candidates
        if greedy and candidates:
            candidates = [max(candidates, key=lambda q: compute_score(members, *q[1:]))]
        totals = [0] * (not candidates)
        for _, cost, answers in candidates:
            below = [compute_min_cost(select_child(members, answers, yes)) for yes in (True, False)]
            weight = sum(w for _, w in members)
            totals.append(cost + max(below) if objective == "worst" else cost * weight + sum(below))
        return min(totals)

    return compute_min_cost(tuple(enumerate(weights))) / (
        1 if objective == "worst" else sum(weights)
    )


@pytest.mark.parametrize("objective", ["average", "worst"])
def test_optimum_equals_exhaustive_search(objective):
    improved_count = 0
    for seed in range(300):
        table = make_random_table(seed)
        game = solve_table(*table, optimal=True, objective=objective)
        best = search_exhaustively(*table, objective)
        assert getattr(game, objective) == pytest.approx(best), seed
        assert game.proven, seed
        assert game.lower_bound == getattr(game, objective)
        check_model(game.model)
        improved_count += best < search_exhaustively(*table, objective, greedy=True) - 1e-9
    assert improved_count > 15


@pytest.mark.parametrize("objective", ["average", "worst"])
def test_resumed_search_with_memo_resizing_reaches_the_optimum(monkeypatch, objective):
    monkeypatch.setattr(solver, "WORK_PER_SLICE", 30)
    monkeypatch.setattr(solver, "INITIAL_SLOTS", 8)
    for seed in range(25):
        table = make_random_table(seed, item_count=15, feature_count=5)
        game = solve_table(*table, optimal=True, objective=objective)
        assert getattr(game, objective) == pytest.approx(search_exhaustively(*table, objective)), (
            seed
        )
        assert game.proven


def compute_root_bound(game, monkeypatch):
    """The search's bound on the average before it tries any question."""
    features, weights = game.items.features, game.items.weights
    problem = make_search_problem(
        features, weights, find_components(game.solution.statistics), is_worst_case=False
    )
    with monkeypatch.context() as patch:
        patch.setattr(solver, "WORK_PER_SLICE", 1)
        patch.setattr(solver, "monotonic", itertools.count().__next__)
        return solver.AnytimeSearch(problem, features).run(math.inf, 1).lower_bound / weights.sum()


def test_bounds_hold_with_many_missing_values(monkeypatch):
    for seed in range(200):
        table = make_random_table(seed, feature_count=2 + seed % 2, missing_fractions=(0.3, 0.5))
        table[2]["blanks"] = "unknown"
        game, best = solve_table(*table, optimal=True), search_exhaustively(*table, "average")
        assert (game.average, game.proven) == (pytest.approx(best), True), seed
        assert compute_root_bound(game, monkeypatch) <= best + 1e-9, seed


@pytest.mark.parametrize("known_count", [2, 4, 70])
def test_bound_counts_each_leaf_of_an_item_with_a_missing_value(monkeypatch, known_count):
    """The item with a missing value has nearly all the weight, which each split halves."""
    columns = {"size0": [k + 0.5 for k in range(known_count)] + [None]}
    game = solve_table(columns, [1.0] * known_count + [1e6], {"numbers": "always"})
    min_entropy = 2 - 4 / 2**known_count
    assert min_entropy - 1e-3 <= compute_root_bound(game, monkeypatch) <= game.average + 1e-9


@pytest.mark.parametrize("objective", ["average", "worst"])
def test_large_sets_reach_the_optimum(objective):
    for seed in range(10):
        columns, weights, settings = make_random_table(seed, 90, 1)
        rng = np.random.default_rng(seed)
        columns |= {f"flag{k}": (rng.random(90) < 0.25 + k / 30).tolist() for k in range(1, 8)}
        game = solve_table(columns, weights, settings, optimal=True, objective=objective)
        assert len(set(zip(*columns.values(), strict=True))) > search.LARGE_SET_SIZE * 1.5
        best = search_exhaustively(columns, weights, settings, objective)
        assert (getattr(game, objective), game.proven) == (pytest.approx(best), True), seed


def test_greedy_split_maximizes_eliminated_weight():
    for seed in range(150):
        columns, weights, settings = make_random_table(seed)
        if settings["blanks"] == "none":  # which of tied levels wins depends on where "none" sorts
            columns = {name: x for name, x in columns.items() if not name.startswith("kind")}
            settings["costs"] = {}
        game = solve_table(columns, weights, settings)
        expected = search_exhaustively(columns, weights, settings, "average", greedy=True)
        assert game.average == pytest.approx(expected), seed
        assert game.lower_bound <= search_exhaustively(columns, weights, settings, "average") + 1e-9


def test_timed_out_search_is_no_worse_than_greedy_and_has_a_valid_bound(monkeypatch):
    table = make_random_table(3, item_count=60, feature_count=9)
    table[2].update(numbers="always", blanks="none")
    greedy, best = solve_table(*table), solve_table(*table, optimal=True, time_limit=math.inf)
    assert best.average < greedy.average
    monkeypatch.setattr(solver, "WORK_PER_SLICE", 300)
    games = []
    for slice_count in (1, 5, 25, 125):
        monkeypatch.setattr(solver, "monotonic", itertools.count().__next__)
        game = solve_table(*table, optimal=True, time_limit=slice_count)
        assert greedy.lower_bound <= game.lower_bound <= best.average + 1e-9
        assert best.average - 1e-9 <= game.average <= greedy.average
        games.append(game)
    assert not games[0].proven
    assert games[-1].average - games[-1].lower_bound < games[0].average - games[0].lower_bound

    monkeypatch.setattr(solver, "INITIAL_SLOTS", 64)
    monkeypatch.setattr(memo, "MAX_SLOTS", 64)
    memory_limited = solve_table(*table, optimal=True, time_limit=math.inf)
    assert not memory_limited.proven
    assert memory_limited.lower_bound <= best.average <= memory_limited.average <= greedy.average


def test_redundancy_and_inseparable_groups_match_pairwise_comparison():
    for seed in range(100):
        columns, weights, settings = make_random_table(seed, feature_count=6)
        game = solve_table(columns, weights, settings)

        def find_inseparable_pairs(names, columns=columns, settings=settings):
            asked = list(list_splits({name: columns[name] for name in names}, settings))
            pairs = itertools.combinations(range(len(columns["flag0"])), 2)
            return {
                p for p in pairs if all({q[2][p[0]], q[2][p[1]]} != {True, False} for q in asked)
            }

        used, merged = (
            {column.name for column in game.model.schema.columns},
            find_inseparable_pairs(columns),
        )
        assert set(game.droppable) == {
            name for name in used if find_inseparable_pairs(used - {name}) == merged
        }
        assert find_inseparable_pairs(game.enough) == merged
        assert all(
            find_inseparable_pairs(set(game.enough) - {name}) != merged for name in game.enough
        )
        groups = [sorted(int(name[1:]) for name in group) for group in game.inseparable]
        assert {pair for group in groups for pair in itertools.combinations(group, 2)} == merged


def test_capped_tree_chooses_splits_during_play(monkeypatch):
    rng = np.random.default_rng(0)
    cells = rng.choice([0, 1, np.nan], (24, 60), p=[0.15, 0.15, 0.7])
    frame = pl.DataFrame(cells).with_columns(name=pl.format("i{}", pl.int_range(24)))
    uncapped = identify(frame, "name")
    monkeypatch.setattr(tree, "MAX_EXTRA_NODES", 0)
    capped = identify(frame, "name", optimal=True)
    assert uncapped.complete
    assert (capped.complete, capped.proven, capped.questions) == (False, False, {})
    assert capped.model.n_leaves < uncapped.model.n_leaves / 4
    assert capped.average == pytest.approx(uncapped.average, rel=0.05)
    assert capped.lower_bound <= uncapped.average
    for _ in range(20):
        one, other = Player(uncapped), Player(capped)
        while one.question:
            assert other.question == one.question
            one.answer(yes := bool(rng.integers(2)))
            other.answer(yes)
        assert (other.question, other.possible) == (None, one.possible)
