import threading

import pytest

from askwood.utils.errors import AskwoodError
from askwood.utils.threads import check_cancelled, limit_threads, parallel_map, resolve_thread_count


def test_results_are_ordered_and_nested_tasks_use_one_thread():
    results = parallel_map(lambda k: (k, resolve_thread_count(4)), range(50), 3)
    assert results == [(k, 1) for k in range(50)]


def test_thread_limit_changes_only_the_default():
    default_count = resolve_thread_count()
    with limit_threads(7):
        assert [resolve_thread_count(n) for n in (None, -1, -2, 3)] == [7, 7, 6, 3]
    assert resolve_thread_count() == default_count


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, AskwoodError])
def test_exception_cancels_the_other_threads(error_type):
    both_started = threading.Barrier(2, timeout=30)

    def run_task(k):
        both_started.wait()
        while k:
            check_cancelled()
        raise error_type

    with pytest.raises(error_type):
        parallel_map(run_task, range(2), 2)
