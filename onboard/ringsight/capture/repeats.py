"""Tells a sensor that repeats one image from a scene in which nothing moves.

A live sensor's noise differs in every frame. A video encoder may discard it between key frames, so
in a compressed stream only key frames that agree, or a long wait, show that there is none.
"""

from collections import deque
from enum import Enum, auto

import cv2

from ringsight.capture.frame import Frame

_PROVEN_AFTER_NS = 500_000_000
_ASSUMED_AFTER_NS = 2_500_000_000  # cameras send a key frame at least every 2 s
_CODING_NOISE = 40  # grey levels between two encodings of one picture
_ASSUMED_SHARE, _PROVEN_SHARE = 0.9, 0.5  # of frames that equal the one before


class Verdict(Enum):
    NEW = auto()
    REPEAT = auto()  # the last frame again, so it must not count as a newer one
    FROZEN = auto()


class Repeats:
    def __init__(self) -> None:
        self._first: Frame | None = None  # since which nothing has moved

    def judge(self, frame: Frame) -> Verdict:
        if self._first is None or self._shows_life(frame, self._first):
            self._first = self._last = frame
            self._key = frame if frame.key else None
            self._keys_agree = self._frozen = False
            self._equals: deque[tuple[int, bool]] = deque()
            return Verdict.NEW
        equal = not _differ(frame, self._last)
        repeat = equal and frame.key and self._last.key
        self._last = frame
        if frame.key:
            self._keys_agree, self._key = self._key is not None, frame
        window_ns = _PROVEN_AFTER_NS if self._keys_agree else _ASSUMED_AFTER_NS
        self._equals.append((frame.captured_ns, equal))
        while self._equals[0][0] < frame.captured_ns - _ASSUMED_AFTER_NS:
            self._equals.popleft()
        share = sum(one for _, one in self._equals) / len(self._equals)
        self._frozen = frame.captured_ns - self._first.captured_ns >= window_ns and share >= (
            _PROVEN_SHARE if self._keys_agree or self._frozen else _ASSUMED_SHARE
        )
        return Verdict.FROZEN if self._frozen else Verdict.REPEAT if repeat else Verdict.NEW

    def _shows_life(self, frame: Frame, first: Frame) -> bool:
        # An encoder's rate control goes on changing a picture that is known to be frozen.
        known = self._frozen and self._keys_agree and not self._last.key
        if frame.key and self._key is not None and not known:
            return _differ(frame, self._key)
        return _differ(frame, first, _CODING_NOISE)


def _differ(a: Frame, b: Frame, tolerance: int = 0) -> bool:
    if (a.pixel_format, a.size_px) != (b.pixel_format, b.size_px):
        return True
    # A few rows nearly always settle it.
    return any(
        cv2.norm(a.planes[0][::step], b.planes[0][::step], cv2.NORM_INF) > tolerance
        for step in (32, 1)
    )
