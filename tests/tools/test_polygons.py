"""Masks to polygons and run lengths, and back."""

import cv2
import numpy as np
import pytest
from faster_coco_eval import COCO
from faster_coco_eval.core import mask as rle
from numpy.testing import assert_array_equal

from benchmarks.polygons import round_trip_ious
from ringsight.geometry.outlines import rasterize
from ringsight_training.dataset.annotations import Patch
from ringsight_training.dataset.coco import read_coco
from ringsight_training.dataset.polygons import encode_rle, join_polygons, trace_polygons
from tests.tools.shapes import iou


@pytest.mark.parametrize("seed", range(6))
def test_polygons_give_any_mask_back(seed):
    noise = cv2.resize(np.random.default_rng(seed).random((8 * seed + 4, 9 * seed + 5)), (50, 44))
    mask = noise > 0.5
    parts = trace_polygons(Patch.around(mask))
    assert len(parts) == cv2.connectedComponents(mask.view(np.uint8))[0] - 1
    assert_array_equal(rasterize([join_polygons(parts) - 0.5], (50, 44)), mask)


@pytest.mark.parametrize("width", [1, 2])
def test_a_diagonal_wire_survives_the_trainers_own_filling(width):
    wire = sum(np.eye(200, dtype=np.uint8, k=k) for k in range(width)) > 0
    (polygon,) = trace_polygons(Patch.around(wire))
    filled = cv2.fillPoly(np.zeros((200, 200), np.uint8), [polygon.astype(np.int32)], 1) > 0
    assert filled[wire].all()
    assert iou(filled, wire) > 0.9
    assert_array_equal(rasterize([polygon - 0.5], (200, 200)), wire)


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_are_the_librarys(seed):
    random = np.random.default_rng(seed)
    mask = np.zeros((4, 6), np.uint8, order="F")
    mask[seed % 2 :, seed % 3 :] = random.random((4 - seed % 2, 6 - seed % 3)) < 0.7
    assert (
        encode_rle(Patch.around(mask > 0), (6, 4))["counts"] == rle.encode(mask)["counts"].decode()
    )


def test_real_polygons_are_filled_as_the_library_fills_them(data):
    path = data / "coco_val50/instances_val2017.json"
    coco = COCO(str(path))
    for item, image in zip(read_coco(path).items, coco.dataset["images"], strict=True):
        things = item.annotations((image["width"], image["height"]))
        for thing, entry in zip(things, coco.imgToAnns[image["id"]], strict=True):
            mask = coco.annToMask(entry) > 0
            mask[thing.patch.slices] ^= thing.patch.mask
            assert mask.sum() <= 2 + 0.005 * thing.patch.mask.sum()  # ties round either way


def test_real_masks_come_back_from_polygons(data):
    assert all(np.mean(ious) >= 0.97 for ious in round_trip_ious(data).values())
