"""Progress bars and announcements, shown only to someone who is watching."""

import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

Update = Callable[[str, float], Any]  # what is running, and the share of the job that is done

_lock = Lock()
_UNITS = (86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")


@contextmanager
def progress_bar() -> Iterator[Update]:
    """One bar. Those of jobs that run side by side share a display."""
    if not _watched():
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


def announce(text: str) -> None:
    """Prints in a terminal or a notebook, and otherwise logs."""
    if _watched():
        _display().console.print(text, markup=False, highlight=False, soft_wrap=True)
    else:
        logging.getLogger("advbench").info(text)


def duration(seconds: float) -> str:
    """Rounded up, as befits an estimate."""
    size, unit = next(pair for pair in _UNITS if seconds >= 2 * pair[0] or pair[0] == 1)
    count = math.ceil(seconds / size)
    return f"{count if count < 10 else 5 * math.ceil(count / 5):,} {unit}"


def _watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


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
