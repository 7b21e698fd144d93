"""What both ends of the link must agree on."""

from functools import cache
from pathlib import Path
from socket import gethostname

SCHEMA_VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5590"
INFO_TOPIC = "info"
DETECTIONS_PREFIX = "detections/"


def prefix_of(topic: str) -> bytes:
    """The NUL keeps a subscriber to cam1 from also getting cam10."""
    return topic.encode() + b"\0"


def payload_of(frame: bytes) -> bytes:
    return frame.partition(b"\0")[2]


@cache
def clock_id() -> str:
    """Equal for all processes that share a monotonic clock, in containers too."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else gethostname()
