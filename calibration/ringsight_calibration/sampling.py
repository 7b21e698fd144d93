"""Grey levels between pixels."""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from ringsight.arrays import Floats, Image


def smoothed(gray: Image, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(gray.astype(np.float32), (0, 0), sigma_px), np.float32)


def levels_at(picture: Floats, pixels: Floats) -> Floats:
    """Bilinear, and NaN outside. OpenCV 4's remap would round the positions to 1/32 pixel."""
    rows_columns = np.nan_to_num(pixels.reshape(-1, 2).T[::-1], nan=-9)
    levels = map_coordinates(picture, rows_columns, order=1, cval=np.nan)
    return np.asarray(levels).reshape(pixels.shape[:-1])
