"""The corners of many views as flat arrays, and the boards' poses.

A pose is (3, 4), camera from board.
"""

from collections.abc import Sequence

import numpy as np

from ringsight.arrays import Floats
from ringsight.geometry.lens import Lens
from ringsight_calibration.board import Corners


class Bundle:
    def __init__(self, views: Sequence[Corners]) -> None:
        self.views = list(views)
        self.counts = np.array([len(view) for view in views])
        self.owners = np.repeat(np.arange(len(views)), self.counts)
        self.points = np.concatenate([view.points for view in views])
        self.pixels = np.concatenate([view.pixels for view in views])

    def __len__(self) -> int:
        return len(self.views)

    def subset(self, indices: Sequence[int]) -> "Bundle":
        return Bundle([self.views[index] for index in indices])

    def by_view(self, values: Floats) -> list[Floats]:
        return np.split(values, np.cumsum(self.counts)[:-1])

    def sums(self, values: Floats) -> Floats:
        """One for each view."""
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts)

    def in_camera(self, poses: Floats) -> Floats:
        each = poses[self.owners]
        return np.asarray(np.einsum("nij,nj->ni", each[..., :3], self.points) + each[..., 3])

    def residuals(self, lens: Lens, poses: Floats) -> Floats:
        """(N, 2): predicted less seen pixels; NaN where the lens predicts none."""
        return lens.project(self.in_camera(poses)) - self.pixels

    def linear_poses(self, lens: Lens) -> Floats:
        """From the homography between each board and its rays, which may point backwards."""
        rays = np.nan_to_num(lens.unproject(self.pixels))
        middles = self.sums(self.points) / self.counts[:, None]
        flat = self.points - middles[self.owners] + (0, 0, 1)
        across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
        across[~rays.any(axis=1)] = 0
        normal = self.sums(np.einsum("nik,nj,nl->nijkl", across, flat, flat)).reshape(-1, 9, 9)
        homographies = np.linalg.eigh(normal)[1][..., 0].reshape(-1, 3, 3)
        ahead = np.sign(np.einsum("vi,vi->v", homographies[..., 2], self.sums(rays)))
        homographies *= np.where(ahead, ahead, 1)[:, None, None]
        left, sizes, right = np.linalg.svd(homographies[..., :2], full_matrices=False)
        x, y = np.moveaxis(left @ right, -1, 0)
        rotations = np.stack([x, y, np.cross(x, y)], axis=-1)
        shifts = homographies[..., 2:] / np.maximum(sizes.mean(axis=1), 1e-12)[:, None, None]
        return np.concatenate([rotations, shifts - rotations @ middles[..., None]], axis=-1)
