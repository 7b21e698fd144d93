"""Scores the demo's results against the ground truth, and draws them on their frames."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from ringsight import bundled
from ringsight.arrays import Image
from ringsight.capture.footage import VideoFile
from ringsight.capture.frame import Frame
from ringsight.config import build_setup, load_config
from ringsight.drawing.overlay import Overlay
from ringsight.drawing.segment_overlay import Tinter
from ringsight.drawing.video_writer import VideoWriter
from ringsight.wire.results import Seen
from ringsight.wire.segmented import Segmented
from ringsight_simulation.demo.subscriber import MessagePair
from ringsight_simulation.grading import Grades
from ringsight_simulation.truth_file import TruthFile


class LapReview:
    def __init__(self, lap: list[MessagePair], truths: TruthFile) -> None:
        self._lap, self._truths, self._clip = lap, truths, VideoFile(bundled.CLIP)
        config = load_config(bundled.CONFIG)
        assert config.detector.input_size is not None
        planner = build_setup(config.cameras[bundled.CAMERA]).planner_for(next(iter(self._clip)))
        self._layout = planner.layout(config.detector.input_size)
        self._ring, self._strip = Overlay(), Overlay()

    def grades(self) -> Grades:
        grades, truths, tinter = Grades(), self._truths, Tinter.of_camera(self._layout.camera)
        for detections, _ in self._lap:
            grades.add_detections(
                Seen.from_message(detections), truths[detections.frame % len(truths)]
            )
        for number, labels in {labels.frame: labels for _, labels in self._lap}.items():
            grades.add_labels(
                tinter.class_ids(Segmented.from_message(labels)), truths[number % len(truths)]
            )
        return grades

    def write_video(self, path: Path) -> None:
        """Writes the lap with its results drawn, without the frames that the service skipped."""
        first_ns = self._lap[0][0].header.captured_ns
        with closing(VideoWriter(path, self._clip.frames_per_s)) as video:
            for frame, results in self._frames():
                video.write(self._draw(frame, results), results[0].header.captured_ns - first_ns)

    def picture(self) -> Image:
        """Draws the clip's earliest frame that both networks took, if there is one."""
        results = min(
            self._lap,
            key=lambda both: (both[0].frame != both[1].frame, both[0].frame % len(self._truths)),
        )
        frame = next(itertools.islice(self._clip, results[0].frame % len(self._truths), None))
        return self._draw(frame, results)

    def _frames(self) -> Iterator[tuple[Frame, MessagePair]]:
        first, count = self._lap[0][0].frame, len(self._truths)
        by_number = {results[0].frame: results for results in self._lap}
        looped = itertools.chain(self._clip, self._clip)
        for number, frame in zip(range(first - first % count, first + count), looped, strict=False):
            if number in by_number:
                yield frame, by_number[number]

    def _draw(self, frame: Frame, results: MessagePair) -> Image:
        """Draws the camera's ring, and beside it the detector's panorama in two halves."""
        layout = self._layout
        ring = self._ring.draw(frame, results, [layout, layout])[: frame.size_px[1]]
        halves = np.vstack(
            np.hsplit(self._strip.preview(frame, results[0], layout, layout.size_px[0]), 2)
        )
        return np.hstack([cv2.resize(ring, (len(halves), len(halves))), halves])
