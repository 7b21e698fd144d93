"""Pictures for viewers: made only while one subscribes, and within a small share of one core."""

import logging
import threading
import time
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from ringsight.capture.frame import Frame
from ringsight.drawing.overlay import Overlay
from ringsight.views.layout import Layout
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.framing import PREVIEW_PREFIX
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import ResultMessage

_log = logging.getLogger(__name__)

_WIDTH_PX = 1024
_JPEG_QUALITY = 75
_SHARE_OF_A_CORE = 0.025
_LEAST_PAUSE_S, _LONGEST_PAUSE_S = 0.15, 1.0


class _Offer(NamedTuple):
    frame: Frame
    message: ResultMessage
    layout: Layout


class Previews:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._offers: dict[str, dict[str, _Offer]] = defaultdict(dict)
        self._overlays: dict[tuple[str, str], Overlay] = defaultdict(Overlay)
        self._offered, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="previews", daemon=True)
        self._thread.start()

    def offer(self, network: str, frame: Frame, message: ResultMessage, layout: Layout) -> None:
        if self._publisher.is_wanted(PREVIEW_PREFIX + message.camera):
            self._offers[message.camera][network] = _Offer(frame, message, layout)
            self._offered.set()
        else:
            self._offers.pop(message.camera, None)

    def _run(self) -> None:
        while self._offered.wait() and not self._closed.is_set():
            self._offered.clear()
            began_s = time.thread_time()
            try:
                for camera, offers in self._offers.copy().items():
                    self._send(camera, sorted(offers.copy().items()))
            except Exception as error:  # a picture must not end a flight
                _log.warning("there will be no more previews: %r", error)
                return
            pause_s = (time.thread_time() - began_s) / _SHARE_OF_A_CORE
            self._closed.wait(min(max(pause_s, _LEAST_PAUSE_S), _LONGEST_PAUSE_S))

    def _send(self, camera: str, offers: list[tuple[str, _Offer]]) -> None:
        if not offers:
            return
        panels = [self._overlays[camera, name].preview(*offer, _WIDTH_PX) for name, offer in offers]
        jpeg = cv2.imencode(".jpg", np.vstack(panels), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
        oldest = min((offer.message for _, offer in offers), key=lambda m: m.header.captured_ns)
        preview = pb.CameraFrame(
            header=oldest.header, camera=camera, frame=oldest.frame, jpeg=jpeg.tobytes()
        )
        self._publisher.send(PREVIEW_PREFIX + camera, preview)

    def close(self, wait_s: float | None = None) -> None:
        """Python's own exit aborts if a picture is still being made, so only flight may hurry."""
        self._closed.set()
        self._offered.set()
        self._thread.join(wait_s)
