"""One camera's frames in, results out. Replay and flight both run this."""

from dataclasses import dataclass
from enum import Enum, auto

from ringsight.capture.frame import Frame
from ringsight.perception.detections import NO_DETECTIONS, Detections
from ringsight.perception.detector import Detector
from ringsight.perception.head import InvalidOutput
from ringsight.stopwatch import Stopwatch
from ringsight.views.blank import BlankCheck
from ringsight.views.planner import Planner
from ringsight.views.rig import Rig


class Status(Enum):
    OK = auto()
    INFERENCE_FAILED = auto()
    BLIND = auto()
    DAMAGED = auto()
    FROZEN = auto()


@dataclass(frozen=True, slots=True)
class Result:
    status: Status
    detections: Detections = NO_DETECTIONS
    truncated: bool = False


class Pipeline:
    def __init__(self, rig: Rig, detector: Detector) -> None:
        self.rig, self.detector = rig, detector
        self.watch = Stopwatch()
        self._planner: Planner | None = None

    def perceive(self, frame: Frame) -> Result:
        self.watch.start()
        if frame.damaged:
            return Result(Status.DAMAGED)
        self.follow(frame)
        if frame.frozen:
            return Result(Status.BLIND if self._blank_check.is_blank(frame) else Status.FROZEN)
        try:
            detections, truncated = self.detector.detect(frame, self.watch)
        except InvalidOutput:
            return Result(Status.INFERENCE_FAILED)
        if not len(detections) and self._blank_check.is_blank(frame):
            return Result(Status.BLIND)
        return Result(Status.OK, detections, truncated)

    def follow(self, frame: Frame) -> None:
        """Lays the views out anew if the frame's size or lit field has changed."""
        planner = self.rig.planner_for(frame)
        if planner is not self._planner:
            self.detector.look_through(planner.layout(self.detector.size_px))
            self._planner, self._blank_check = planner, BlankCheck(planner.camera)
