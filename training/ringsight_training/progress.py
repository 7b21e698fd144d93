"""A progress bar on a terminal, and a line now and then in a log."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import track

_log = logging.getLogger("ringsight.training")
_T = TypeVar("_T")
_R = TypeVar("_R")
_LINE_PERIOD_S = 30


def with_progress(items: Iterable[_T], title: str) -> Iterable[_T]:
    """`items` must have a length."""
    return _shown(items, length_hint(items), title)


def in_parallel(work: Callable[[_T], _R], items: Sequence[_T], title: str) -> Iterator[_R]:
    """The results in order, from a thread a core."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        yield from _shown(pool.map(work, items), len(items), title)
    finally:
        pool.shutdown(cancel_futures=True)


def _shown(items: Iterable[_T], total: int, title: str) -> Iterator[_T]:
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(items, title, total, console=console, transient=True)
        return
    started_s = told_s = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() > told_s + _LINE_PERIOD_S and done < total:
            told_s = time.monotonic()
            minutes = (told_s - started_s) / done * (total - done) / 60
            _log.info(
                "%s: %d of %d, %.0f min to go",
                title,
                done,
                total,
                minutes,
                extra={"before_wait": True},
            )
