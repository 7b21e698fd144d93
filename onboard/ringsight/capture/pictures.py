"""FFmpeg's pictures as frames: upright, in their true colours, and seldom copied."""

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from ringsight.arrays import Image
from ringsight.capture.frame import (
    BT601,
    BT709,
    BT2020,
    SMPTE240,
    Frame,
    PixelFormat,
    YuvColors,
    plane_in,
)

_DIRECT_FORMATS = {"yuv420p": PixelFormat.I420, "nv12": PixelFormat.NV12}
_WEIGHTS_BY_COLORSPACE = {1: BT709, 7: SMPTE240, 9: BT2020, 10: BT2020}  # FFmpeg's codes
_FULL_RANGE = 2


def to_frame(picture: av.VideoFrame, captured_ns: int, damaged: bool) -> Frame:
    name, key = picture.format.name, bool(picture.key_frame)
    colors = YuvColors(
        _WEIGHTS_BY_COLORSPACE.get(picture.colorspace, BT601),
        full_range=picture.color_range == _FULL_RANGE or name.startswith("yuvj"),
    )
    orientation = _orientation(picture)
    is_422 = name in ("yuv422p", "yuvj422p")  # as webcams' MJPEG is
    pixel_format = PixelFormat.I420 if is_422 else _DIRECT_FORMATS.get(name.replace("yuvj", "yuv"))
    # Turning an odd-sized picture would move its chroma against its luma.
    if pixel_format is None or picture.width % 2 or picture.height % 2:
        pixel_format, is_422 = PixelFormat.BGR, False
        picture = picture.reformat(format="bgr24")
    planes: list[Image] = []
    shapes = pixel_format.plane_shapes((picture.width, picture.height))
    for plane, shape in zip(picture.planes, shapes, strict=True):
        if is_422 and planes:
            pixels = halve_rows(plane_in(plane, (2 * shape[0], *shape[1:]), plane.line_size))
        else:
            pixels = plane_in(plane, shape, plane.line_size)
        planes.append(_turned(pixels, orientation))
    return Frame(tuple(planes), pixel_format, colors, captured_ns, damaged, key=key)


def halve_rows(chroma: Image) -> Image:
    """4:2:2 to 4:2:0."""
    mean = cv2.addWeighted(chroma[:-1:2], 0.5, chroma[1::2], 0.5, 0)
    return mean.reshape(-1, *chroma.shape[1:])


def _orientation(picture: av.VideoFrame) -> tuple[int, int, int, int]:
    """a, b, c, d of the display matrix, which shows (x, y) at (a x + c y, b x + d y)."""
    # Before PyAV 18, `picture.side_data` ties a cycle that keeps every frame in memory.
    matrix = SideDataContainer(picture).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1, 0, 0, 1
    a, b, c, d = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()
    return a, b, c, d


def _turned(pixels: Image, orientation: tuple[int, int, int, int]) -> Image:
    a, b, c, d = orientation
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    elif a > 0 and d > 0:
        return pixels
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
