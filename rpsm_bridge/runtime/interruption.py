"""Library calls that do not delay Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any


def submit_to_thread[Result](
    function: Callable[..., Result], *arguments: Any, daemon: bool = True
) -> Future[Result]:
    """Start `function(*arguments)` in a new thread. Unless `daemon`, an exit waits for it."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=daemon, context=copy_context()).start()
    return future


def call_interruptibly[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`. Ctrl-C raises at once, even during a long compiled call.

    The interrupted call completes in the background, so it must write no file.
    """
    return wait_for_result(submit_to_thread(function, *arguments))


def wait_for_result[Result](future: Future[Result]) -> Result:
    """Return `future.result()`. Polars installs a SIGINT handler that resumes an untimed wait."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()
