import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ringsight.capture.frame import Frame
from ringsight.drawing.segment_overlay import Tinter
from ringsight.errors import ConfigError, ModelError
from ringsight.geometry.mounts import NAMED_PITCH_DEG, Mount
from ringsight.lensfiles.load import load_lens
from ringsight.networks.families import load_network
from ringsight.networks.network import InvalidOutput
from ringsight.runtime.cpu_sampler import unfold_once
from ringsight.stopwatch import Stopwatch
from ringsight.views.camera import Camera
from ringsight.views.planner import Planner
from ringsight.wire.segmented import NOT_SEEN
from ringsight_export.export import ExportJob, export
from tests.support import fake_cupy, fake_ort_cuda
from tests.support.color_model import BLUE, RED
from tests.support.color_segmenter import (
    LABELS,
    Segmenter,
    label_map,
    load_segmenter,
    segmenter_for,
    write_color_segmenter,
    write_logits_model,
)
from tests.support.scenes import MOUNTS, SIDE_PX, bearing, fisheye, flat

RING_DEG = (45, 105)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture
def model(tmp_path):
    return load_segmenter(write_color_segmenter(tmp_path / "colors.onnx"))


@pytest.fixture
def camera_of(lens_file):
    def camera(mount="down", lit_deg=RING_DEG, **angles):
        mount = Mount(pitch_deg=NAMED_PITCH_DEG[mount], **angles)
        lit_rad = tuple(np.radians(lit_deg))
        return Camera((SIDE_PX, SIDE_PX), load_lens(lens_file), mount, lit_rad)

    return camera


def random_bearings(random, count):
    vectors = random.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def degrees_from(bearings, direction):
    return np.degrees(np.arccos(np.clip(bearings @ direction, -1, 1)))


@pytest.mark.parametrize(
    ("mount", "lit_deg", "views", "wraps"),
    [
        ("down", RING_DEG, "auto", True),
        ("up", RING_DEG, "auto", True),
        ("forward", RING_DEG, "auto", True),
        ("down", RING_DEG, "cylinder", False),
        ("down", (0, 100), "auto", False),
        ("down", (0, 100), "panorama", True),
        ("up", (0, 100), "tiles", False),
        ("forward", (0, 100), "auto", False),
        ("forward", (0, 40), "auto", False),
        ("down", (0, 100), "raw", False),
    ],
)
def test_every_direction_gets_its_true_class(model, camera_of, mount, lit_deg, views, wraps):
    random = np.random.default_rng(1)
    centers = [bearing(180, -10), bearing(0, -90), *random_bearings(random, 14)]
    balls = [(center, 14, [RED, BLUE][index % 2]) for index, center in enumerate(centers)]
    segmenter = segmenter_for(model, camera_of(mount, lit_deg), views)
    labels = label_map(segmenter, fisheye(balls, mount, lit_deg))
    assert segmenter.layout.wraps == wraps

    asked = np.vstack([random_bearings(random, 60_000), np.eye(3), -np.eye(3)])
    truth, near_an_edge = np.zeros(len(asked), int), np.zeros(len(asked), bool)
    for index, center in enumerate(centers):
        truth[degrees_from(asked, center) < 14] = 1 + index % 2
        near_an_edge |= np.abs(degrees_from(asked, center) - 14) < 0.9
    off_axis = degrees_from(asked, np.array(MOUNTS[mount][2]))
    truth[(off_axis < lit_deg[0]) | (off_axis > lit_deg[1])] = NOT_SEEN
    for edge_deg in filter(None, lit_deg):
        near_an_edge |= np.abs(off_axis - edge_deg) < 0.9
    assert_array_equal(labels.class_ids_toward(asked)[~near_an_edge], truth[~near_an_edge])
    shares = np.bincount(truth)[:3] / np.count_nonzero(truth != NOT_SEEN)
    assert_allclose(list(labels.class_shares.values()), shares, atol=0.012)


@pytest.mark.parametrize("angles", [{}, {"yaw_deg": 40}, {"mirrored": True}], ids=str)
def test_a_ring_is_one_upright_strip_and_things_keep_their_place(model, camera_of, angles):
    segmenter = segmenter_for(model, camera_of(**angles), size_px=(2048, 512))
    labels = label_map(segmenter, fisheye([(bearing(60, -20), 5, RED)], lit_deg=RING_DEG))
    assert labels.class_ids.shape == (512, 2048)
    rows, columns = np.nonzero(labels.class_ids == 1)
    azimuth = -60 if "mirrored" in angles else 60 + angles.get("yaw_deg", 0)
    assert labels.grid.azimuths_deg(2048)[columns].mean() == pytest.approx(azimuth, abs=0.05)
    assert labels.grid.elevations_deg(512)[rows].mean() == pytest.approx(-20, abs=0.06)


def test_the_airframe_is_not_seen(model, camera_of):
    usable = np.ones((SIDE_PX, SIDE_PX), bool)
    usable[:, 400:] = False
    picture = fisheye([], lit_deg=RING_DEG)
    labels = label_map(segmenter_for(model, replace(camera_of(), usable=usable)), picture)
    assert (labels.label_at(90, 0), labels.label_at(-90, 0)) == (None, "grey")
    labels = label_map(segmenter_for(model, Camera((SIDE_PX, SIDE_PX), usable=usable)), picture)
    assert_array_equal(labels.class_ids == NOT_SEEN, ~usable)
    assert labels.class_shares["grey"] == 1


@pytest.mark.parametrize("size", [(480, 360), (333, 127), (40, 30), (1920, 1080), (701, 1503)])
def test_without_a_lens_the_cells_tile_the_image(model, size):
    x, y, width, height = box = (size[0] // 3, size[1] // 5, size[0] // 4, size[1] // 2)
    camera = Camera(size)
    labels = label_map(segmenter_for(model, camera), flat(size, box))
    rows, columns = np.nonzero(Tinter.of_camera(camera).class_ids(labels) == 1)
    found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert_allclose(found, [x, y, x + width, y + height], atol=max(size) // 640)
    assert labels.grid is None
    assert labels.class_shares["red"] == pytest.approx(width * height / np.prod(size), abs=0.003)


@pytest.mark.parametrize(("domain", "seen"), [("panoramas", 1), ("images", 0)])
def test_the_edges_are_neighbours_only_in_a_panorama(tmp_path, domain, seen):
    path = write_color_segmenter(tmp_path / "m.onnx", domain=domain, trained_px=(256, 64))
    picture = flat((256, 64), (255, 8, 1, 8), (0, 8, 1, 8))  # one red column is outvoted
    labels = label_map(segmenter_for(load_segmenter(path), Camera((256, 64))), picture)
    assert labels.class_ids[10, [254, 255, 0, 1]].tolist() == [0, seen, seen, 0]


def test_an_engine_outlives_a_change_of_the_lit_field(model, camera_of):
    picture = fisheye([(bearing(180, -20), 8, RED)], lit_deg=RING_DEG)
    for before, after in [((0, 105), RING_DEG), (RING_DEG, (0, 105))]:
        first = segmenter_for(model, camera_of(lit_deg=before))
        segmenter = Segmenter(first.network, first.engine, Planner(camera_of(lit_deg=after)))
        labels = label_map(segmenter, picture)
        assert segmenter.layout.wraps == first.layout.wraps
        assert [labels.label_at(turn, -20) for turn in (175, -175, 165)] == ["red", "red", "grey"]


@pytest.mark.parametrize(
    "options", [{}, {"size": (512, 128)}, {"opset": 11}, {"half": True}], ids=str
)
def test_anothers_logits_are_served(tmp_path, camera_of, options):
    normalisation = {"mean": (0.7, 0.1, 0.4), "std": (0.5, 0.2, 0.3)}
    path = write_logits_model(tmp_path / "m.onnx", **normalisation, **options)
    segmenter = segmenter_for(load_segmenter(path, LABELS, **normalisation), camera_of())
    balls = [(bearing(180, -20), 9, RED), (bearing(30, 0), 9, BLUE)]
    labels = label_map(segmenter, fisheye(balls, lit_deg=RING_DEG))
    asked = [(179.9, -20), (-179.9, -20), (30, 0), (90, 0), (0, -60)]
    assert [labels.label_at(*one) for one in asked] == ["red", "red", "blue", "grey", None]


def test_wrong_models_are_named(model, color_model, tmp_path):
    logits = write_logits_model(tmp_path / "logits.onnx", **IMAGENET)
    stripped = onnx.load(color_model)
    del stripped.metadata_props[:]
    onnx.save(stripped, tmp_path / "stripped.onnx")
    (tmp_path / "yolo.pt").write_bytes(b"PK other contents")
    (tmp_path / "bare.engine").write_bytes(b"ftrt plan")
    for path, stated, cause in [
        (color_model, {}, "is a detector"),
        (tmp_path / "yolo.pt", {}, "no YOLO checkpoint|install the export extra"),
        (tmp_path / "stripped.onnx", {"classes": LABELS, **IMAGENET}, "cannot run"),
        (tmp_path / "bare.engine", {}, "give its ONNX file"),
        (tmp_path / "absent.pt", {}, "does not exist"),
        (logits, {}, "state its classes, mean and std"),
        (logits, {"classes": LABELS}, "state its classes, mean and std"),
        (logits, {"classes": ["a", "b"], **IMAGENET}, "2 class names"),
        (logits, {"classes": ["a", "b", "a"], **IMAGENET}, "its own name"),
        (logits, {"classes": LABELS, "mean": (124, 116, 104), "std": (58, 57, 57)}, "by 255"),
        (model.file.path, {"classes": LABELS}, "carries its classes"),
    ]:
        with pytest.raises((ModelError, ConfigError), match=cause):
            segmenter_for(load_segmenter(path, **stated), Camera((64, 64)))
    with pytest.raises(ModelError, match="is a segmenter, not a detector"):
        load_network(model.file.path, "detector")


@pytest.mark.parametrize("backend", ["cpu", "cuda", "tensorrt"])
def test_cameras_share_an_engine_and_nan_is_no_class(tmp_path, fake_gpu, monkeypatch, backend):
    if backend == "cuda":
        fake_ort_cuda.install(monkeypatch)
    monkeypatch.setattr("ringsight.runtime.parity.synthetic_picture", flat)
    model = load_segmenter(write_color_segmenter(tmp_path / "m.onnx", poison=True))
    first = segmenter_for(model, Camera((128, 96)), backend=backend)
    second = Segmenter(first.network, first.engine, Planner(Camera((120, 90))))
    watch = Stopwatch()
    for x in (10, 50):
        fake_cupy.downloaded_bytes.clear()
        one = first.segment(Frame((flat((128, 96), (x, 10, 20, 20)),)), watch)
        other = second.segment(Frame((flat((120, 90), (x, 50, 30, 10)),)), watch)
        assert np.argwhere(one.cells == 1)[[0, -1]].tolist() == [[10, x], [29, x + 19]]
        assert np.argwhere(other.cells == 1)[[0, -1]].tolist() == [[50, x], [59, x + 29]]
        with pytest.raises(InvalidOutput):
            first.segment(Frame((flat((128, 96), (5, 5, 4, 4), color=BLUE),)), watch)
    assert set(watch.laps_ns) == {"unfold", "network"}
    assert sum(fake_cupy.downloaded_bytes) == (backend != "cpu") * 3 * (128 * 96 + 4)


def test_engines_are_cached_by_size_and_seam(model, camera_of, fake_gpu):
    for views, builds in [("auto", 1), ("auto", 1), ("cylinder", 2), ("auto", 2)]:
        segmenter_for(model, camera_of(), views, (256, 64), "tensorrt")
        assert fake_gpu.state.builds == builds


def test_an_engine_that_differs_is_not_kept(tmp_path, fake_gpu, model):
    overflowing = load_segmenter(write_color_segmenter(tmp_path / "m.onnx", gain=1e6))
    with pytest.raises(ModelError, match="NaN; use precision fp32"), np.errstate(over="ignore"):
        segmenter_for(overflowing, Camera((64, 64)), backend="tensorrt")
    fake_gpu.state.fault = lambda output: output[..., ::-1] if output.ndim == 3 else output
    with pytest.raises(ModelError, match="differs from its source"):
        segmenter_for(model, Camera((64, 64)), backend="tensorrt")
    assert not list((tmp_path / "cache").rglob("*.engine"))


@pytest.mark.parametrize("panorama", [True, False])
def test_an_engine_file_knows_its_seam(model, camera_of, fake_gpu, tmp_path, panorama):
    path = tmp_path / "m.engine"
    export(ExportJob(source=model.file.path, output=path, size_px=(512, 128), panorama=panorama))
    engine = load_segmenter(shutil.copy(path, tmp_path / "M.ENGINE"))
    segmenter = segmenter_for(engine, camera_of(), backend="auto")
    labels = label_map(segmenter, fisheye([(bearing(180, -20), 9, RED)], lit_deg=RING_DEG))
    assert (segmenter.layout.wraps, labels.label_at(180, -20)) == (panorama, "red")
    if panorama:
        with pytest.raises(ConfigError, match="built for panoramas"):
            segmenter_for(engine, Camera((512, 128)), backend="auto")


def test_the_tint_lies_on_what_it_labels(model, camera_of):
    camera, picture = camera_of(), fisheye([(bearing(100, -15), 12, RED)], lit_deg=RING_DEG)
    segmenter = segmenter_for(model, camera)
    labels = label_map(segmenter, picture)
    strip = unfold_once(Frame((picture,)), segmenter.layout)
    for tinter, shown in [
        (Tinter.of_camera(camera), picture),
        (Tinter.of_views(segmenter.layout), strip),
    ]:
        is_red = shown[..., 2].astype(int) - shown[..., 1] > 127
        found = tinter.class_ids(labels) == 1
        assert (found & is_red).sum() / (found | is_red).sum() > 0.97
    changed = (Tinter.of_camera(camera).tint(picture, labels) != picture).any(axis=2)
    assert np.mean(changed == picture.any(axis=2)) > 0.99
