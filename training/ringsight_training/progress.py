"""A progress bar that keeps out of logs."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

_T = TypeVar("_T")


def with_progress(items: Iterable[_T], title: str) -> Iterable[_T]:
    console = Console(stderr=True)
    return track(items, title, console=console, transient=True) if console.is_terminal else items
