"""A line of one pixel, from a training mask to a subscriber."""

import cv2
import numpy as np
import pytest

from ringsight.geometry.mounts import Mount
from ringsight.views.camera import Camera
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.label_grid import LabelGrid
from ringsight.views.planner import Planner
from ringsight.views.table import build_table
from ringsight.wire.segmented import pack_cells, unpack_cells
from ringsight_training.dataset.annotations import Item
from ringsight_training.dataset.class_lists import ClassList
from ringsight_training.dataset.fisheye import paper_lens
from ringsight_training.dataset.masks import scan_masks
from ringsight_training.segmenter.data import Sample, SampleLoader, random_crop
from ringsight_training.segmenter.metrics import counts_within_tolerance, f1_by_class


def pieces(labels):
    return cv2.connectedComponents((labels == 1).view(np.uint8))[0] - 1


@pytest.mark.parametrize("seed", range(12))
def test_a_wire_stays_whole_at_any_training_scale(seed):
    random = np.random.default_rng(seed)
    labels = cv2.line(np.zeros((100, 100), np.uint8), (3, 5), (95, int(random.integers(100))), 1)
    sample = Sample(cv2.merge([labels] * 3), labels, thin_ids=[1])
    crop = random_crop(sample, (256, 256), np.ones(2), random).labels
    assert pieces(crop) == 1
    assert pieces(cv2.erode((crop == 1).view(np.uint8), np.ones((2, 2)))) == 1  # and is wide


@pytest.mark.parametrize("pitch_deg", [0, -90])
def test_a_wire_stays_whole_through_views_and_the_wire_format(pitch_deg, tmp_path):
    mask = cv2.line(np.zeros((1200, 1200), np.uint8), (350, 250), (900, 330), 1)
    item = Item(image=tmp_path / "a.png", label_file=tmp_path / "a_mask.png")
    cv2.imwrite(str(item.image), mask + 100)
    cv2.imwrite(str(item.mask_file), mask)
    setup, size_px = CameraSetup(paper_lens(1200), Mount(pitch_deg=pitch_deg)), (768, 224)
    classes = ClassList.from_entries([("sky", 0), ("wire", 1)])
    labels = SampleLoader(scan_masks([item]), classes, setup, size_px).read(item).labels
    layout = Planner(
        Camera((1200, 1200), setup.lens, setup.mount, (0, np.pi / 2))
    ).segmenter_layout(size_px, "images", wraps=False)
    cells = LabelGrid(layout, build_table(layout)).resample(labels)
    assert pieces(unpack_cells(pack_cells(cells), *cells.shape[::-1])) == 1


def test_f1_forgives_what_lies_within_the_tolerance():
    truth, predicted = np.zeros((2, 40, 40), np.uint8)
    truth[10], predicted[13], predicted[30] = 1, 1, 1
    scores = [f1_by_class(counts_within_tolerance(truth, predicted, 3, px)) for px in (2.9, 3)]
    assert (scores[0][1], scores[1][1]) == (
        0,
        pytest.approx(2 / 3),
    )  # half of what is found is right
    assert np.isnan(scores[0][2])
