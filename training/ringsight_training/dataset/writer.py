"""Writes a data set as COCO and YOLO, image by image, so that a stopped run can go on."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from ringsight.arrays import Image, Size
from ringsight.config import CameraConfig
from ringsight.errors import OutputError
from ringsight.files import atomic_write, check_new_folder
from ringsight.geometry.lens import Lens
from ringsight.lensfiles.native import write_native
from ringsight_training.dataset.coco import (
    FORMAT_KEY,
    FORMAT_VERSION,
    LENS_FILE,
    Entry,
    run_lengths,
)
from ringsight_training.dataset.contact_sheet import draw_contact_sheet
from ringsight_training.dataset.polygons import parts_of, polygon_of, yolo_line
from ringsight_training.dataset.things import MERGED_KEY, Annotation, ClassMap, Item
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import CONTACT_SHEET

_UNFINISHED, _RUN, _CLASSES = ".unfinished", ".run", "classes.json"
_COPIED = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class Picture:
    """One image of the new set."""

    name: str
    image: Image
    things: list[Annotation] | None
    class_map: ClassMap | None = None
    file: Path | None = None  # holds `image` already, so that it need not be compressed again


@dataclass(frozen=True, kw_only=True)
class About:
    names: list[str]
    map_names: Sequence[str] = ()
    camera: tuple[CameraConfig, Lens] | None = None  # if the images are its frames
    labelled_by: str = ""
    merged: Mapping[str, str]


def write_picture(path: Path, image: Image) -> None:
    quality = [cv2.IMWRITE_JPEG_QUALITY, 95] if path.suffix == ".jpg" else []
    path.write_bytes(cv2.imencode(path.suffix, image, quality)[1].tobytes())


def was_written_here(folder: Path) -> bool:
    return (folder / _RUN).exists()


def own_class_file(folder: Path) -> Path | None:
    """Our masks are numbered anew, so the values that a model remembers do not apply to them."""
    return folder / _CLASSES if was_written_here(folder) and (folder / _CLASSES).exists() else None


def refuse_unfinished(source: Path) -> None:
    if (source / _UNFINISHED).exists():
        raise DataError(f"{source} is unfinished; run the command that began it again")


def check_folder(folder: Path, sources: Iterable[Path]) -> None:
    for source in sources:
        if folder.resolve().is_relative_to(source.resolve()):
            raise OutputError(f"output {folder} lies in the source {source}; put it beside that")
    if not was_written_here(folder):
        check_new_folder(folder)


class Writer:
    """Several threads may `put`. An item counts as done once its record is there."""

    def __init__(self, folder: Path, about: About, settings: str) -> None:
        """A run goes on only with the same `settings`."""
        self._folder, self._about, self._records = folder, about, folder / _UNFINISHED
        run, digest = folder / _RUN, hashlib.sha256(settings.encode()).hexdigest()
        if run.exists() and run.read_text() != digest:
            raise OutputError(
                f"{folder} was begun with other sources or options; give the same, or a new folder"
            )
        self.is_finished = (folder / "data.yaml").exists() and not self._records.exists()
        if not self.is_finished:
            folder.mkdir(exist_ok=True)
            run.write_text(digest)
            self._records.mkdir(exist_ok=True)

    def lacks(self, item: Item) -> bool:
        return not self._record(item).exists()

    def _record(self, item: Item) -> Path:
        return self._records / f"{item.name}.json"

    def put(self, item: Item, pictures: Iterable[Picture], notes: Counter[str]) -> None:
        """`notes` counts what was left out."""
        images = [self._write(item, picture) for picture in pictures]
        with atomic_write(self._record(item)) as draft:
            draft.write_text(json.dumps({"images": images, "notes": notes}))

    def _place(self, kind: str, split: str, name: str) -> Path:
        (self._folder / kind / split).mkdir(parents=True, exist_ok=True)
        return self._folder / kind / split / name

    def _write(self, item: Item, picture: Picture) -> Entry:
        height, width = picture.image.shape[:2]
        if picture.file and picture.file.suffix.lower() in _COPIED:
            path = self._place("images", item.split, picture.name + picture.file.suffix.lower())
            shutil.copyfile(picture.file, path)
        else:
            write_picture(
                path := self._place("images", item.split, f"{picture.name}.jpg"), picture.image
            )
        if picture.class_map and self._about.map_names:
            ids = np.arange(256, dtype=np.uint8)
            ids[: len(picture.class_map.names)] = [
                self._about.map_names.index(name) for name in picture.class_map.names
            ]
            mask = ids[picture.class_map.ids]
            write_picture(self._place("masks", item.split, f"{picture.name}.png"), mask)
        labels = [self._label(thing, (width, height)) for thing in picture.things or ()]
        if picture.things is not None:
            text = "".join(line for _, line in labels)
            self._place("labels", item.split, f"{picture.name}.txt").write_text(text)
        return {
            "file_name": path.name,
            "width": width,
            "height": height,
            "video": item.video,
            "origin": item.origin,
            "labelled": picture.things is not None,
            "annotations": [annotation for annotation, _ in labels],
        }

    def _label(self, thing: Annotation, size_px: Size) -> tuple[Entry, str]:
        """For COCO, and for YOLO."""
        class_id = self._about.names.index(thing.label)
        low, high = np.reshape(thing.box, (2, 2))
        entry: Entry = {
            "category_id": class_id + 1,
            "bbox": np.round([*low, *(high - low)], 2).tolist(),
            "area": int(thing.shape.mask.sum()),
            "iscrowd": int(thing.crowd),
        }
        if thing.score is not None:
            entry["score"] = round(thing.score, 3)
        points = np.array([(low + high) / 2, np.maximum(high - low, 1)])
        if thing.patch and thing.crowd:
            entry["segmentation"] = run_lengths(thing.patch, size_px)
        elif thing.patch:
            parts = parts_of(thing.patch)
            entry["segmentation"] = [part.round(2).ravel().tolist() for part in parts]
            points = polygon_of(parts)
        return entry, "" if thing.crowd else yolo_line(class_id, points / size_px)

    def finish(self, items: Sequence[Item]) -> Counter[str]:
        """Gives the counts of images and objects, and the notes."""
        about, counts = self._about, Counter[str]()
        splits = [
            split for split in ("train", "val", "test") if any(i.split == split for i in items)
        ]
        shown = []
        for split in splits:
            images, annotations = list[Entry](), list[Entry]()
            for item in (item for item in items if item.split == split):
                record = json.loads(self._record(item).read_text())
                counts.update(record["notes"])
                for image in record["images"]:
                    own = image.pop("annotations")
                    images.append({"id": len(images) + 1} | image)
                    shown.append((self._folder / "images" / split / image["file_name"], own))
                    for one in own:
                        annotations.append(
                            {"id": len(annotations) + 1, "image_id": len(images)} | one
                        )
            counts.update(
                images=len(images), objects=sum(not one["iscrowd"] for one in annotations)
            )
            self._write_coco(split, images, annotations)
        write_picture(
            self._folder / CONTACT_SHEET, draw_contact_sheet(shown, about.names, about.labelled_by)
        )
        if about.map_names:
            (self._folder / _CLASSES).write_text(json.dumps(list(about.map_names)))
        if about.camera:
            write_native(self._folder / LENS_FILE, about.camera[1], "The lens of these images.")
        fields: Entry = {split: f"images/{split}" for split in splits}
        fields |= (
            {"model_labelled": True, "labelled_by": about.labelled_by} if about.labelled_by else {}
        )
        if about.merged:
            fields[MERGED_KEY] = dict(about.merged)
        with atomic_write(self._folder / "data.yaml") as draft:
            draft.write_text(yaml.safe_dump(fields | {"names": about.names}, sort_keys=False))
        # Renamed first, so that a stop while deleting cannot look like unfinished work.
        shutil.rmtree(self._records.rename(self._records.with_name(".finished")))
        return counts

    def _write_coco(self, split: str, images: list[Entry], annotations: list[Entry]) -> None:
        about = self._about
        info: Entry = {FORMAT_KEY: FORMAT_VERSION, "model_labelled": bool(about.labelled_by)}
        if about.labelled_by:
            info |= {
                "description": f"Model-labelled by {about.labelled_by}",
                "labelled_by": about.labelled_by,
            }
        if about.merged:
            info[MERGED_KEY] = dict(about.merged)
        if about.map_names:
            info["mask_classes"] = list(about.map_names)
        if about.camera:
            kept = {"mount", "mirrored", "field_deg", "views", "tiles"}
            info["camera"] = about.camera[0].model_dump(mode="json", include=kept)
        categories = [{"id": index, "name": name} for index, name in enumerate(about.names, 1)]
        content = {
            "info": info,
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        with atomic_write(self._place("annotations", "", f"instances_{split}.json")) as draft:
            draft.write_text(json.dumps(content, separators=(",", ":")))
