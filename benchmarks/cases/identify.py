"""Twenty questions, beside a plain memoised search and scikit-learn's tree."""

import functools
import time
from pathlib import Path

import numpy as np
import polars as pl

import askwood
from askwood.learners.identification.solver import SearchConfig, solve_game
from askwood.learners.identification.tree import CodedFeatures, count_splits
from benchmarks.harness import Workload, measure_wall_time, register_comparison, register_study

TIMEOUT = 15  # seconds, for the reference search


def list_split_bitsets(features: CodedFeatures) -> list[list[int]]:
    """Return each split as the bitset of the items that go left: primary splits, then deferred."""
    tiers: list[list[int]] = [[], []]
    for feature in features.search_order:
        codes = features.codes[feature]
        for code in range(count_splits(features, feature)):
            is_left = codes <= code if features.is_ordered[feature] else codes == code
            bitset = sum(1 << int(item) for item in np.flatnonzero(is_left))
            tiers[int(features.is_deferred[feature])].append(bitset)
    return tiers


def search_exhaustively(primary: list[int], deferred: list[int], item_count: int) -> float:
    """Return the minimum average by trying every split on every set, or NaN on a timeout."""
    deadline = time.monotonic() + TIMEOUT

    @functools.cache
    def compute_cost(items: int) -> int:
        if time.monotonic() > deadline:
            raise TimeoutError
        for splits in (primary, deferred):
            sides = [side for split in splits if 0 != (side := items & split) != items]
            if sides:
                costs = (compute_cost(side) + compute_cost(items ^ side) for side in sides)
                return items.bit_count() + min(costs)
        return 0

    try:
        return compute_cost((1 << item_count) - 1) / item_count
    except TimeoutError:
        return float("nan")


def make_proof_workloads(table: str, name: str, data: Path) -> dict[str, Workload]:
    """Both start from the coded table, and reading it is not timed."""
    items = askwood.identify(data / "identify" / f"{table}.csv", name).items
    tiers = list_split_bitsets(items.features)
    return {
        "askwood": Workload(
            lambda: solve_game(items.features, items.weights, SearchConfig(optimal=True)),
            lambda solution: solution.lower_bound if solution.is_proven else float("nan"),
        ),
        "plain memoised search": Workload(
            lambda: search_exhaustively(*tiers, len(items.names)), float
        ),
    }


register_comparison("identify/prove-guess-who", 100, repeats=5)(
    functools.partial(make_proof_workloads, "guess_who", "name")
)
register_comparison("identify/prove-zoo", 100, repeats=5)(
    functools.partial(make_proof_workloads, "zoo", "animal")
)


@register_study("identify/prove-warm")
def time_warm_proofs(data: Path) -> None:
    """The same, back to back. A comparison first clears the heap, which leaves the caches cold."""
    print("identify/prove-warm (target 100x)")
    for table, name in (("guess_who", "name"), ("zoo", "animal")):
        ours, plain = (
            min(measure_wall_time(workload.run)[0] for _ in range(20))
            for workload in make_proof_workloads(table, name, data).values()
        )
        print(f"  {table:14} {ours * 1e3:.3f} ms against {plain * 1e3:.1f} ms, {plain / ours:.0f}x")


@register_study("identify/bounds")
def measure_bounds(data: Path) -> None:
    """Whole calls on yes/no and category traits, with ten seconds to search."""
    print("identify/bounds (target: proven, or within 1% of the bound)")
    for table, blanks in [
        ("country_flags", "unknown"),
        ("elements", "unknown"),
        ("pokemon", "none"),  # as its blanks are meant
        ("pokemon", "unknown"),
    ]:
        frame = askwood.read_table(data / "identify" / f"{table}.csv")
        solve_table = functools.partial(
            askwood.identify, frame, "name", numbers="never", blanks=blanks
        )
        greedy = solve_table()
        solve_table(optimal=True, time_limit=0.01)  # warm-up
        seconds, game = measure_wall_time(functools.partial(solve_table, optimal=True))
        gap = "proven" if game.proven else f"gap {game.average / game.lower_bound - 1:.2%}"
        summary = f"greedy {greedy.average:.4f}, best {game.average:.4f}, {gap}, {seconds:.3f} s"
        print(f"  {table:14} blanks {blanks:8} {summary}")


def make_greedy_workloads(kind: str, data: Path) -> dict[str, Workload]:
    """100,000 synthetic items x 200 traits. scikit-learn's two classes follow ten of the traits."""
    from sklearn.tree import DecisionTreeClassifier

    rng = np.random.default_rng(0)
    X = rng.random((100_000, 200), np.float32)
    if kind == "yes-no":
        X = (rng.uniform(0.02, 0.5, 200) > X).astype(np.float32)
    else:
        X = np.floor(X * 10)
    signal = X[:, :10].sum(axis=1)
    y = signal + rng.normal(0, signal.std() / 2, len(X)) > signal.mean()
    table = pl.DataFrame(X).with_columns(name=pl.format("item {}", pl.int_range(len(X))))
    return {
        "askwood": Workload(lambda: askwood.identify(table, "name").average),
        "scikit-learn": Workload(lambda: DecisionTreeClassifier(random_state=0).fit(X, y)),
    }


register_comparison("identify/greedy-yes-no", 1, repeats=1)(
    functools.partial(make_greedy_workloads, "yes-no")
)
register_comparison("identify/greedy-numbers", 1, repeats=1)(
    functools.partial(make_greedy_workloads, "numbers")
)
