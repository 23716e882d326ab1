"""A randomly corrupted model file is rejected, or else is safe for every consumer.

ASKWOOD_FUZZ_ROUNDS gives a longer run.
"""

import contextlib
import io
import json
import os
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from learned import LEARNERS, get_fitted_model, make_awkward_table

import askwood
from askwood.model.file import dump_model_bytes
from askwood.model.model import Evaluation
from askwood.visualization.explanation import format_overview, format_reasons

ROUNDS = int(os.environ.get("ASKWOOD_FUZZ_ROUNDS", 10))  # corrupted files to exercise per case
EDGE_NUMBERS = [-1e308, 1e308, -1e140, 1e140, 800.0, 5e-324, np.inf, np.nan]
EDGE_VALUES = [*EDGE_NUMBERS, None, -1, 0, 1, 2**70, 10**400, 0.5, True, [], [[]], {}, [1, "a"]]
EDGE_VALUES += ["", "\0", "\ud800", "category", "date", "multi-select", "number", "yes/no"]
EDGE_VALUES += ["label", "softmax", "identity", "exp", "blend", "forest", "oblivious", "tree"]


def corrupt_array(members, rng):
    """Set an element, or all, to a value at the edge of its type or to that of another."""
    layouts = json.loads(members["header.json"])["arrays"]
    name = rng.choice([name for name in layouts if members[name]])
    array = np.frombuffer(members[name], layouts[name]["dtype"])
    if array.dtype.kind in "bU" or rng.random() < 0.3:
        array = array.view(np.uint8)
    edges = EDGE_NUMBERS if array.dtype.kind == "f" else [2**31 - 1, 2**62]
    value = rng.choice([rng.choice(edges), rng.integers(-2, 5), rng.choice(array)])
    index = rng.integers(len(array)) if rng.random() < 0.7 else slice(None)
    array[index] = value.astype(array.dtype)


def corrupt_header(members, rng):
    """Change or remove one value, at any depth."""
    container = header = json.loads(members["header.json"])
    key = "schema" if rng.random() < 0.4 else rng.choice(list(header))
    while isinstance(container[key], dict | list) and container[key] and rng.random() < 0.9:
        container = container[key]
        key = list(container if isinstance(container, dict) else range(len(container)))[
            rng.integers(len(container))
        ]
    if rng.random() < 0.15:
        del container[key]
    elif isinstance(container, list) and rng.random() < 0.2:
        container[key] = container[key - 1]
    else:
        container[key] = EDGE_VALUES[rng.integers(len(EDGE_VALUES))]
    members["header.json"] = json.dumps(header).encode()


def corrupt_archive(content, corrupt, rng):
    """Corrupt a member and rebuild the zip, so that its checksums are valid."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: bytearray(archive.read(name)) for name in archive.namelist()}
    corrupt(members, rng)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, bytes(member))
    return buffer.getvalue()


def ignore_rows(consumer, **options):
    return lambda model, _: consumer(model, **options)


CONSUMERS = {
    "lanes": lambda model, rows: model.compute_raw_scores(np.tile(model.encode(rows), (1000, 1))),
    "blend": lambda model, rows: model.predict(rows, missing="blend"),
    "one row": lambda model, rows: model.predict(rows.row(0, named=True)),
    "apply": lambda model, rows: model.apply(rows),
    "reasons": lambda model, rows: format_reasons(model, askwood.reasons(model, rows)),
    "answers": lambda model, rows: askwood.shap_values(model, rows).display_data,
    "overview": lambda model, _: format_overview(model, askwood.importances(model), 15),
    "shuffling": lambda model, rows: askwood.importances(model, rows, model.predict(rows)),
    "dependence": lambda model, _: askwood.partial_dependence(model, 0).labels,
    "path": lambda model, rows: str(askwood.decision_path(model, rows[0], tree=0)),
    "picture": lambda model, rows: askwood.draw(model, trees=0, max_depth=2, row=rows[0]).svg,
    "detailed picture": ignore_rows(askwood.draw, trees=0, max_depth=2, style="detailed"),
    "prune": ignore_rows(askwood.prune, ccp_alpha=0.01),
    "rules": ignore_rows(askwood.rules, tree=0),
    "save": ignore_rows(dump_model_bytes),
    "exact quiz": ignore_rows(askwood.to_quiz, exact=True),
    "play": ignore_rows(askwood.Player),
    **{
        name: ignore_rows(getattr(askwood, f"to_{name}"))
        for name in ("text", "quiz", "sql", "python", "javascript", "onnx", "dot", "json")
    },
}


def make_model_bytes(name):
    evaluation = Evaluation("accuracy", 0.7, (0.6, 0.8), 0.5, 80)
    texts = {"title": "A quiz", "words": {"start": "Go"}, "outcomes": {"O'Brien": "Well done"}}
    return dump_model_bytes(replace(get_fitted_model(name), evaluation=evaluation, texts=texts))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("corrupt", [corrupt_array, corrupt_header])
@pytest.mark.parametrize("name", LEARNERS)
def test_corrupt_model_is_rejected_or_safe_to_use(name, corrupt, tmp_path):
    content, rows, loaded_count = make_model_bytes(name), make_awkward_table()[0][:30], 0
    for seed in range(100 * ROUNDS):
        rng = np.random.default_rng([seed, len(name)])
        (tmp_path / "m").write_bytes(corrupt_archive(content, corrupt, rng))
        try:
            model = askwood.load(tmp_path / "m")
        except askwood.AskwoodError:
            continue
        for consumer in CONSUMERS.values():
            with contextlib.suppress(askwood.AskwoodError):
                if isinstance(result := consumer(model, rows), str):
                    result.encode()  # or it could be neither printed nor saved
        if (loaded_count := loaded_count + 1) == ROUNDS:
            break
    assert loaded_count == ROUNDS


def test_flipped_bit_is_rejected_or_has_no_effect(tmp_path):
    content, rng = make_model_bytes("booster"), np.random.default_rng(0)
    for _ in range(50 * ROUNDS):
        changed = bytearray(content)
        # The zip's own directory is at the end.
        changed[-rng.integers(rng.choice([1000, len(content)])) - 1] ^= 1 << rng.integers(8)
        (tmp_path / "m").write_bytes(changed)
        with contextlib.suppress(askwood.AskwoodError):
            assert dump_model_bytes(askwood.load(tmp_path / "m")) == content
