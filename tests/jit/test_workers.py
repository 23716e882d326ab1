import os
import time
from functools import partial

import pytest

from askwood.jit.struct import PendingWord, Struct
from askwood.jit.workers import compile_ahead, run_in_workers, start_waiting_workers


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_job_reports_its_own_outcome(tmp_path):
    jobs = [partial(print, "noise"), partial(int, "x"), (tmp_path / "done").touch]
    with run_in_workers([*jobs, partial(os._exit, 3)], 1) as futures:
        printed, failed, touched, crashed = (future.result(120) for future in futures)
    assert printed is touched is None
    assert "ValueError" in failed
    assert "status 3" in crashed
    assert (tmp_path / "done").exists()


def test_end_of_the_block_stops_a_running_job(tmp_path):
    jobs = [(tmp_path / "first").touch, partial(time.sleep, 3600), (tmp_path / "last").touch]
    with run_in_workers(jobs, 1) as futures:
        futures[0].result(120)
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_workers_start_at_the_first_compilation(tmp_path):
    with compile_ahead(lambda: pytest.fail("nothing was compiled"), 2):
        pass
    start_waiting_workers()
    with compile_ahead(lambda: pytest.fail("there is no other core"), 1):
        start_waiting_workers()
    with compile_ahead(lambda: [(tmp_path / "done").touch], 2):
        start_waiting_workers()
        wait_until((tmp_path / "done").exists)


def test_pending_word_is_written_to_every_struct_that_holds_it():
    class Pair(Struct):
        first: int
        second: int

    word = PendingWord()
    pairs = [Pair(first=1, second=word), Pair(first=word, second=2)]
    word.fill(7)
    assert [pair._words.view("int64").tolist() for pair in pairs] == [[1, 7], [7, 2]]
