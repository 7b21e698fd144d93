"""Follows a stabilizer's mesh with OpenCV. `mesh.cu` and `sample.cu` do the same on a GPU."""

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.runtime.cpu_sampler import CpuSampler, halve
from ringsight.views.stabilizer import Stabilizer
from ringsight.views.table import FILL_LEVEL, SamplingTable

Table = SamplingTable | Stabilizer


def cpu_sampler_for(table: Table) -> "CpuSampler | MeshSampler":
    return MeshSampler(table) if isinstance(table, Stabilizer) else CpuSampler(table)


class MeshSampler:
    def __init__(self, stabilizer: Stabilizer) -> None:
        self._stabilizer = stabilizer
        self._grey = np.full((*stabilizer.size_px[::-1], 3), FILL_LEVEL, np.uint8)

    def unfold(self, frame: Frame) -> Image:
        """The network's input as a BGR picture, as the stabilizer is aimed now."""
        stabilizer, picture = self._stabilizer, self._grey.copy()
        pyramids = [[plane] for plane in frame.planes]
        for patch in stabilizer.patches:
            maps: dict[int, Floats] = {}
            channels = []
            for pyramid, (_, halved) in zip(pyramids, frame.pixel_format.value, strict=True):
                level = max(patch.level, halved)
                while len(pyramid) <= level - halved:
                    pyramid.append(halve(pyramid[-1]))
                if level not in maps:
                    maps[level] = patch.spread((stabilizer.positions + 0.5) / (1 << level) - 0.5)
                source = pyramid[level - halved]
                channels.append(
                    cv2.remap(
                        source, maps[level], None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
                    )
                )
            here = picture[patch.rect.slices]
            if frame.pixel_format.is_yuv:
                cv2.transform(cv2.merge(channels), frame.colors.bgr_from_yuv, here)
            else:
                here[...] = channels[0][..., :3]
        return cv2.copyTo(self._grey, stabilizer.unseen(), picture)
