"""Running independent tasks locally or on a Dask cluster."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from multiprocessing import get_context
from signal import SIG_IGN, SIGINT, signal
from typing import Any

from threadpoolctl import threadpool_limits

from rpsm_bridge.errors import RpsmError, StudyError
from rpsm_bridge.runtime.cluster import fetch_value, is_remote, submit_tasks
from rpsm_bridge.runtime.progress import track_progress

_client: ContextVar[Any] = ContextVar("client", default=None)
_shared_with_process: tuple[Any, ...] = ()
_core_count = os.process_cpu_count() or 1
if hasattr(os, "register_at_fork"):
    # A forked child lacks the thread of the client's event loop, so its tasks would never end.
    os.register_at_fork(after_in_child=lambda: _client.set(None))


def get_core_count() -> int:
    """Return the number of threads that this process should use."""
    return _core_count


@contextmanager
def attach_client(client: Any) -> Iterator[None]:
    """Send the tasks started inside the block to a Dask `Client`. None changes nothing."""
    if client is not None:
        _check_client(client)
    token = _client.set(client or _client.get())
    try:
        yield
    finally:
        _client.reset(token)


@contextmanager
def connect_scheduler(address: str | None) -> Iterator[None]:
    """Like `attach_client`, for the address of a running Dask scheduler."""
    if address is None:
        yield
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise RpsmError("A scheduler needs Dask: install the `distributed` package.") from None
    except (OSError, ValueError) as error:
        raise RpsmError(
            f"No Dask scheduler responds at {address} ({error}). Start one with `dask scheduler`."
        ) from None
    with client, attach_client(client):
        yield


def count_workers() -> int:
    """Return the number of workers of the attached cluster, or 0 without one."""
    return max(1, len(client.nthreads())) if (client := _client.get()) else 0


def map_tasks[Result](
    function: Callable[..., Result],
    tasks: Sequence[Any],
    *,
    shared: tuple[Any, ...] = (),
    description: str | None = None,
    threads: bool = False,
    processes: int = 1,
    local: bool = False,
    fetch: bool = True,
) -> Iterator[Result]:
    """Yield `function(*shared, task)` for each task, in order.

    `function` must be importable and its arguments picklable. `shared` travels to each worker
    once. Without a cluster, or if `local`, tasks run in `processes` processes, or in `threads`
    (for functions that release the GIL), or else one after another. Unless `fetch`, a cluster
    retains each result and a `Remote` is yielded for it.
    """
    results: Generator[Any]
    if not local and (client := _client.get()):
        remotes: Iterator[Any] = submit_tasks(client, function, tasks, shared)
        results = (fetch_value(remote) if fetch else remote for remote in remotes)
    elif processes > 1:
        pool = ProcessPoolExecutor(processes, get_context("spawn"), _start_process, (shared,))
        results = _map_on_pool(pool, partial(_call_in_process, function), tasks, None)
    elif threads and len(tasks) > 1:
        results = map_threads(partial(function, *shared), tasks)
    else:
        results = (function(*shared, task) for task in tasks)
    with closing(results):
        if description is None:
            yield from results
            return
        with track_progress(description, len(tasks)) as advance:
            for result in results:
                yield result
                advance()


def map_threads[Result](
    function: Callable[[Any], Result], items: Iterable[Any]
) -> Generator[Result]:
    """Like `map`, on this process's cores. Only a few items and results exist at a time."""
    if get_core_count() == 1:
        return (function(item) for item in items)
    context = copy_context()
    return _map_on_pool(
        ThreadPoolExecutor(get_core_count()),
        lambda item: context.copy().run(function, item),
        items,
        2 * get_core_count(),
    )


def store_result[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` where its arguments are. The result stays there, so it may be a `Remote`."""
    *shared, last = arguments
    is_local = not any(map(is_remote, arguments))
    (result,) = map_tasks(function, [last], shared=tuple(shared), local=is_local, fetch=False)
    return result


def compute_result[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` where its arguments are, and return its value."""
    return fetch_value(store_result(function, *arguments))


def _map_on_pool(
    pool: Executor, function: Callable[[Any], Any], items: Iterable[Any], buffer_size: int | None
) -> Generator[Any]:
    is_complete = False
    try:
        yield from pool.map(function, items, buffersize=buffer_size)
        is_complete = True
    except BrokenExecutor:
        raise RpsmError(
            "A worker process ended unexpectedly. If it ran out of memory, use fewer `workers`. "
            'A script that starts workers needs an `if __name__ == "__main__":` guard.'
        ) from None
    finally:
        pool.shutdown(wait=is_complete, cancel_futures=True)


def _start_process(shared: tuple[Any, ...]) -> None:
    global _shared_with_process, _core_count
    _shared_with_process, _core_count = shared, 1
    threadpool_limits(1)
    signal(SIGINT, SIG_IGN)  # The parent reports Ctrl-C.


def _call_in_process(function: Callable[..., Any], task: Any) -> Any:
    return function(*_shared_with_process, task)


def _check_client(client: Any) -> None:
    if not (hasattr(client, "submit") and hasattr(client, "status")):
        raise StudyError(f"`client` must be a Dask `Client`, not {type(client).__name__}.")
    if client.status != "running":
        raise StudyError(f"The Dask `client` is {client.status}. Pass a running client, or None.")
