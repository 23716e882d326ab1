"""Reading files, and the schema inference and encoding in every fit and prediction."""

import atexit
import shutil
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from askwood import read_table
from askwood.data.encoding import encode_features
from askwood.data.schema_inference import infer_schema
from benchmarks.harness import Workload, register_comparison, register_study

ROW_COUNT = 1_000_000
MEMORY_SCRIPT = """
import sys
from {} as read
from benchmarks.harness import measure_peak_memory
print(measure_peak_memory(lambda: read(sys.argv[1]))[0])
"""


def make_mixed_table(data_directory: Path) -> pl.DataFrame:
    """A million synthetic rows of numbers, categories, a scale, dates and an identifier."""
    rng = np.random.default_rng(0)

    def draw_labels(*labels: str) -> pl.Series:
        return pl.Series(labels).gather(rng.integers(len(labels), size=ROW_COUNT))

    columns = {f"x{k}": rng.normal(size=ROW_COUNT).round(5) for k in range(5)} | {
        "id": "u" + pl.int_range(ROW_COUNT, eager=True).cast(pl.String),
        "count": rng.poisson(20, ROW_COUNT),
        "rating": rng.integers(1, 11, ROW_COUNT),
        "town": draw_labels(*(f"Town {k}" for k in range(300))),
        "view": draw_labels("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"),
        "member": draw_labels("yes", "no"),
        "joined": pl.Series(rng.integers(15_000, 20_000, ROW_COUNT)).cast(pl.Date),
    }
    return pl.DataFrame(columns)


def resample_public_table(name: str, data_directory: Path) -> pl.DataFrame:
    table = pl.read_parquet(data_directory / "tables" / f"{name}.parquet")
    return table.sample(ROW_COUNT, with_replacement=True, seed=0)


FILES = {
    "mixed": (make_mixed_table, {}),
    "census": (partial(resample_public_table, "adult"), {}),
    "flights-quoted-crlf": (
        partial(resample_public_table, "flights"),
        {"quote_style": "non_numeric", "line_terminator": "\r\n"},
    ),
}


def write_csv_file(name: str, data_directory: Path) -> Path:
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    make_table, dialect = FILES[name]
    make_table(data_directory).write_csv(path := Path(directory, "table.csv"), **dialect)
    return path


def compare_with_polars(name: str, data_directory: Path) -> dict[str, Workload]:
    path = write_csv_file(name, data_directory)
    return {
        "askwood": Workload(lambda: read_table(path)),
        "polars": Workload(lambda: pl.read_csv(path)),
    }


for name in FILES:
    register_comparison(f"table/read-{name}", target=1 / 3, repeats=5)(
        partial(compare_with_polars, name)
    )


@register_study("table/memory")
def measure_read_memory(data_directory: Path) -> None:
    """In new processes, since a second read reuses memory that polars has kept."""
    print("table/memory (target: at most 2x)")
    for name in FILES:
        path = write_csv_file(name, data_directory)
        askwood_megabytes, polars_megabytes = (
            float(
                subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT.format(reader), path])
            )
            for reader in ("askwood import read_table", "polars import read_csv")
        )
        print(
            f"  {name:22} askwood {askwood_megabytes:5.0f} MB   "
            f"polars {polars_megabytes:5.0f} MB   {askwood_megabytes / polars_megabytes:.2f}x"
        )


@register_study("table/describe-and-encode")
def measure_inference_and_encoding(data_directory: Path) -> None:
    rng = np.random.default_rng(0)
    survey = rng.integers(1, 11, (120, 60))
    names = [f"q{k}" for k in range(60)]
    adult = pl.read_parquet(data_directory / "tables" / "adult.parquet")
    large = rng.standard_normal((500_000, 28), np.float32)
    tables = {
        "120 x 60 array": survey.astype(float),
        "120 x 60 pandas": pd.DataFrame(survey, columns=names),
        "120 x 60 polars": pl.DataFrame(survey, names),
        "120 x 61 pandas, one text": pd.DataFrame(survey, columns=names).assign(c=["a", "b"] * 60),
        "500k x 28 float32": large,
        "500k x 28 float32 pandas": pd.DataFrame(large),
        "1,000 x 1,000 array": rng.normal(size=(1000, 1000)),
        "adult, polars": adult,
        "adult, pandas": adult.to_pandas(),
        "adult, one dict": adult.row(0, named=True),
    }
    for name, table in tables.items():
        schema, _ = infer_schema(adult if isinstance(table, dict) else table)
        operations = (
            lambda t=table: infer_schema(t),
            lambda t=table, s=schema: encode_features(t, s),
        )
        fit, predict = (
            min(timeit.repeat(operation, number=1, repeat=7)) * 1e3 for operation in operations
        )
        print(f"  {name:28} describe {fit:8.3f} ms   encode {predict:8.3f} ms")
