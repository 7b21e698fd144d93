"""Reads a recording, also one that a crash or a full disk has cut."""

import logging
import struct
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import zstandard
from google.protobuf.message import DecodeError
from mcap.exceptions import McapError
from mcap.records import Channel
from mcap.records import Message as Record
from mcap.stream_reader import StreamReader

from ringsight.capture.frame import Frame
from ringsight.errors import SourceError
from ringsight.files import require_file
from ringsight.recording.folder import flights_in, parts_in
from ringsight.telemetry.pose import AircraftPose
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import (
    SCHEMA_VERSION,
)
from ringsight.wire.sockets import Message, message_type

_log = logging.getLogger(__name__)

_MAGIC = b"\x89MCAP0\r\n"
_POSES_KEPT = 4
_MAX_RECORD_BYTES = 1 << 30


def find_recording(path: Path) -> "Recording | None":
    """Opens a flight's folder or one of its parts. Returns None for other footage."""
    if not path.is_dir():
        if path.suffix.lower() != ".mcap":
            return None
        require_file(path, "recording", SourceError)
        with path.open("rb") as file:
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise SourceError(f"{path} is no MCAP file; check the path")
        return Recording(path, [path])
    if parts := parts_in(path):
        return Recording(path, parts)
    flights = flights_in(path)
    if len(flights) > 1:
        raise SourceError(f"{path} holds {len(flights)} flights; give one, such as {flights[-1]}")
    return Recording(path, parts_in(flights[0])) if flights else None


class Recording:
    def __init__(self, name: Path, paths: list[Path]) -> None:
        self.name, self.paths = name, paths

    def messages(self, *, warn: bool = True) -> Iterator[tuple[str, Message]]:
        """Yields each topic and message, in the order in which they were written."""
        for path in self.paths:
            for topic, payload in _records(path, warn):
                kind = message_type(topic)
                try:
                    message = kind.FromString(payload) if kind else None
                except DecodeError:
                    message = None
                if message is None or not message.header.schema_version:
                    continue  # another program's
                if message.header.schema_version != SCHEMA_VERSION:
                    raise SourceError(f"{path} is in a newer format; upgrade Ringsight")
                yield topic, message

    def had_telemetry(self) -> bool:
        reports = (one for _, one in self.messages(warn=False) if isinstance(one, pb.Health))
        return next(reports, pb.Health()).HasField("telemetry")

    def cameras(self) -> list[str]:
        for _, message in self.messages(warn=False):
            if isinstance(message, pb.Info | pb.Health):
                return [camera.name for camera in message.cameras]
        raise SourceError(f"{self.name} holds no flight of Ringsight's; check the path")


def _records(path: Path, warn: bool) -> Iterator[tuple[str, bytes]]:
    topics: dict[int, str] = {}
    with path.open("rb") as file:
        reader = StreamReader(file, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES)
        try:
            for record in reader.records:
                if isinstance(record, Channel):
                    topics[record.id] = record.topic
                elif isinstance(record, Record):
                    yield topics.get(record.channel_id, ""), record.data
        except (McapError, ValueError, struct.error, zstandard.ZstdError, MemoryError):
            if warn:
                left = path.stat().st_size - file.tell()
                what = (
                    f"is damaged, and its last {left} bytes are lost" if left else "was cut short"
                )
                _log.warning("%s %s: all before that was read", path, what)


def _read_pose(message: pb.Pose) -> AircraftPose | None:
    if len(message.attitude) != 4:
        return None
    has_place = message.HasField("latitude_deg")
    return AircraftPose(
        np.array(message.attitude),
        message.height_m if message.HasField("height_m") else None,
        (message.latitude_deg, message.longitude_deg) if has_place else None,
    )


class RecordedFrames:
    """One camera's frames, as footage."""

    frames_per_s = 25.0  # only a video's nominal rate: each frame has its own time
    frame_count = None

    def __init__(self, recording: Recording, camera: str) -> None:
        self._recording, self._camera, self.paths = recording, camera, recording.paths
        self._poses: deque[tuple[int, AircraftPose | None]] = deque(maxlen=_POSES_KEPT)

    def pose_at(self, captured_ns: int) -> AircraftPose | None:
        """Returns the pose of a recent frame. Another thread may be reading the next one."""
        return dict(self._poses.copy()).get(captured_ns)

    def __iter__(self) -> Iterator[Frame]:
        first_ns = None
        for _, message in self._recording.messages():
            if not isinstance(message, pb.CameraFrame) or message.camera != self._camera:
                continue
            header = message.header
            first_ns = header.captured_ns if first_ns is None else first_ns
            picture = cv2.imdecode(np.frombuffer(message.jpeg, np.uint8), cv2.IMREAD_COLOR)
            if picture is None:
                raise SourceError(f"frame {message.frame} of {self._recording.name} is no JPEG")
            self._poses.append((header.captured_ns - first_ns, _read_pose(message.pose)))
            yield Frame(
                (picture,),
                captured_ns=header.captured_ns - first_ns,
                damaged=header.status == pb.STATUS_DAMAGED,
                frozen=header.status == pb.STATUS_FROZEN,
            )
        if first_ns is None:
            raise SourceError(
                f"{self._recording.name} has no frames of {self._camera}; replay its messages with "
                "--republish, and set frames = true under [record] for later flights"
            )
