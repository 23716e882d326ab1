"""Past each limit the refusal is quick: a process with little memory and time gets to make it."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest

import askwood

MEMORY, SECONDS = 1500 * 2**20, 60  # of processor time, nearly all of it spare
REFUSALS = """
import io, struct, sys, zipfile
import numpy as np, polars as pl
import askwood

def fit(X, y):
    askwood.BoostClassifier().fit(X, y)

def load_with_false_size(name, size, packed_size):
    "A model whose member holds `packed_size` bytes, and claims to unpack to `size`."
    with zipfile.ZipFile("model") as model, zipfile.ZipFile("claim", "w") as claim:
        for member in model.namelist():
            content = model.read(member).replace(b'[1]}, "trees', b'[%d]}, "trees' % (size // 8), 1)
            claim.writestr(member, bytes(packed_size) if member == name else content)
        claim.getinfo(name).file_size = size
    askwood.load("claim")

def learn_wide_file():
    line = ",".join(f"c{k}" for k in range(100_002))
    open("wide.csv", "w").write(line + "\\n" + line.replace("c", "") + "\\n")
    askwood.learn("wide.csv", "c0")

tall = np.broadcast_to(0.0, (2**31, 1))
for attempt in (
    lambda: fit(tall, tall[:, 0]),
    lambda: fit(np.broadcast_to(0.0, (10**5, 100_001)), np.zeros(10**5)),
    learn_wide_file,
    lambda: fit(np.zeros((2002, 1)), np.arange(2002) // 2),
    lambda: fit(pl.select(c="c" + pl.int_range(10**6 + 1).cast(str)), np.arange(10**6 + 1) % 2),
    lambda: load_with_false_size("base", 2**34 + 8, 8),
    lambda: load_with_false_size("header.json", 2**28 + 8, 2**20),
    lambda: load_with_false_size("base", 2**33, 8),
    lambda: load_with_false_size("base", 2**33, 2**24),
):
    try:
        attempt()
    except askwood.AskwoodError as error:
        print(error)
"""
EXPECTED = (
    "2,147,483,648 rows, and the limit is 2,147,483,647",
    "100,001 columns, and the limit is 100,000",
    "100,002 columns, and the limit is 100,000",
    "1,001 classes",
    "1,000,001 different values in 'c', and the limit is 1,000,000",
    "unpacked bytes in claim, and the limit is 17,179,869,184",
    "bytes in the header of claim, and the limit is 268,435,456",
    "claim is damaged",
    "not enough memory to open claim",
)


def limit_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_each_limit_is_rejected_under_a_cap_on_memory_and_time(tmp_path):
    askwood.TreeClassifier().fit(np.eye(2), [0, 1]).model_.save(tmp_path / "model")
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "2"}  # each reserves memory
    done = subprocess.run(
        [sys.executable, "-c", REFUSALS],
        cwd=tmp_path,
        env=os.environ | few_threads,
        preexec_fn=limit_resources,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for message, expected in zip(done.stdout.splitlines(), EXPECTED, strict=True):
        assert expected in message
