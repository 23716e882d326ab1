"""The real programs that exports are run in."""

import json
import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import UTC, date, datetime
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import askwood
from askwood.interop.importers.conversion import resolve_model


@pytest.fixture(scope="session")
def postgresql(require):
    """A connection to a throwaway server, on a free loopback port, with its own password."""
    import psycopg

    paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or [shutil.which("pg_ctl")]
    pg_ctl = require(paths[-1], "PostgreSQL's server programs")
    account = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="askwood-pg") as directory:
        Path(directory, "password").write_text(password := secrets.token_hex())
        if account:
            shutil.chown(directory, **account)
            shutil.chown(Path(directory, "password"), **account)

        def run(*arguments):
            command = [pg_ctl, "-s", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, **account, cwd=directory, check=True, timeout=120)

        login = "-U test -A scram-sha-256 --pwfile=password"
        run("initdb", "-o", f"{login} -E UTF8 --no-locale --no-sync")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            host, port = listener.getsockname()
        run("start", "-l", "log", "-o", f"-F -h {host} -p {port} -k '' -c jit=off")
        try:
            address = {"host": host, "port": port, "dbname": "postgres", "autocommit": True}
            with psycopg.connect(**address, user="test", password=password) as connection:
                yield connection
        finally:
            run("stop", "-m", "immediate")


@pytest.fixture(scope="session")
def mysql(require):
    """A cursor on a throwaway MariaDB server, which listens only on a private Unix socket."""
    import pymysql

    server = require(shutil.which("mariadbd", path=f"{os.defpath}:/usr/sbin"), "MariaDB's server")
    with tempfile.TemporaryDirectory(prefix="askwood-maria") as directory:
        options = ["--no-defaults", f"--datadir={directory}", f"--socket={directory}/socket"]
        options += ["--skip-networking", "--skip-grant-tables", "--skip-innodb"]
        options += ["--default-storage-engine=MyISAM", "--character-set-server=utf8mb4"]
        options += ["--user=root"] if os.geteuid() == 0 else []
        with subprocess.Popen([server, *options, f"--log-error={directory}/log"]) as process:
            try:
                deadline = time.monotonic() + 120
                while not Path(directory, "socket").exists():
                    assert process.poll() is None, Path(directory, "log").read_text()
                    assert time.monotonic() < deadline, "MariaDB did not start"
                    time.sleep(0.1)
                with pymysql.connect(unix_socket=f"{directory}/socket", user="test") as connection:
                    cursor = connection.cursor()
                    cursor.execute("CREATE DATABASE test")
                    cursor.execute("USE test")
                    yield cursor
            finally:
                process.kill()


@pytest.fixture(scope="session")
def spark(require, tmp_path_factory):
    """A local session on the loopback interface, in a time zone other than UTC."""
    require(shutil.which("java"), "Java")
    require(find_spec("pyspark"), "pyspark")
    from pyspark.sql import SparkSession

    directory = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.local.dir": str(directory),
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.sql.session.timeZone": "America/New_York",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def quote_name(name, delimiter='"'):
    return delimiter + name.replace(delimiter, 2 * delimiter) + delimiter


TRANSPILED_DIALECTS = ("snowflake", "bigquery")  # they have no engine that can be installed
TYPES = {
    str: "TEXT",
    int: "BIGINT",
    float: "DOUBLE PRECISION",
    bool: "BOOLEAN",
    date: "DATE",
    datetime: "TIMESTAMP",
}


def add_row_ids(columns):
    return {"row id": list(range(len(next(iter(columns.values())))))} | columns


def get_column_types(columns):
    return {n: next(type(x) for x in [*xs, 0.0] if x is not None) for n, xs in columns.items()}


def export_query(model, dialect):
    return askwood.to_sql(model, dialect=dialect, table="my rows", keep="row id")


def run_in_mariadb(cursor, model, columns):
    columns = add_row_ids(columns)
    types = TYPES | {datetime: "DATETIME(6)"}
    definitions = ", ".join(
        f"{quote_name(name, '`')} {types[kind]}" for name, kind in get_column_types(columns).items()
    )
    cursor.execute(f"CREATE OR REPLACE TABLE `my rows` ({definitions})")
    # It has no infinity, so the largest float stands in.
    limits = {np.inf: sys.float_info.max, -np.inf: -sys.float_info.max}
    rows = [[limits.get(x, x) for x in row] for row in zip(*columns.values(), strict=True)]
    cursor.executemany(f"INSERT INTO `my rows` VALUES ({','.join(['%s'] * len(columns))})", rows)
    cursor.execute(export_query(model, "mysql"))
    return split_results(model, cursor.fetchall())


def run_in_spark(session, model, columns):
    """The rows are read from a file, which needs no Python worker."""
    import pyarrow.parquet

    path = Path(tempfile.mkdtemp(dir=session.conf.get("spark.local.dir")), "rows.parquet")
    pyarrow.parquet.write_table(pyarrow.table(add_row_ids(columns)), path)
    session.read.parquet(str(path)).createOrReplaceTempView("`my rows`")
    return split_results(model, session.sql(export_query(model, "spark")).collect())


def transpile_to_duckdb(query, dialect):
    """Parse `query` with sqlglot, and rewrite the few forms that it does not translate."""
    import sqlglot
    from sqlglot import exp

    tree = sqlglot.parse_one(query, dialect)
    assert not tree.find(exp.Anonymous), "sqlglot does not know a function in this dialect"
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.Collate) and node.expression.name == "":
            node.replace(node.this)  # DuckDB's default collation is binary too
        elif isinstance(node, exp.CTE):  # DuckDB plans inlined steps slowly
            node.set("materialized", True)
        elif isinstance(node, exp.Case) and isinstance(node.this, exp.Trim):
            # DuckDB would copy the subject, which folds text, into every branch.
            source = exp.select(node.this.as_("subject")).subquery()
            node.set("this", exp.column("subject"))
            node.replace(exp.select(node.copy()).from_(source).subquery())
    return tree.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE)


def run_in_database(connection, dialect, model, columns):
    columns = add_row_ids(columns)
    column_types = get_column_types(columns)
    definitions = ", ".join(
        f"{quote_name(name)} {TYPES[column_type]}" for name, column_type in column_types.items()
    )
    connection.execute('DROP TABLE IF EXISTS "my rows"')
    connection.execute(f'CREATE TABLE "my rows" ({definitions})')
    rows = list(zip(*columns.values(), strict=True))
    if dialect in ("duckdb", *TRANSPILED_DIALECTS):
        import pyarrow

        connection.from_arrow(pyarrow.table(columns)).insert_into('"my rows"')
    elif dialect == "postgresql":
        with connection.cursor().copy('COPY "my rows" FROM STDIN') as copy:
            for row in rows:
                copy.write_row(row)
    else:
        rows = [[str(x) if isinstance(x, date) else x for x in row] for row in rows]
        connection.executemany(
            f'INSERT INTO "my rows" VALUES ({",".join("?" * len(column_types))})', rows
        )
    query = export_query(model, dialect)
    if dialect in TRANSPILED_DIALECTS:
        connection.execute("SET TimeZone = 'UTC'")
        query = transpile_to_duckdb(query, dialect)
    return split_results(model, connection.execute(query).fetchall())


def split_results(model, results):
    """Return the predictions and probabilities of a query's rows, which start with a row id."""
    results = sorted(results, key=lambda row: row[0])
    output_count = len(resolve_model(model).target.output_names)
    if not output_count:
        return [row[1] for row in results], [row[2:] for row in results] if results[0][2:] else None
    predictions = [list(row[1 : 1 + output_count]) for row in results]
    return predictions, [[[1 - p, p] for p in row[1 + output_count :]] for row in results]


def convert_to_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def get_timestamp(timestamp):
    return datetime(*timestamp.timetuple()[:6], tzinfo=UTC).timestamp()


def run_in_python(model, columns, directory):
    askwood.to_python(model, directory / "exported.py")
    script = (
        "import datetime, json, sys; from math import inf, nan; sys.path.append('.')\n"
        f"import exported as m; rows = {convert_to_rows(columns)!r}\n"
        "print(json.dumps([list(map(m.predict, rows)), "
        "list(map(m.predict_proba, rows)) if m.CLASSES else None]))"
    )
    return run_json_script(
        [sys.executable, "-I", "-S", "-"], script, directory
    )  # no packages at all


def run_in_node(node, model, columns, directory):
    askwood.to_javascript(model, directory / "exported.mjs")
    # JSON has no dates or BigInts: a date is sent as [milliseconds], a BigInt as ["digits"].
    columns = {
        name: [[str(x)] if type(x) is int and abs(x) >= 2**53 else x for x in values]
        for name, values in columns.items()
    }
    rows = json.dumps(
        convert_to_rows(columns), default=lambda timestamp: [get_timestamp(timestamp) * 1000]
    )
    script = f"""import * as m from "./exported.mjs";
        const revive = ([x]) => (typeof x === "string" ? BigInt(x) : new Date(x));
        const rows = {rows}.map((row) => Object.fromEntries(
            Object.entries(row).map(([k, x]) => [k, Array.isArray(x) ? revive(x) : x])));
        const probabilities = m.classes.length ? rows.map((row) => [...m.predictProba(row)]) : null;
        console.log(JSON.stringify([rows.map((row) => m.predict(row)), probabilities]));"""
    return run_json_script([node, "--input-type=module"], script, directory)


def run_json_script(command, script, directory):
    process = subprocess.run(command, input=script.encode(), cwd=directory, capture_output=True)
    assert not process.returncode, process.stderr.decode()[-2000:]
    return json.loads(process.stdout)


def run_in_onnxruntime(model, columns):
    import onnx

    proto = askwood.to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for Python 3.15")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)

    def make_tensor(graph_input):
        if len(graph_input.shape) == 2:
            return np.array(list(columns.values()), np.float64).T.copy()
        if graph_input.type == "tensor(string)":
            return np.array([x or "" for x in columns[graph_input.name]], object)
        if graph_input.type == "tensor(int64)":
            return np.array([-1 if x is None else x for x in columns[graph_input.name]], np.int64)
        return np.array(
            [get_timestamp(x) if isinstance(x, date) else x for x in columns[graph_input.name]],
            float,
        )

    outputs = session.run(
        None, {graph_input.name: make_tensor(graph_input) for graph_input in session.get_inputs()}
    )
    return outputs[0].tolist(), outputs[1] if outputs[1:] else None


@pytest.fixture(scope="session")
def run_export(request, require, tmp_path_factory):
    """Score lists of typed values, by feature name, in the named program."""

    def run(target, model, columns):
        tmp_path = tmp_path_factory.mktemp(target)
        if target == "python":
            return run_in_python(model, columns, tmp_path)
        if target == "javascript":
            return run_in_node(require(shutil.which("node"), "node"), model, columns, tmp_path)
        if target == "onnx":
            return run_in_onnxruntime(model, columns)
        if target == "postgresql":
            return run_in_database(request.getfixturevalue("postgresql"), target, model, columns)
        if target in ("mysql", "spark"):
            run_query = run_in_mariadb if target == "mysql" else run_in_spark
            return run_query(request.getfixturevalue(target), model, columns)
        import duckdb

        connection = (sqlite3 if target == "sqlite" else duckdb).connect(":memory:")
        try:
            return run_in_database(connection, target, model, columns)
        finally:
            connection.close()

    return run
