"""Runs labelled images through the flight pipeline, and notes truth and findings as COCO does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ringsight.arrays import Size
from ringsight.capture.footage import read_image
from ringsight.capture.frame import Frame
from ringsight.config import DetectorConfig
from ringsight.errors import ModelError
from ringsight.geometry.lens import Lens, off_axis
from ringsight.networks.detections import Detections
from ringsight.pipeline.pipeline import PipelineFactory
from ringsight.views.camera_setup import CameraSetup
from ringsight.wire import ringsight_pb2 as pb
from ringsight_training.dataset.coco import Entry, run_lengths
from ringsight_training.dataset.names import counted_as
from ringsight_training.dataset.things import Annotation, Item, Patch, speck
from ringsight_training.errors import DataError
from ringsight_training.progress import with_progress

MIN_SCORE, MOST_OBJECTS = 0.001, 500


@dataclass
class Notes:
    """An entry's "area" is its distance from the axis, as COCO's library bins by that key."""

    names: list[str]
    lens: Lens | None
    images: list[Entry] = field(default_factory=list)
    truth: list[Entry] = field(default_factory=list)
    found: list[Entry] = field(default_factory=list)
    has_masks: bool = True
    unknown: Sequence[str] = ()  # classes that the model lacks

    def add(self, size_px: Size, truth: list[Annotation], found: list[Annotation]) -> None:
        self.images.append({"id": len(self.images) + 1, "width": size_px[0], "height": size_px[1]})
        self.has_masks &= all(thing.patch or thing.crowd for thing in truth)
        lens = self.lens and self.lens.fitted_to(size_px)
        for entries, things in ((self.truth, truth), (self.found, found)):
            for thing, distance in zip(things, _distances(things, size_px, lens), strict=True):
                left, top, right, bottom = thing.box
                entry = {
                    "id": len(entries) + 1,
                    "image_id": len(self.images),
                    "category_id": self.names.index(thing.label),
                    "bbox": [left, top, right - left, bottom - top],
                    "area": distance,
                    "iscrowd": int(thing.crowd),
                    "score": thing.score or 0.0,
                }
                if self.has_masks:
                    entry["segmentation"] = run_lengths(thing.shape, size_px)
                entries.append(entry)


def _distances(things: list[Annotation], size_px: Size, lens: Lens | None) -> list[float]:
    """Of each box's middle: in degrees, or without a lens in per cent of the way to a corner."""
    middles = np.reshape([thing.box for thing in things], (-1, 2, 2)).mean(axis=1)
    if lens is None:
        half = np.divide(size_px, 2)
        return list((100 * np.linalg.norm(middles - half, axis=1) / np.hypot(*half)).tolist())
    angles = np.nan_to_num(off_axis(lens.unproject(middles - 0.5)), nan=lens.field_rad[1] - 1e-6)
    return list(np.degrees(angles).tolist())


def observe(
    config: DetectorConfig,
    setup: CameraSetup,
    items: Sequence[Item],
    merged: Mapping[str, str],
    notes: Notes,
    *,
    sizes_vary: bool,
) -> None:
    first = Frame((read_image(items[0].image),))
    config = config.model_copy(
        update={"score_threshold": MIN_SCORE, "max_detections": MOST_OBJECTS}
    )
    pipeline = PipelineFactory(config).create(setup, first, sizes_vary=sizes_vary)
    labels = counted_as(pipeline.network.labels, notes.names, merged)
    notes.unknown = [name for name in notes.names if name not in labels]
    if not any(labels):
        raise DataError(
            f"{config.model} knows none of {', '.join(notes.names[:12])}; name the classes with "
            f"--classes, or --merge them into {', '.join(pipeline.network.labels[:12])}"
        )
    for item in with_progress(items, "scoring"):
        assert item.things
        frame = Frame((read_image(item.image),))
        result = pipeline.process(frame)
        if result.status == pb.STATUS_INFERENCE_FAILED:
            raise ModelError(f"{config.model} gives NaN for {item.image}; use fp32")
        found = things_of(result.detections, labels, frame.size_px)
        notes.add(frame.size_px, item.things(frame.size_px), found)


def things_of(found: Detections, labels: Sequence[str | None], size_px: Size) -> list[Annotation]:
    things = []
    for index, (class_id, score) in enumerate(zip(found.class_ids, found.scores, strict=True)):
        if label := labels[class_id]:
            left, top, right, bottom = (found.boxes_xyxy[index] + 0.5).tolist()
            box = left, top, right, bottom
            rings = [ring + 0.5 for ring in found.outlines_px.rings_of(index)]
            patch = Patch.inside(rings, size_px) or speck(box, size_px)
            things.append(Annotation(label, box, patch, score=float(score)))
    return things
