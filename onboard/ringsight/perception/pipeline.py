"""One camera's frames in, results out. Replay and flight both run this."""

from abc import ABC, abstractmethod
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


class Viewing(ABC):
    """Keeps a network's views fitted to the camera, and frames that show nothing away from it."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.watch = Stopwatch()
        self._planner: Planner | None = None

    @abstractmethod
    def _look_through(self, planner: Planner) -> None: ...

    def follow(self, frame: Frame) -> None:
        """Lays the views out anew if the frame's size or lit field has changed."""
        planner = self.rig.planner_for(frame)
        if planner is not self._planner:
            self._look_through(planner)
            self._planner, self._blank_check = planner, BlankCheck(planner.camera)

    def _admit(self, frame: Frame) -> Status | None:
        """Begins a frame. Gives the reason if it is not to reach the network."""
        self.watch.start()
        if frame.damaged:
            return Status.DAMAGED
        self.follow(frame)
        if frame.frozen:
            return Status.BLIND if self._blank_check.is_blank(frame) else Status.FROZEN
        return None


class Pipeline(Viewing):
    def __init__(self, rig: Rig, detector: Detector) -> None:
        super().__init__(rig)
        self.detector = detector

    def _look_through(self, planner: Planner) -> None:
        self.detector.look_through(planner.layout(self.detector.size_px))

    def perceive(self, frame: Frame) -> Result:
        if refusal := self._admit(frame):
            return Result(refusal)
        try:
            detections, truncated = self.detector.detect(frame, self.watch)
        except InvalidOutput:
            return Result(Status.INFERENCE_FAILED)
        if not len(detections) and self._blank_check.is_blank(frame):
            return Result(Status.BLIND)
        return Result(Status.OK, detections, truncated)
