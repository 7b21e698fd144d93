"""What a V4L2 camera offers, and which of it to take."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from errno import errorcode
from fractions import Fraction

from ringsight.arrays import Size
from ringsight.capture import v4l2_abi as abi
from ringsight.capture.source import FormatName, Source
from ringsight.errors import SourceError
from ringsight.geometry.lens import is_rescale

# The cheapest to use first; grey last, as the networks know colour.
_NAMES: dict[bytes, FormatName] = {
    b"NV12": "nv12",
    b"YU12": "yuv420",
    b"YUYV": "yuyv",
    b"UYVY": "uyvy",
    b"BGR3": "bgr",
    b"RGB3": "rgb",
    b"MJPG": "mjpeg",
    b"JPEG": "mjpeg",
    b"GREY": "grey",
}
_USUAL_FPS = 30.0
_REMEDIES = {
    "ENOENT": "check the cable, and prefer a name under /dev/v4l/by-id",
    "ENODEV": "check the cable",
    "EIO": "check the cable and the camera's power",
    "EACCES": "add this user to the group video",
    "EBUSY": "stop the program that is using it",
    "ENOSPC": 'the USB bus is full; set format = "mjpeg" or a smaller size',
}


@dataclass(frozen=True)
class Mode:
    fourcc: bytes
    size_px: Size
    rate: Fraction | None  # None where the driver does not say

    @property
    def name(self) -> FormatName:
        return _NAMES[self.fourcc]

    def __str__(self) -> str:
        rate = f" at {float(self.rate):.4g}" if self.rate else ""
        return f"{self.name} {self.size_px[0]}x{self.size_px[1]}{rate}"


@contextmanager
def opened(source: Source) -> Iterator[int]:
    try:
        device = os.open(source.text, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            yield device
        finally:
            os.close(device)
    except OSError as error:
        remedy = _REMEDIES.get(errorcode.get(error.errno or 0, ""), "check that it is a camera")
        raise SourceError(f"{source} cannot be read ({error.strerror}); {remedy}") from None


def list_modes(device: int, source: Source) -> list[Mode]:
    abilities = abi.call(device, abi.QUERYCAP, abi.Capability())
    needed = abi.VIDEO_CAPTURE | abi.CAP_STREAMING
    if (abilities.device_caps or abilities.capabilities) & needed != needed:
        raise SourceError(
            f"{source} gives no single-plane video; try the camera's other /dev/video node, or "
            "a GStreamer pipeline with v4l2src"
        )
    formats = abi.listed(device, abi.ENUM_FMT, abi.FormatDescription, type=abi.VIDEO_CAPTURE)
    modes = [
        Mode(fourcc, size_px, rate)
        for code in (one.pixelformat for one in formats)
        if (fourcc := code.to_bytes(4, "little")) in _NAMES
        for size_px in _sizes(device, code, source)
        for rate in list(_rates(device, code, size_px, source)) or [None]
    ]
    if not modes:
        raise SourceError(
            f"{source} has no format that can be used as it is; for a Bayer sensor on a Jetson use "
            "csi://0, otherwise a GStreamer pipeline"
        )
    return modes


def _sizes(device: int, code: int, source: Source) -> Iterator[Size]:
    wanted = source.size_px or source.calibrated_px
    entries = list(abi.listed(device, abi.ENUM_FRAMESIZES, abi.FrameSize, pixel_format=code))
    if wanted and not entries:
        yield wanted
    for entry in entries:
        if entry.type == abi.DISCRETE:
            yield entry.values[0], entry.values[1]
            continue
        narrowest, widest, _, lowest, tallest, _ = entry.values
        fits = wanted and narrowest <= wanted[0] <= widest and lowest <= wanted[1] <= tallest
        yield wanted if wanted and fits else (widest, tallest)


def _rates(device: int, code: int, size_px: Size, source: Source) -> Iterator[Fraction | None]:
    fields = {"pixel_format": code, "width": size_px[0], "height": size_px[1]}
    for entry in abi.listed(device, abi.ENUM_FRAMEINTERVALS, abi.FrameInterval, **fields):
        if not entry.values[0]:
            continue
        fastest = Fraction(entry.values[1], entry.values[0])
        wanted = Fraction(source.fps or _USUAL_FPS).limit_denominator(1001)
        yield fastest if entry.type == abi.DISCRETE else min(fastest, wanted)


def choose_mode(modes: Sequence[Mode], source: Source) -> Mode:
    """What was asked for; then the lens's size or shape, 30 a second, and the cheapest format."""
    fitting = [
        mode
        for mode in modes
        if source.size_px in (None, mode.size_px)
        and source.format in (None, mode.name)
        and (not source.fps or not mode.rate or abs(mode.rate / source.fps - 1) < 0.02)
    ]
    if not fitting:
        raise SourceError(f"{source} has no such size, fps and format; it has {summary(modes)}")

    def merit(mode: Mode) -> tuple[float, ...]:
        lens_px, fps = source.calibrated_px, float(mode.rate or _USUAL_FPS)
        return (
            mode.size_px == lens_px,
            bool(lens_px and is_rescale(lens_px, mode.size_px)),
            mode.name != "grey",
            min(round(fps), _USUAL_FPS),
            mode.size_px[0] * mode.size_px[1],
            -round(fps),
            -list(_NAMES).index(mode.fourcc),
        )

    return max(fitting, key=merit)


def summary(modes: Sequence[Mode]) -> str:
    """Each format and size once, at its highest rate."""
    by_rate = sorted(modes, key=lambda mode: mode.rate or 0)
    fastest = {(mode.name, mode.size_px): mode for mode in by_rate}
    return ", ".join(str(fastest[key]) for key in sorted(fastest))
