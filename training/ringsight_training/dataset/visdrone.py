"""Reads VisDrone's detection sets: images/, and a text file for each in annotations/."""

from functools import partial
from pathlib import Path

from ringsight.arrays import Size
from ringsight_training.dataset.things import ANY_CLASS, Annotation, DataSet, Item, clipped
from ringsight_training.dataset.yolo import numbered_lines
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import pictures_under, split_named

_NAMES = "pedestrian people bicycle car van truck tricycle awning-tricycle bus motor".split()  # noqa: SIM905
_BY_CATEGORY = [ANY_CLASS, *_NAMES, ANY_CLASS]  # between "ignored regions" and "others"


def read_visdrone(source: Path) -> DataSet | None:
    """One set, or a folder of them. None if there are no such labels."""
    items = []
    for folder in sorted(
        p for depth in range(3) for p in source.glob("[!.]*/" * depth + "annotations")
    ):
        labels = {path.stem: path for path in folder.glob("[!.]*.txt")}
        if not labels:
            continue
        images = {path.stem: path for path in pictures_under(folder.with_name("images"))}
        for name in sorted(labels.keys() ^ images.keys()):
            path, lack = (labels[name], "image") if name in labels else (images[name], "annotation")
            raise DataError(f"{path} has no {lack} of the same name; add one, or move it away")
        items += [
            Item(
                image=images[name],
                things=partial(_things, labels[name]),
                split=split_named([folder.parent.name]),
            )
            for name in sorted(images)
        ]
    return DataSet(list(_NAMES), items) if items else None


def _things(path: Path, size_px: Size) -> list[Annotation]:
    things = []
    for place, line in numbered_lines(path):
        try:
            x, y, width, height, counts, category, _, _ = map(int, line.strip(" ,\t").split(","))
        except ValueError:
            raise DataError(
                f"{place} is not eight whole numbers; write left, top, width, height, score, "
                "category, truncation, occlusion"
            ) from None
        if category not in range(len(_BY_CATEGORY)):
            raise DataError(f"{place} has category {category}; use 0 to {len(_BY_CATEGORY) - 1}")
        if not (
            0 <= width < 1e6
            and 0 <= height < 1e6
            and -width <= x < size_px[0]
            and -height <= y < size_px[1]
        ):
            raise DataError(f"{place} is no box in its image; mend or remove it")
        label, box = _BY_CATEGORY[category], clipped((x, y, x + width, y + height), size_px)
        things.append(Annotation(label, box, crowd=not (counts and label)))
    return things
