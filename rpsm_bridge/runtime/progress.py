"""Progress bars. Stages report their work here; nothing is drawn unless the caller asks."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("display", default=None)
if hasattr(os, "register_at_fork"):
    # The parent's refresh thread may hold the display's lock at the time of a fork.
    os.register_at_fork(after_in_child=lambda: _display.set(None))


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Draw progress bars on standard error for the work done inside the block."""
    if not enabled or _display.get():
        yield
        return
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def track_progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a progress bar while the block runs. Yields a function that advances it by 1."""
    display = _display.get()
    if display is None:
        yield lambda: None
        return
    task = display.add_task(description, total=total)
    try:
        yield lambda: display.advance(task)
    finally:
        display.remove_task(task)


@contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Show the stage `name` while the block runs, then log its duration."""
    start_time = time.perf_counter()
    with track_progress(name):
        yield
    logging.getLogger("rpsm_bridge").info("%s: %.2f s", name, time.perf_counter() - start_time)
