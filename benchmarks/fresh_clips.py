"""Clips made from other pictures than the test clips', for which nothing was tuned."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.data import CLIPS, Clip
from ringsight import load_lens
from ringsight.capture.footage import open_footage
from ringsight.drawing.video_writer import VideoWriter
from ringsight.geometry.lens import off_axis, pixel_grid

FRAMES = 100


def write_clip(path: Path, pictures: Iterable[np.ndarray]) -> Path:
    with closing(VideoWriter(path, 25, preset="veryfast")) as writer:
        for index, picture in enumerate(pictures):
            writer.write(picture, index * 40_000_000)
    return path


def _folded(data: Path, like: Clip, panorama: np.ndarray) -> Iterable[np.ndarray]:
    """Into the lens of another clip, turning as it goes."""
    size = next(iter(open_footage(data / f"clips/{like.name}.mp4"))).size_px
    rays = load_lens(data / "clips" / like.lens).fitted_to(size).unproject(pixel_grid(size))
    low, high = np.radians(like.field_deg)
    rows = np.nan_to_num((high - off_axis(rays)) / (high - low), nan=-1) * len(panorama)
    turns = np.nan_to_num(np.arctan2(rays[..., 1], rays[..., 0])) / (2 * np.pi)
    for frame in range(FRAMES):
        columns = (turns + frame / 150) % 1 * (panorama.shape[1] - 1)
        yield cv2.remap(panorama, columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR)


def fresh_clips(data: Path, folder: Path) -> dict[Path, Clip]:
    """A fisheye of eight photos, a ring of another street, and a pan over a drone's picture."""
    photos = [cv2.imread(str(path)) for path in sorted(data.glob("coco_val50/images/*"))[2::6][:8]]
    wall = np.hstack([cv2.resize(photo, (480, 400)) for photo in photos])
    wall = cv2.copyMakeBorder(wall, 0, 560, 0, 0, cv2.BORDER_REPLICATE)  # a floor, to the pole
    street = next(path for path in sorted(data.glob("frames/panoramas/*")) if path.stem != "street")
    town = cv2.imread(str(min(data.glob("visdrone/images/*"))))
    hall, ring, drone = CLIPS.values()
    made = {
        replace(hall, name="fresh_fisheye"): _folded(data, hall, wall),
        replace(ring, name="fresh_ring"): _folded(data, ring, cv2.imread(str(street))),
        replace(drone, name="fresh_drone"): (
            town[3 * n : 3 * n + 720, 5 * n : 5 * n + 1280] for n in range(FRAMES)
        ),
    }
    return {write_clip(folder / f"{clip.name}.mp4", frames): clip for clip, frames in made.items()}
