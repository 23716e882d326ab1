from threadpoolctl import threadpool_info, threadpool_limits

from askwood.utils.blas import limit_blas_threads


def get_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_overlapping_blocks_restore_the_limit_when_the_last_exits():
    with threadpool_limits(2, "blas"):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert min(get_thread_counts()) == 1
        assert get_thread_counts() == {2}
