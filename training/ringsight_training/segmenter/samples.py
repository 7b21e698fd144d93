"""Labelled images as the network will get them in flight."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ringsight.arrays import Image, Size
from ringsight.capture.frame import Frame
from ringsight.errors import ConfigError
from ringsight.runtime.cpu_sampler import CpuSampler
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner, TrainingDomain, round_up_to_stride
from ringsight.views.table import UNSEEN, build_table
from ringsight_training.lit_field import planner_after
from ringsight_training.segmenter.classes import IGNORED, ClassList
from ringsight_training.segmenter.folders import Pair
from ringsight_training.segmenter.source import Source
from ringsight_training.segmenter.survey import Survey, read_pair
from ringsight_training.thin import with_thin_classes


@dataclass(frozen=True, slots=True)
class Sample:
    picture: Image  # BGR
    labels: Image
    thin_ids: Sequence[int] = ()


class _Unfolding:
    def __init__(self, layout: Layout) -> None:
        table = build_table(layout)
        self._sampler = CpuSampler(table)
        self._nearest = np.rint(table.positions).astype(np.int16)
        self._unseen = table.levels == UNSEEN

    def __call__(self, sample: Sample) -> Sample:
        labels: Image = cv2.remap(
            sample.labels, self._nearest, None, cv2.INTER_NEAREST, borderValue=(IGNORED,)
        )
        labels = with_thin_classes(labels, sample.labels, sample.thin_ids, self._coverage)
        labels[self._unseen] = IGNORED
        return Sample(self._sampler.unfold(Frame((sample.picture,))), labels, sample.thin_ids)

    def _coverage(self, mask: Image) -> Image:
        unfolded = self._sampler.unfold(Frame((cv2.merge([mask] * 3),)))
        return np.where(self._unseen, np.uint8(0), unfolded[..., 0])


class Samples:
    """With a lens, the images are that camera's frames, and are unfolded with their masks."""

    def __init__(self, found: Survey, classes: ClassList, source: Source) -> None:
        setup, size_px, panoramas = source.setup, source.size_px, source.panoramas
        self._classes, self._thin_ids = classes, classes.thin_ids(source.thin)
        self._unfoldings: dict[Size, _Unfolding] = {}
        self.domain: TrainingDomain = "panoramas" if panoramas else "images"
        self.wraps = panoramas
        sizes = sorted({contents.size_px for contents in found.values()}, key=max)
        self.size_px = size_px or sizes[-1]
        self._is_resized = bool(size_px or panoramas or setup.lens or setup.mask is not None)
        if panoramas and setup.lens:
            raise ConfigError("ready-made panoramas have no lens; leave out --panoramas or --lens")
        if not self._is_resized:
            return
        planners = [_planner(setup, found, size) for size in sizes]
        self.size_px = size_px or planners[-1].segmenter_size(sizes[-1], self.domain)
        self.wraps = planners[-1].is_full_turn(self.domain)
        if setup.lens and setup.views != "raw":
            self.domain = "views"
        for size, planner in zip(sizes, planners, strict=True):
            layout = planner.segmenter_layout(
                round_up_to_stride(self.size_px), self.domain, self.wraps
            )
            self._unfoldings[size] = _Unfolding(layout)

    def size_of(self, image_px: Size) -> Size:
        return self.size_px if self._is_resized else image_px

    def read(self, pair: Pair) -> Sample:
        image, mask = read_pair(pair)
        sample = Sample(image, self._classes.labels_of(mask, pair.mask), self._thin_ids)
        unfolding = self._unfoldings.get((image.shape[1], image.shape[0]))
        return unfolding(sample) if unfolding else sample


def _planner(setup: CameraSetup, found: Survey, size_px: Size) -> Planner:
    images = [pair.image for pair, contents in found.items() if contents.size_px == size_px]
    return planner_after(setup, images)
