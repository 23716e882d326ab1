"""Serialized models predict as before, and hold no values of unused columns."""

import io
import pickle
import zipfile

import cloudpickle
import joblib
import numpy as np
import polars as pl
import pytest
import skops.io

import askwood

ROW_COUNT = 120
SECRET_NUMBER = 123456789.0


def round_trip_joblib(value):
    buffer = io.BytesIO()
    joblib.dump(value, buffer)
    return joblib.load(io.BytesIO(buffer.getvalue()))


def round_trip_skops(value):
    content = skops.io.dumps(value)
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


ROUND_TRIPS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: cloudpickle.loads(cloudpickle.dumps(value)),
    "joblib": round_trip_joblib,
    "skops": round_trip_skops,
}
ESTIMATORS = {
    "poisson": lambda: askwood.BoostRegressor(n_estimators=5, loss="poisson"),
    "boost": lambda: askwood.BoostClassifier(n_estimators=5),
    "oblivious": lambda: askwood.ObliviousBoostClassifier(n_estimators=5),
    "forest": lambda: askwood.ForestClassifier(3),
    "tree": lambda: askwood.TreeClassifier(),
}


def make_mixed_table():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "x": rng.normal(size=ROW_COUNT),
            "day": pl.Series(rng.integers(19_000, 19_400, ROW_COUNT)).cast(pl.Date),
            "city": rng.choice(["Paris", "Rome", "Oslo"], ROW_COUNT),
            "member": rng.random(ROW_COUNT) < 0.5,
            "pets": [["Cat"], ["Cat", "Dog"], ["Dog"]] * (ROW_COUNT // 3),
        }
    )
    return frame, rng.integers(3, size=ROW_COUNT)


def make_private_table():
    """Only `x` is related to the target."""
    index = np.arange(ROW_COUNT)
    frame = pl.DataFrame(
        {
            "x": index // 60,
            "email": [f"person{row % 20}@example.org" for row in index],
            "pets": [["Axolotl"], ["Quokka"]] * (ROW_COUNT // 2),
            "phone": SECRET_NUMBER + 2 * (index % 2),
        }
    )
    return frame, index // 60


def find_private_values(content):
    numbers = [SECRET_NUMBER, SECRET_NUMBER + 1]  # a value, and a bin edge
    patterns = [b"example.org", b"Axolotl", b"12345678"]
    patterns += [np.array(x, dtype).tobytes() for x in numbers for dtype in ("<f8", ">f8")]
    return [pattern for pattern in patterns if pattern in content]


@pytest.mark.parametrize("serializer", ROUND_TRIPS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_survive_serialization(name, serializer):
    X, y = make_mixed_table()
    estimator = ESTIMATORS[name]().fit(X, y)
    method = "predict" if name == "poisson" else "predict_proba"
    expected = getattr(estimator, method)(X)  # which also fills the caches
    restored = ROUND_TRIPS[serializer](estimator)
    assert np.array_equal(getattr(restored, method)(X), expected)
    assert askwood.to_sql(restored) == askwood.to_sql(estimator)


@pytest.mark.parametrize("serializer", ["pickle", "skops"])
def test_warm_start_continues_after_serialization(serializer):
    X, y = make_mixed_table()
    estimator = askwood.BoostRegressor(n_estimators=20, loss="poisson", warm_start=True).fit(X, y)
    restored = ROUND_TRIPS[serializer](estimator)
    for booster in (estimator, restored):
        booster.set_params(n_estimators=25).fit(X, y)
    assert np.array_equal(restored.predict(X), estimator.predict(X))


def test_warm_start_learns_a_column_that_was_redacted():
    X, y = make_private_table()
    estimator = askwood.BoostRegressor(n_estimators=2, max_depth=1, split_noise=0).fit(X, y)
    restored = pickle.loads(pickle.dumps(estimator))
    y = X["email"].str.starts_with("person3@").to_numpy() * 10.0
    restored.set_params(warm_start=True, n_estimators=60, learning_rate=0.5).fit(X, y)
    np.testing.assert_allclose(restored.predict(X), y, atol=0.5)


@pytest.mark.parametrize(
    "estimator",
    [
        askwood.TreeClassifier(max_depth=1),
        askwood.BoostClassifier(n_estimators=2, max_depth=1, split_noise=0),
    ],
)
def test_unused_columns_are_not_stored(estimator, tmp_path):
    X, y = make_private_table()
    expected = estimator.fit(X, y).predict_proba(X)
    estimator.model_.save(path := tmp_path / "model.askwood")
    with zipfile.ZipFile(path) as archive:
        assert not find_private_values(b"".join(map(archive.read, archive.namelist())))
    content = pickle.dumps(estimator)
    assert not find_private_values(content)
    for restored in (askwood.load(path), pickle.loads(content)):
        assert np.array_equal(restored.predict_proba(X), expected)
        assert np.array_equal(restored.predict_proba(X.row(0, named=True)), expected[:1])
        dependence = askwood.partial_dependence(restored, "email", X)
        assert dependence.labels == ["blank"]


@pytest.mark.filterwarnings("ignore:.*email")
def test_a_column_of_identifiers_is_not_stored_by_a_deep_tree():
    rng = np.random.default_rng(0)
    emails = [f"person{row}@example.org" for row in range(2000)]
    X = pl.DataFrame({"x": rng.normal(size=2000), "email": emails})
    tree = askwood.TreeClassifier().fit(X, rng.integers(2, size=2000))
    assert not find_private_values(pickle.dumps(tree))
