"""The latency of a tree edit in the app, from the HTTP request to the decoded view."""

import io
import statistics
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.data import make_synthetic_table
from benchmarks.harness import measure_wall_time, register_study

ROW_COUNT = 100_000
TARGET_MS = 150
REPEATS = 5


def make_numeric_table(class_count: int) -> pl.DataFrame:
    X, y = make_synthetic_table(ROW_COUNT, 0, class_count=class_count)
    return pl.DataFrame(X.astype(np.float64)).with_columns(target=y)


def make_mixed_table() -> pl.DataFrame:
    """Return 12 numeric columns with missing values, 6 categories, 8 ratings and a date."""
    X, y = make_synthetic_table(ROW_COUNT, 0, class_count=4)
    rng = np.random.default_rng(1)
    columns = {
        f"number {i}": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, X[:, i]) for i in range(12)
    }
    for i, level_count in enumerate((3, 5, 8, 20, 50, 300), 12):
        codes = ((X[:, i] + 3) / 6 * level_count).astype(int).clip(0, level_count - 1)
        columns[f"category {i}"] = np.char.add("k", rng.permutation(level_count).astype(str))[codes]
    columns |= {f"rating {i}": np.digitize(X[:, i], [-1, 0, 0.5, 1]) + 1 for i in range(18, 26)}
    columns["day"] = np.datetime64("2024-01-01") + rng.integers(700, size=ROW_COUNT)
    return pl.DataFrame(columns | {"target": np.array(["ash", "elm", "oak", "yew"])[y]})


def measure_edits(client, route: str) -> dict[str, list[float]]:
    """Return the seconds of each action. Each repeat splits differently, so no child is cached."""
    seconds = defaultdict(list)

    def send(action: str, path: str, **body) -> dict:
        def request_view() -> dict:
            url = f"{route}/{path}"
            response = client.post(url, json=body) if body else client.get(url)
            return response.raise_for_status().json()

        elapsed, view = measure_wall_time(request_view)
        seconds[action].append(elapsed)
        return view

    candidates = send("open (read, split, rank)", "view")["candidates"]
    for split in [c for c in candidates if "threshold" in c["arguments"]][:REPEATS]:
        edit = {"method": "split", "path": "", "feature": split["feature"], **split["arguments"]}
        thresholds = send("split the root", "edit", edit=edit)["split"]["thresholds"]
        threshold = thresholds[len(thresholds) * 9 // 10]["threshold"]
        edit = {"method": "adjust", "path": "", "threshold": threshold}
        send("move its threshold", "edit", edit=edit)
        send("select the 90% child", "view?path=L")
        send("grow one level", "edit", edit={"method": "grow", "path": ""})
        send("undo", "command", name="undo")
    return seconds


@register_study("app/tree-edit")
def measure_tree_edits(data_directory: Path) -> None:
    import httpx

    from askwood.app.project import ProjectStore
    from askwood.app.server import AppServer

    tables = {
        "28 numeric columns, 2 classes": make_numeric_table(2),
        "28 numeric columns, regression": make_numeric_table(0),
        "27 mixed columns, 4 classes": make_mixed_table(),
    }
    with tempfile.TemporaryDirectory() as directory:
        server = AppServer(ProjectStore(Path(directory)))
        threading.Thread(target=server.run, daemon=True).start()
        with httpx.Client(base_url=server.url, timeout=600, trust_env=False) as client:
            for title, table in [
                ("", tables["27 mixed columns, 4 classes"][:2000]),
                *tables.items(),
            ]:
                table.write_parquet(content := io.BytesIO())
                project = server.store.create_project("table.parquet", content.getvalue())
                project.save_sections(target={"name": "target"})
                seconds = measure_edits(client, f"api/projects/{project.directory.name}/tree")
                if not title:  # the first table loads the kernels
                    continue
                print(f"{title}, {ROW_COUNT:,} rows (target for an edit: {TARGET_MS} ms)")
                for action, times in seconds.items():
                    median, worst = statistics.median(times) * 1e3, max(times) * 1e3
                    print(f"  {action:26} median {median:6.0f} ms, worst {worst:6.0f} ms")
        server.stop()
