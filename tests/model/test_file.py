import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from oracles import make_mixed_frame, make_random_model

import askwood
from askwood.data.schema import Target
from askwood.model.file import dump_model_bytes
from askwood.model.model import Evaluation, Link

FRAME = make_mixed_frame(80)


@pytest.fixture(scope="module")
def model():
    return replace(
        make_random_model(FRAME, n_classes=3),
        target=Target('R&D <"größe">', ("None", 2, True)),
        evaluation=Evaluation("accuracy", 0.7, (0.6, 0.8), 0.5, 80),
        texts={"title": "</script>"},
        extras={"names": np.array(["Bär", "O'Brien"])},
    )


def test_save_and_pickle_round_trip(model, tmp_path):
    model.save(tmp_path / "m")
    for copy in (askwood.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert (copy.schema, copy.target) == (model.schema, model.target)
        assert (copy.evaluation, copy.texts) == (model.evaluation, model.texts)
        assert copy.extras["names"].tolist() == ["Bär", "O'Brien"]
        assert np.array_equal(copy.predict_proba(FRAME), model.predict_proba(FRAME))
        assert dump_model_bytes(copy) == dump_model_bytes(model)


@pytest.mark.parametrize("length", [0, 10, 0.5, -1])
def test_truncated_file_is_rejected(model, tmp_path, length):
    content = dump_model_bytes(model)
    (tmp_path / "m").write_bytes(content[: len(content) // 2 if length == 0.5 else length])
    with pytest.raises(askwood.AskwoodError, match="damaged or is not an askwood model"):
        askwood.load(tmp_path / "m")


def test_newer_format_requires_upgrade(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "m", "w") as archive:
        archive.writestr("header.json", '{"format": 99}')
    with pytest.raises(askwood.AskwoodError, match="newer askwood"):
        askwood.load(path)


def test_oversized_model_is_rejected_before_decompression(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m")
    monkeypatch.setattr("askwood.model.file.MAX_MODEL_BYTES", 1000)
    with pytest.raises(askwood.AskwoodError, match="the limit is 1,000"):
        askwood.load(tmp_path / "m")


@pytest.mark.parametrize("name", ["value", "weight"])
def test_unloadable_model_is_not_saved(model, tmp_path, name):
    trees = model.trees._replace(**{name: getattr(model.trees, name) * 1e200})
    with pytest.raises(askwood.AskwoodError, match="cannot be saved"):
        replace(model, trees=trees).save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("n_classes", "change", "message"),
    [
        (0, lambda model: {"trees": model.trees.scale_values(1e307)}, "score or a weight"),
        (0, lambda model: {"base": np.array([np.nan])}, "score or a weight"),
        (3, lambda _: {"link": Link.IDENTITY}, "probability"),
        (2, lambda _: {"target": Target("y", ("a", "a"))}, "invalid classes"),
        (0, lambda _: {"evaluation": Evaluation("accuracy", np.inf, (0, 1), 0, 9)}, "evaluation"),
    ],
)
def test_invalid_model_is_rejected_on_load(tmp_path, monkeypatch, n_classes, change, message):
    model = make_random_model(FRAME, n_classes=n_classes)
    monkeypatch.setattr("askwood.model.serialization.is_within_range", lambda *_: True)
    replace(model, **change(model)).save(tmp_path / "m")
    with pytest.raises(askwood.AskwoodError, match=message):
        askwood.load(tmp_path / "m")
