"""Progress reports: a bar on a terminal, and an occasional line in a log."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import length_hint
from typing import TypeVar

from rich.console import Console
from rich.progress import track

_log = logging.getLogger("ringsight.training")
_T = TypeVar("_T")
_R = TypeVar("_R")
_LINE_PERIOD_S = 30


@dataclass(frozen=True)
class Reporter:
    """How a long job talks to its caller."""

    on_start: Callable[[], None] = lambda: None  # called once all checks have passed
    write_line: Callable[[str], None] = partial(print, flush=True)  # noqa: RUF009 (immutable)


def with_progress(items: Iterable[_T], title: str) -> Iterable[_T]:
    """Shows progress while the items, which must have a length, are consumed."""
    return _track(items, length_hint(items), title)


def in_parallel(work: Callable[[_T], _R], items: Sequence[_T], title: str) -> Iterator[_R]:
    """Yields the results of `work` in order, computed by one thread for each core."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        yield from _track(pool.map(work, items), len(items), title)
    finally:
        pool.shutdown(cancel_futures=True)


def _track(items: Iterable[_T], total: int, title: str) -> Iterator[_T]:
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(items, title, total, console=console, transient=True)
        return
    started_s = logged_s = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() > logged_s + _LINE_PERIOD_S and done < total:
            logged_s = time.monotonic()
            minutes = (logged_s - started_s) / done * (total - done) / 60
            line = f"{title}: {done} of {total}, {minutes:.0f} min to go"
            _log.info(line, extra={"before_wait": True})
