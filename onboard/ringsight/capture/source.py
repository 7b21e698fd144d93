"""What a camera's `source` names, and how it is to be opened."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from ringsight.arrays import Size
from ringsight.capture.frame import Frame
from ringsight.capture.stream_clock import StreamClock
from ringsight.errors import ConfigError

# Frames as they come, and None now and then while there are none. It ends only by raising:
# SourceError if trying again may help, ConfigError if not.
Feed = Generator[Frame | None, None, None]

FormatName = Literal["mjpeg", "yuyv", "uyvy", "nv12", "yuv420", "bgr", "rgb", "grey"]
FIRST_FRAME_S = 5.0  # a camera that has not answered by then is tried anew
SOUND_FRAME_S = 12.0  # likewise; it allows for key frames, and for rtspsrc falling back to TCP


class Kind(Enum):
    V4L2 = "V4L2"
    CSI = "CSI"
    GSTREAMER = "GStreamer"
    STREAM = "network"
    FILE = "file"


def kind_of(text: str) -> Kind | None:
    scheme = re.match(r"([a-zA-Z][\w+.-]*)://", text)
    if scheme:
        schemes = {"csi": Kind.CSI, "rtsp": Kind.STREAM, "rtsps": Kind.STREAM, "udp": Kind.STREAM}
        return schemes.get(scheme[1])
    if re.match(r"\w[\w-]*(\s.*)?!\s*\w", text, re.DOTALL) and not re.search(
        r"![\w ]*\.\w+$", text
    ):
        return Kind.GSTREAMER
    if re.search(r"://|^\w+:\S+@", text):  # a mistyped address must not be shown as a file's name
        return None
    return Kind.V4L2 if re.match("/dev/(?!shm/)", text) else Kind.FILE


def without_secrets(text: str) -> str:
    """For logs and health, which others read."""
    text = re.sub(r"(?<=://)[^/]+@|(?<=://)\S+@|^\w+:\S+@", "***@", text)
    return re.sub(
        r"(?i)((?:pw|pwd|pass\w*|token|key|auth)\s*=\s*)(\"[^\"]*\"|[^\s&]+)", r"\1***", text
    )


@dataclass(frozen=True, kw_only=True)
class Source:
    text: str
    size_px: Size | None = None  # the mode that the user asked for
    fps: float | None = None
    format: FormatName | None = None
    calibrated_px: Size | None = None  # preferred, if they did not
    trust_stamps: bool = True
    rtsp_transport: str = "tcp"
    delay_s: float = 0.0
    stall_s: float = 0.5
    detect_frozen: bool = True
    stream_clock: StreamClock = field(default_factory=StreamClock)  # outlives connections

    @property
    def kind(self) -> Kind:
        kind = kind_of(self.text)
        if kind is None:
            raise ConfigError(
                f"the source {self} is of no known kind; give /dev/videoN, csi://N, rtsp://, "
                "udp://, a GStreamer pipeline or a video file"
            )
        return kind

    @property
    def is_one_way(self) -> bool:
        """The sender does not know when we listen, so its stamps run on."""
        return not re.search(r"rtsps?://|rtspsrc", self.text)

    @property
    def silence_s(self) -> float:
        """A connection that is silent for so long is made anew."""
        return 2 * self.stall_s

    def __str__(self) -> str:
        return without_secrets(" ".join(self.text.split()))
