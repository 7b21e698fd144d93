"""Pictures that show when they were made: a red patch whose place is the monotonic clock."""

import numpy as np

SIZE_PX = (320, 256)
FPS = 25
PERIOD_NS = 10**9 // FPS
_COLUMNS, _ROWS, _STEP_PX, _PATCH_PX = 32, 24, 8, 24
_FIRST_CENTER_PX = 16 + (_PATCH_PX - 1) / 2


def picture(tick):
    """Of the time `tick * PERIOD_NS`."""
    image = np.full((SIZE_PX[1], SIZE_PX[0], 3), 150, np.uint8)
    image[-8:] = 20
    x, y = (16 + _STEP_PX * n for n in (tick % _COLUMNS, tick // _COLUMNS % _ROWS))
    image[y : y + _PATCH_PX, x : x + _PATCH_PX] = (0, 0, 255)
    return image


def made_ns(center_px, before_ns):
    """When the picture with the patch at `center_px` was made, within the last half minute."""
    column, row = (round((value - _FIRST_CENTER_PX) / _STEP_PX) for value in center_px)
    now = before_ns // PERIOD_NS
    return (now - (now - column - _COLUMNS * row) % (_COLUMNS * _ROWS)) * PERIOD_NS
