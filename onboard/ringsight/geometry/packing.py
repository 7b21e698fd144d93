"""Shelf packing of rectangles."""

from collections.abc import Iterable, Sequence


def pack_rectangles(
    sizes: Iterable[Sequence[int]], width: int, gap: int
) -> tuple[list[tuple[int, int]], int]:
    """Packs (width, height) sizes in rows. Returns their top-left corners and the height used."""
    corners = []
    x = y = bottom = 0
    for item_width, item_height in sizes:
        if x and x + item_width > width:
            x, y = 0, bottom + gap
        corners.append((x, y))
        x += item_width + gap
        bottom = max(bottom, y + item_height)
    return corners, bottom
