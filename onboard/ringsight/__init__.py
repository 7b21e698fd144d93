"""Wide-angle perception for drones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ringsight.errors import RingsightError, Unavailable
    from ringsight.lensfiles.load import load_lens
    from ringsight.wire.client import Client

__all__ = ["Client", "RingsightError", "Unavailable", "load_lens"]

_HOMES = {
    "Client": "wire.client",
    "RingsightError": "errors",
    "Unavailable": "errors",
    "load_lens": "lensfiles.load",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that a subscriber or `--help` pays only for what it uses.
    if name not in _HOMES:
        raise AttributeError(f"module 'ringsight' has no attribute {name!r}")
    return getattr(import_module(f"ringsight.{_HOMES[name]}"), name)
