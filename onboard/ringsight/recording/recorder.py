"""Records on threads of its own. Nothing that happens to it reaches the perception."""

import logging
import queue
import threading
import time
from collections.abc import Callable

import cv2

from ringsight.capture.frame import Frame
from ringsight.config import RecordConfig
from ringsight.errors import OutputError, first_line
from ringsight.perception.pipeline import Status
from ringsight.recording.writer import Entry, FlightWriter
from ringsight.service.messages import header_for
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import FRAMES_PREFIX, PREVIEW_PREFIX
from ringsight.wire.sockets import Message

_log = logging.getLogger(__name__)

_FLUSH_S = 0.4
_CLOSE_S = 0.8
_MOST_QUEUED_BYTES = 64 << 20
_MOST_QUEUED_FRAMES = 4


class Recorder:
    def __init__(self, config: RecordConfig, stamp: Callable[[pb.Header], None]) -> None:
        self._config, self._stamp = config, stamp
        # Fixed once, so that a step of the wall clock cannot reorder the file.
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._entries: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._frames: queue.Queue[tuple[str, int, Frame, pb.Pose]] = queue.Queue(
            _MOST_QUEUED_FRAMES
        )
        self._last_numbers: dict[str, int] = {}
        self._counting = threading.Lock()
        self._queued_bytes = self._size_bytes = self._dropped = 0
        self._active, self._detail = True, ""
        self._writing = threading.Thread(target=self._write, name="recorder", daemon=True)
        self._writing.start()
        if config.frames:
            threading.Thread(target=self._encode, name="encoder", daemon=True).start()

    def add(self, topic: str, message: Message, payload: bytes) -> None:
        if not self._active or topic.startswith(PREVIEW_PREFIX):
            return
        # Frames give way first: results are small, and matter more.
        limit = _MOST_QUEUED_BYTES // (2 if isinstance(message, pb.CameraFrame) else 1)
        with self._counting:
            if self._queued_bytes + len(payload) > limit:
                self._dropped += 1
                return
            self._queued_bytes += len(payload)
        header, kind = message.header, message.DESCRIPTOR.full_name
        time_ns = max(0, self._epoch_ns + header.published_ns)
        self._entries.put(Entry(topic, kind, payload, header.sequence, time_ns))

    def add_frame(self, camera: str, number: int, frame: Frame, pose: pb.Pose) -> None:
        """Each once, though several networks take it."""
        with self._counting:
            if self._active and self._config.frames and number > self._last_numbers.get(camera, -1):
                self._last_numbers[camera] = number
                try:
                    self._frames.put_nowait((camera, number, frame, pose))
                except queue.Full:
                    self._dropped += 1

    def _encode(self) -> None:
        settings = [cv2.IMWRITE_JPEG_QUALITY, self._config.jpeg_quality]
        while True:
            camera, number, frame, pose = self._frames.get()
            status = (
                Status.DAMAGED if frame.damaged else Status.FROZEN if frame.frozen else Status.OK
            )
            message = pb.CameraFrame(
                header=header_for(frame, status),
                camera=camera,
                frame=number,
                pose=pose if pose.attitude else None,
                jpeg=cv2.imencode(".jpg", frame.to_bgr(), settings)[1].tobytes(),
            )
            self._stamp(message.header)
            self.add(FRAMES_PREFIX + camera, message, message.SerializeToString())

    def _write(self) -> None:
        writer = None
        try:
            writer = FlightWriter(self._config)
            self._write_until_closed(writer)
            writer.close()
        except Exception as error:
            known = isinstance(error, OutputError)
            self._detail = str(error) if known else f"{self._config.folder}: {first_line(error)}"
            _log.warning("the recording has stopped: %s", self._detail)
            if writer:
                writer.abandon()
        self._active = False
        self._entries = queue.SimpleQueue()

    def _write_until_closed(self, writer: FlightWriter) -> None:
        flushed_s = time.monotonic()
        while True:
            try:
                entry = self._entries.get(timeout=_FLUSH_S / 4)
            except queue.Empty:
                pass
            else:
                if entry is None:
                    return
                writer.add(entry)
                self._size_bytes = writer.size_bytes
                with self._counting:
                    self._queued_bytes -= len(entry.payload)
            if time.monotonic() - flushed_s >= _FLUSH_S:
                writer.flush()
                flushed_s = time.monotonic()

    def health(self) -> pb.RecordingHealth:
        return pb.RecordingHealth(
            active=self._active,
            detail=self._detail,
            size_bytes=self._size_bytes,
            dropped=self._dropped,
        )

    def close(self) -> None:
        self._entries.put(None)
        self._writing.join(_CLOSE_S)
