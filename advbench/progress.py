"""Progress bars, drawn only in a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

Update = Callable[[str, float], Any]  # what is running, and the share of the job that is done

_lock = Lock()


@contextmanager
def progress_bar() -> Iterator[Update]:
    """One bar. Those of jobs that run side by side share a display."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda text, share: None
        return
    with _lock:
        display = _display()
        task = display.add_task("starting", total=1)
        display.start()
    try:
        yield lambda text, share: display.update(task, description=text, completed=share)
    finally:
        with _lock:
            display.remove_task(task)
            if not display.tasks:
                display.stop()


@cache
def _display() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
