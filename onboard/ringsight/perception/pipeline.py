"""One camera's frames in, results out. Replay and flight both run this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ringsight.arrays import Floats
from ringsight.capture.frame import Frame
from ringsight.perception.detections import (
    NO_DETECTIONS,
    NOTHING_FAINT,
    Detections,
    LowScoreCandidates,
)
from ringsight.perception.detector import Detector
from ringsight.perception.head import InvalidOutput
from ringsight.stopwatch import Stopwatch
from ringsight.telemetry.pose import Pose
from ringsight.views.blank import BlankCheck
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.planner import Planner
from ringsight.views.stabilizer import tilt_for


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
    faint: LowScoreCandidates = NOTHING_FAINT


class Viewing(ABC):
    """Keeps a network's views fitted to the camera, and frames that show nothing away from it."""

    def __init__(self, setup: CameraSetup) -> None:
        self.setup = setup
        self.watch = Stopwatch()
        self._planner: Planner | None = None

    @abstractmethod
    def _look_through(self, planner: Planner) -> None: ...

    @abstractmethod
    def _aim(self, level_from_body: Floats) -> None: ...

    def follow(self, frame: Frame) -> None:
        """Lays the views out anew if the frame's size or lit field has changed."""
        planner = self.setup.planner_for(frame)
        if planner is not self._planner:
            self._look_through(planner)
            self._planner, self._blank_check = planner, BlankCheck(planner.camera)

    def _admit(self, frame: Frame, pose: Pose | None) -> Status | None:
        """Begins a frame. Gives the reason if it is not to reach the network."""
        self.watch.start()
        if frame.damaged:
            return Status.DAMAGED
        self.follow(frame)
        if frame.frozen:
            return Status.BLIND if self._blank_check.is_blank(frame) else Status.FROZEN
        if self.setup.level_rad:
            self._aim(tilt_for(pose.ned_from_body, self.setup.level_rad) if pose else np.eye(3))
            self.watch.lap("level")
        return None


class Pipeline(Viewing):
    def __init__(self, setup: CameraSetup, detector: Detector) -> None:
        super().__init__(setup)
        self.detector = detector

    def _look_through(self, planner: Planner) -> None:
        layout = planner.layout(self.detector.size_px)
        self.detector.look_through(layout, levelled=planner.is_stabilized)

    def _aim(self, level_from_body: Floats) -> None:
        self.detector.aim(level_from_body)

    def perceive(self, frame: Frame, pose: Pose | None = None) -> Result:
        if refusal := self._admit(frame, pose):
            return Result(refusal)
        try:
            found = self.detector.detect(frame, self.watch)
        except InvalidOutput:
            return Result(Status.INFERENCE_FAILED)
        if not len(found.detections) and self._blank_check.is_blank(frame):
            return Result(Status.BLIND)
        return Result(Status.OK, *found)
