"""A page of samples, on which to judge a data set's labels by eye."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.footage import read_image
from ringsight.drawing.overlay import write_text
from ringsight.drawing.segment_overlay import PALETTE

_COLUMNS, _ROWS, _CELL_PX, _HEADING_PX = 3, 4, 640, 36
_GREY, _WHITE = [160, 160, 160], [255, 255, 255]
_TEXT = 0.6  # its scale
_SHIFT = 4  # OpenCV draws in sixteenths of a pixel
Labelled = tuple[Path, list[dict[str, Any]]]  # an image and its COCO annotations


def draw_contact_sheet(images: Sequence[Labelled], names: list[str], labelled_by: str) -> Image:
    places = np.unique(np.linspace(0, len(images) - 1, _COLUMNS * _ROWS).round().astype(int))
    cells = [_cell(*images[place]) for place in places]
    height = max(len(cell) for cell in cells)
    sheet = np.zeros(
        (2 * _HEADING_PX + height * -(-len(cells) // _COLUMNS), _COLUMNS * _CELL_PX, 3), np.uint8
    )
    for index, cell in enumerate(cells):
        top, left = 2 * _HEADING_PX + index // _COLUMNS * height, index % _COLUMNS * _CELL_PX
        sheet[top : top + len(cell), left : left + cell.shape[1]] = cell
    heading = f"{len(cells)} of {len(images)} images. Grey boxes are ignored."
    write_text(
        sheet,
        heading + f" Model-labelled by {labelled_by}" * bool(labelled_by),
        (8, 26),
        _WHITE,
        _TEXT,
    )
    left = 8
    for class_id in sorted(
        {
            one["category_id"] - 1
            for place in places
            for one in images[place][1]
            if not one["iscrowd"]
        }
    ):
        left += (
            write_text(sheet, names[class_id], (left, 26 + _HEADING_PX), _color(class_id), _TEXT)
            + 16
        )
    return sheet


def _color(class_id: int) -> list[int]:
    return list(PALETTE[class_id % (len(PALETTE) - 1)].ravel().tolist())


def _cell(path: Path, annotations: list[dict[str, Any]]) -> Image:
    image = read_image(path)
    scale = _CELL_PX / max(image.shape[:2])
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    cell = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    tint = cell.copy()
    for one in annotations:
        x, y, width, height = one["bbox"]
        shapes = None if one["iscrowd"] else one.get("segmentation")
        corners = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        rings = [
            ((np.reshape(ring, (-1, 2)) * scale - 0.5) * 2**_SHIFT).round().astype(np.int32)
            for ring in shapes or corners
        ]
        color = _GREY if one["iscrowd"] else _color(one["category_id"] - 1)
        if shapes:
            cv2.fillPoly(tint, rings, color, shift=_SHIFT)
        for layer in (cell, tint):
            cv2.polylines(layer, rings, True, color, 1, cv2.LINE_AA, _SHIFT)
    cell = cv2.addWeighted(cell, 0.6, tint, 0.4, 0)
    write_text(cell, f"{path.parent.name}/{path.name}", (6, 20), _WHITE, _TEXT)
    return cell
