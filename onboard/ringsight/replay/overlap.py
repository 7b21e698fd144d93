"""Lets decoding, the networks and the video of a replay work at the same time."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")


@contextmanager
def ahead(items: Iterator[_T]) -> Iterator[Iterator[_T]]:
    """The same items and errors, each fetched while the one before is in use."""

    def fetched() -> Iterator[_T]:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

    with ThreadPoolExecutor(1, "decoding") as pool:
        yield fetched()


@contextmanager
def behind() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Does jobs in order, one behind. A job's error is raised by the next call, or at the end."""
    last: Future[None] | None = None

    def submit(job: Callable[[], None]) -> None:
        nonlocal last
        if last:
            last.result()
        last = pool.submit(job)

    with ThreadPoolExecutor(1, "writing") as pool:
        yield submit
        if last:
            last.result()
