"""Pictures for viewers: made only while one subscribes, and within a small share of one core."""

import logging
import threading
import time
from collections import defaultdict

import cv2
import numpy as np

from ringsight.arrays import Image
from ringsight.drawing.overlay import Overlay
from ringsight.outputs.messages import to_message
from ringsight.pipeline.result import Result
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import PREVIEW_PREFIX
from ringsight.wire.publisher import Publisher

_log = logging.getLogger(__name__)

_WIDTH_PX = 1024
_JPEG_QUALITY = 75
_SHARE_OF_A_CORE = 0.025
_MIN_PAUSE_S, _MAX_PAUSE_S = 0.15, 1.0


class PreviewSink:
    def __init__(self, publisher: Publisher, close_timeout_s: float | None = None) -> None:
        """Python's own exit aborts during a picture, so only flight may give a timeout."""
        self._publisher, self._close_timeout_s = publisher, close_timeout_s
        self._newest: dict[str, dict[str, Result]] = defaultdict(dict)  # by camera and role
        self._overlays: dict[tuple[str, str], Overlay] = defaultdict(Overlay)
        self._arrived, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="previews", daemon=True)
        self._thread.start()

    def send(self, result: Result) -> None:
        if not self._publisher.is_wanted(PREVIEW_PREFIX + result.camera):
            self._newest.pop(result.camera, None)
        elif result.frame:
            self._newest[result.camera][result.network.role] = result
            self._arrived.set()

    def _run(self) -> None:
        while self._arrived.wait() and not self._closed.is_set():
            self._arrived.clear()
            began_s = time.thread_time()
            try:
                for by_role in self._newest.copy().values():
                    if results := [result for _, result in sorted(by_role.copy().items())]:
                        self._publish(results)
            except Exception as error:  # a picture must not end a flight
                _log.warning("there will be no more previews: %r", error)
                return
            pause_s = (time.thread_time() - began_s) / _SHARE_OF_A_CORE
            self._closed.wait(min(max(pause_s, _MIN_PAUSE_S), _MAX_PAUSE_S))

    def _publish(self, results: list[Result]) -> None:
        picture = np.vstack([self._draw(result) for result in results])
        jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
        oldest = to_message(min(results, key=lambda result: result.captured_ns))
        preview = pb.CameraFrame(
            header=oldest.header, camera=oldest.camera, frame=oldest.frame, jpeg=jpeg.tobytes()
        )
        self._publisher.send(PREVIEW_PREFIX + oldest.camera, preview)

    def _draw(self, result: Result) -> Image:
        assert result.frame
        assert result.layout
        overlay = self._overlays[result.camera, result.network.role]
        return overlay.preview(result.frame, to_message(result), result.layout, _WIDTH_PX)

    def close(self) -> None:
        self._closed.set()
        self._arrived.set()
        self._thread.join(self._close_timeout_s)
