"""The Python interface inside a program whose BLAS has several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sensed
from sensed.dsp.frontend import Frontend
from sensed.parallel import on_one_thread
from tests.helpers import write_packets


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize("function", ["scan", "frames"])
def test_the_work_has_one_thread_and_the_caller_keeps_its_own(tmp_path, monkeypatch, function):
    inside, process = set(), Frontend.process
    monkeypatch.setattr(Frontend, "process", lambda *arguments: inside.update(threads()) or process(*arguments))
    with threadpool_limits(3, "blas"):
        outside = {count for _ in getattr(sensed, function)(write_packets(tmp_path)) for count in threads()}
        assert (inside, outside, threads()) == ({1}, {3}, {3})


def test_a_thread_that_outlasts_the_main_one_does_not_put_its_limit_back():
    began, may_end = threading.Event(), threading.Event()

    def other():
        began.set()
        yield may_end.wait(10)

    def main():
        outlasting = pool.submit(list, on_one_thread(other()))
        assert began.wait(10)
        yield outlasting

    before = threadpool_limits(3, "blas")
    try:
        with ThreadPoolExecutor() as pool:
            (outlasting,) = on_one_thread(main())
            may_end.set()
            assert (outlasting.result(), threads()) == ([True], {3})
    finally:
        before.restore_original_limits()
