"""Follows a gimbal's mesh with OpenCV. `mesh.cu` and `sample.cu` do the same on a GPU."""

import cv2
import numpy as np

from ringsight.arrays import Floats, Image
from ringsight.capture.frame import Frame
from ringsight.compute.cpu_sampler import CpuSampler, halve
from ringsight.views.gimbal import Gimbal
from ringsight.views.table import FILL_LEVEL, SamplingTable

Table = SamplingTable | Gimbal


def cpu_sampler_for(table: Table) -> "CpuSampler | MeshSampler":
    return MeshSampler(table) if isinstance(table, Gimbal) else CpuSampler(table)


class MeshSampler:
    def __init__(self, gimbal: Gimbal) -> None:
        self._gimbal = gimbal
        self._grey = np.full((*gimbal.size_px[::-1], 3), FILL_LEVEL, np.uint8)

    def unfold(self, frame: Frame) -> Image:
        """The network's input as a BGR picture, as the gimbal is aimed now."""
        gimbal, picture = self._gimbal, self._grey.copy()
        pyramids = [[plane] for plane in frame.planes]
        for patch in gimbal.patches:
            maps: dict[int, Floats] = {}
            channels = []
            for pyramid, (_, halved) in zip(pyramids, frame.pixel_format.value, strict=True):
                level = max(patch.level, halved)
                while len(pyramid) <= level - halved:
                    pyramid.append(halve(pyramid[-1]))
                if level not in maps:
                    maps[level] = patch.spread((gimbal.positions + 0.5) / (1 << level) - 0.5)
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
        return cv2.copyTo(self._grey, gimbal.unseen(), picture)
