"""What both ends of the link must agree on."""

from functools import cache
from pathlib import Path
from socket import gethostname

SCHEMA_VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5590"
INFO_TOPIC = "info"
HEALTH_TOPIC = "health"
DETECTIONS_PREFIX = "detections/"
SEGMENTS_PREFIX = "segments/"
PREVIEW_PREFIX = "preview/"
CLOCK_PREFIX = "clock/"
FRAMES_PREFIX = "frames/"


def prefix_of(topic: str) -> bytes:
    """The NUL keeps a subscriber to cam1 from also getting cam10."""
    return topic.encode() + b"\0"


def payload_of(frame: bytes) -> bytes:
    return frame.partition(b"\0")[2]


@cache
def clock_id() -> str:
    """Equal for all processes that share a monotonic clock, in containers too."""
    boot_id, offsets = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/timens_offsets")
    name = boot_id.read_text().strip() if boot_id.exists() else gethostname()
    # A time namespace shares the boot, but shifts the clock.
    shift = offsets.read_text().split()[1:3] if offsets.exists() else ["0", "0"]
    return name if shift == ["0", "0"] else "/".join([name, *shift])
