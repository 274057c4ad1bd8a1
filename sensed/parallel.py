"""Where work runs: on one thread of this process, over several processes, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from threading import current_thread, main_thread
from typing import Any, TypeVar

from sensed.errors import InputError, RunError

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_TIMEOUT_S = 10


def on_one_thread(items: Iterator[Item]) -> Iterator[Item]:
    """Make each item with one BLAS thread: the products are so small that more would only spin.

    For use inside someone else's program, which has its own setting back between the items. That setting is the whole
    process's, so only the main thread changes it: of two threads, one could put back what the other had set.
    """
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()
    while True:
        with libraries.limit(limits=1, user_api="blas") if current_thread() is main_thread() else nullcontext():
            try:
                item = next(items)
            except StopIteration:
                return
        yield item


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, jobs: int = 1, scheduler: str | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`. Beyond one job, function, items and results must pickle."""
    if scheduler:
        return _on_cluster(function, items, scheduler)
    return _in_processes(function, items, jobs) if jobs > 1 else map(function, items)


def _in_processes(function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Iterator[Result]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # Not fork: ONNX Runtime's state does not survive one.
    pool = ProcessPoolExecutor(jobs, mp_context=get_context("spawn"))
    try:
        yield from _in_order(lambda item: pool.submit(function, item), items, lambda: 4 * jobs)
    except BrokenProcessPool:
        raise RunError("a worker process died, perhaps for lack of memory. Try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _on_cluster(function: Callable[[Item], Result], items: Iterable[Item], scheduler: str) -> Iterator[Result]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: install the extra, with `pip install '.[cluster]'`") from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler} ({error}). Check --scheduler") from None
    with client:
        try:
            # The scheduler gives a dead worker's tasks to the others.
            yield from _in_order(
                lambda item: client.submit(_call, _Opaque(function, item), pure=False),
                items,
                lambda: 4 * max(sum(client.nthreads().values()), 1),
            )
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise RunError(f"the cluster gave up on a task ({error}). See the workers' logs") from None


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], ahead: Callable[[], int]) -> Iterator[Any]:
    """Keep only a few tasks ahead of the reader, so that results do not pile up."""
    futures: deque[Any] = deque()
    for item in items:
        futures.append(submit(item))
        while len(futures) >= ahead():
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


class _Opaque:
    """Keeps Dask from taking an item's tuples and dataclasses apart as a task graph."""

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self.function, self.item = function, item


def _call(task: _Opaque) -> Any:
    return task.function(task.item)
