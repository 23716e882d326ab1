"""Integer class labels that float64 cannot represent exactly."""

import shutil
import subprocess

import askwood


def test_javascript_returns_large_labels_as_exact_bigints(require, tmp_path):
    node = require(shutil.which("node"), "node")
    labels = [-(2**60) - 1, 7, 2**53, 2**53 + 1]
    tree = askwood.TreeClassifier().fit([[0], [1], [2], [3]], labels)
    askwood.to_javascript(tree, tmp_path / "model.mjs")
    script = """import { predict } from "./model.mjs";
        for (const x0 of [0, 1, 2, 3]) console.log(typeof predict({ x0 }), `${predict({ x0 })}`);"""
    output = subprocess.check_output(
        [node, "--input-type=module"], input=script, cwd=tmp_path, text=True
    )
    types = ["bigint", "number", "bigint", "bigint"]
    assert output.splitlines() == [f"{t} {label}" for t, label in zip(types, labels, strict=True)]
