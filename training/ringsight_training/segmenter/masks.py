"""Reads masks however they were saved: grey, 16-bit, with a palette, or in colour."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from ringsight.arrays import Ints
from ringsight.errors import first_line
from ringsight_training.errors import DataError

_MOST_COLORS = 1024


@dataclass(frozen=True, slots=True)
class Shade:
    """One value in a mask, as an index and as a colour. It may make sense as only one of them."""

    index: int | None
    color: str | None  # as #RRGGBB


@dataclass(frozen=True, slots=True)
class Mask:
    shades: list[Shade]
    pixel_counts: list[int]
    shade_ids: Ints  # (height, width)


def color_name(red: int, green: int, blue: int) -> str:
    return f"#{red:02X}{green:02X}{blue:02X}"


def read_mask(path: Path) -> Mask:
    try:
        with PIL.Image.open(path) as file:
            if file.format == "JPEG":
                raise DataError(f"mask {path} is a JPEG, which blurs labels; export it as PNG")
            picture = file.convert("L") if file.mode in ("1", "LA") else file
            if len(picture.getbands()) > 1:
                return _from_colors(picture, path)
            values = np.asarray(picture)
            palette = picture.getpalette() if picture.mode == "P" else None
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"mask {path} is unreadable ({first_line(error)}); replace it") from None
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 0xFFFF:
        raise DataError(f"mask {path} holds other values than 0 to 65535; save it as an 8-bit PNG")
    counts = np.bincount(values.ravel())
    used = np.flatnonzero(counts).tolist()
    shades = _palette_shades(used, palette) if palette else [_grey(level) for level in used]
    shade_ids = np.asarray(np.cumsum(counts > 0, dtype=np.int32) - 1)[values]
    return Mask(shades, counts[used].tolist(), shade_ids)


def _grey(level: int) -> Shade:
    return Shade(level, color_name(level, level, level) if level < 256 else None)


def _palette_shades(used: list[int], palette: list[int]) -> list[Shade]:
    colors = np.zeros((256, 3), int)
    colors.flat[: len(palette)] = palette
    if (colors == colors[:, :1]).all():  # a grey image that an optimiser has repacked
        return [_grey(int(colors[index, 0])) for index in used]
    return [Shade(index, color_name(*colors[index])) for index in used]


def _from_colors(picture: PIL.Image.Image, path: Path) -> Mask:
    packed = np.asarray(picture.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
    # Masks are long runs of one colour, so only the start of each run has to be sorted.
    starts = np.flatnonzero(np.diff(packed.ravel(), prepend=np.uint32(1 << 24)))
    colors, run_ids = np.unique(packed.ravel()[starts], return_inverse=True)
    if len(colors) > _MOST_COLORS:
        raise DataError(f"mask {path} has {len(colors)} colours; save it without smoothing")
    lengths = np.diff(starts, append=packed.size)
    channels = [(color & 255, color >> 8 & 255, color >> 16) for color in colors.tolist()]
    shades = [Shade(rgb[0] if len(set(rgb)) == 1 else None, color_name(*rgb)) for rgb in channels]
    counts = np.bincount(run_ids, lengths).astype(int).tolist()
    return Mask(shades, counts, np.repeat(run_ids.astype(np.int32), lengths).reshape(packed.shape))
