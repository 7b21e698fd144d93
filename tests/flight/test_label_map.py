import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringsight.errors import Unavailable
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.segmented import NOT_SEEN, LabelMap, pack_cells, unpack_cells

# Behind, left, ahead and right; above the horizon and below it, to 30 degrees.
QUARTERS = np.array([[0, 1, 2, NOT_SEEN], [2, 2, 0, 1]], np.uint8)


def message(cells=QUARTERS, grid=(-180, 90, 15, 30), **fields):
    names = ("azimuth_deg", "azimuth_step_deg", "elevation_deg", "elevation_step_deg")
    standard = {
        "header": pb.Header(status=pb.STATUS_OK),
        "rows": cells.shape[0],
        "columns": cells.shape[1],
        "cells": zlib.compress(cells.tobytes()),
        "grid": grid and pb.DirectionGrid(**dict(zip(names, grid, strict=True))),
        "labels": ["a", "b", "c"],
        "class_shares": [0.25, 0.25, 0.5],
    }
    return pb.LabelMap(**standard | fields)


@pytest.mark.parametrize("seed", range(20))
def test_cells_are_plain_zlib_and_come_back_exactly(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(1, 300, 2)
    runs = random.integers(0, 256, rows * columns, np.uint8).repeat(random.integers(1, 9))
    cells = runs[: rows * columns].reshape(columns, rows).T  # not contiguous
    assert zlib.decompress(pack_cells(cells)) == cells.tobytes()
    assert_array_equal(unpack_cells(pack_cells(cells), columns, rows), cells)


def test_directions():
    labels = LabelMap.from_message(message())
    assert labels.class_shares == {"a": 0.25, "b": 0.25, "c": 0.5}
    assert [labels.label_at(turn, 10) for turn in (-180, 180, 136, -90, 270, 44, 46, 720)] == [
        *("a", "a", "a", "b", "b", "c", None, "c")
    ]
    assert [labels.label_at(0, up) for up in (31, 29, 1, -1, -29, -31, 180)] == [
        *(None, "c", "c", "a", "a", None, None)
    ]
    assert labels.label_toward([0, 50, 5]) == "b"
    assert labels.label_toward([0, -1, -0.1]) == "b"
    assert labels.class_ids_toward([[[1, 0, 0.1]], [[0, 0, 1]]]).tolist() == [[0], [NOT_SEEN]]


@pytest.mark.filterwarnings("error")
def test_a_direction_that_is_none_or_outside_a_partial_grid_is_not_seen():
    labels = LabelMap.from_message(message(grid=(170, 10, 15, 30)))
    assert [labels.label_at(turn, -5) for turn in (164, 166, -176, -174, -156, -154)] == [
        *(None, "c", "c", "a", "b", None)
    ]
    for bearing in ([0, 0, 0], [np.nan, 0, 1], [np.inf, 0, 0]):
        assert labels.label_toward(bearing) is None
    assert labels.label_at(np.inf, 0) is None


def test_without_a_lens_there_are_only_pixels():
    labels = LabelMap.from_message(message(grid=None, image_width=400, image_height=100))
    pixels = [[0, 0], [99.4, 49.4], [99.6, 0], [399, 99], [400, 0], [0, -1]]
    assert labels.class_ids_at_pixels(pixels).tolist() == [0, 0, 1, 1, NOT_SEEN, NOT_SEEN]
    with pytest.raises(ValueError, match="no lens"):
        labels.label_at(0, 0)


@pytest.mark.parametrize("status", [pb.STATUS_UNKNOWN, pb.STATUS_BLIND, 99])
def test_a_map_that_is_not_ok_sees_nothing(status):
    labels = LabelMap.from_message(message(header=pb.Header(status=status)))
    assert (labels.class_shares, labels.label_at(0, 0), labels.class_ids.size) == ({}, None, 0)
    assert labels.class_ids_at_pixels([0, 0]) == NOT_SEEN


@pytest.mark.parametrize(
    "fields",
    [
        {"cells": b"noise"},
        {"cells": zlib.compress(QUARTERS.tobytes())[:-2]},
        {"rows": 3},
        {"rows": 0},
        {"rows": 2**32 - 1, "columns": 2**32 - 1},
        {"labels": ["a", "b"], "class_shares": [0.5, 0.5]},
        {"class_shares": [1]},
        {"grid": (0, 0, 0, 1)},
        {"grid": (np.nan, 1, 0, 1)},
    ],
    ids=str,
)
def test_a_message_that_contradicts_itself_is_refused(fields):
    broken = message(**{key: value for key, value in fields.items() if key != "cells"})
    broken.cells = fields.get("cells", broken.cells)
    with pytest.raises(Unavailable, match="incompatible"):
        LabelMap.from_message(broken)


def test_no_more_is_unpacked_than_the_message_claims():
    packed = zlib.compress(bytes(30_000_000), 1)
    tracemalloc.start()
    with pytest.raises(ValueError, match="4x2"):
        unpack_cells(packed, 4, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_subscriber_needs_no_opencv():
    program = "import sys, ringsight.wire.segmented; sys.exit('cv2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
