"""Ringsight's own lens file: a ring or circle as a data sheet and one frame describe it."""

from ringsight.errors import LensError
from ringsight.geometry.lens import Lens
from ringsight.geometry.radial import Ring
from ringsight.lensfiles.fields import Fields, numbers, pair, size, word

VERSION_KEY = "ringsight_lens"
_VERSION = 1
_KEYS = (VERSION_KEY, "model", "size_px", "center_px", "radii_px", "field_deg")


def read_native(document: Fields) -> Lens:
    (version,) = numbers(document, VERSION_KEY, 1)
    if version != _VERSION:
        raise LensError(f"it has format {version:g}, which needs a newer Ringsight")
    if unknown := [key for key in document if key not in _KEYS]:
        raise LensError(f"{unknown[0]} is none of {', '.join(_KEYS)}")
    if word(document, "model") != "ring":
        raise LensError("model must be ring")
    return Ring(
        size_px=size(document, "size_px"),
        center_px=pair(document, "center_px"),
        radii_px=pair(document, "radii_px"),
        field_deg=pair(document, "field_deg"),
    )
