"""Level views, on the CPU and through the CUDA kernels."""

import cv2
import numpy as np
import pytest
from pymavlink.quaternion import QuaternionBase

from ringsight.capture.frame import Frame, PixelFormat
from ringsight.config import CameraConfig, DetectorConfig, SegmenterConfig, build_setup
from ringsight.geometry.lens_models import Equidistant, Ring
from ringsight.geometry.mounts import Mount
from ringsight.geometry.rotations import levelling_rotation
from ringsight.outputs.messages import to_message
from ringsight.runtime.cpu_sampler import MeshSampler, unfold_once
from ringsight.telemetry.pose import AircraftPose
from ringsight.views.camera import Camera, FieldOfView
from ringsight.views.planner import Planner
from ringsight.views.stabilizer import Stabilizer, stabilizing_rotation
from ringsight.views.table import UNSEEN, build_table
from ringsight.wire.formatting import result_from_message
from tests.support.color_model import BLUE, RED
from tests.support.color_segmenter import write_color_segmenter
from tests.support.scenes import bearing, degrees_between, fisheye, pipeline_for


class Held:
    """One attitude, for all times."""

    def __init__(self, *angles_deg):
        self.turn(*angles_deg)

    def turn(self, *angles_deg):
        attitude = QuaternionBase(np.radians(angles_deg))
        self.ned_from_body, self._pose = attitude.dcm, AircraftPose(np.array(attitude.q))

    def pose_at(self, _):
        return self._pose


def test_the_mesh_is_the_exact_table_at_any_tilt():
    lens = Ring(center_px=(400, 300), radii_px=(120, 380), field_deg=(35, 115), size_px=(800, 600))
    usable = np.ones((600, 800), bool)
    usable[:, 560:600] = False
    camera = Camera((800, 600), lens, Mount(pitch_deg=-90), tuple(np.radians([35, 115])), usable)
    layout = Planner(camera, "auto", np.radians(35)).layout((1024, 320))
    stabilizer, random = Stabilizer(layout, build_table(layout)), np.random.default_rng(0)
    smooth = cv2.resize(random.integers(0, 255, (15, 20, 3), np.uint8), (800, 600))
    yuv = cv2.split(cv2.cvtColor(smooth, cv2.COLOR_BGR2YUV))
    planes = (yuv[0][..., None], cv2.merge(yuv[1:])[::2, ::2].copy())
    for angles in random.uniform(-35, 35, (4, 3)):
        stabilizer.aim(levelling_rotation(Held(*angles).ned_from_body, 1))
        exact = build_table(stabilizer.layout)
        unseen = stabilizer.unseen() > 0
        for mesh in stabilizer.meshes:
            here = mesh.rect.slices
            seen = exact.levels[here] != UNSEEN
            assert np.mean(seen == unseen[here]) < 0.005
            errors = np.abs(mesh.interpolate(stabilizer.positions) - exact.positions[here])[seen]
            assert errors.max(initial=0) < 0.5
        for frame in (Frame((smooth,)), Frame(planes, PixelFormat.NV12)):
            difference = cv2.absdiff(
                MeshSampler(stabilizer).unfold(frame), unfold_once(frame, stabilizer.layout)
            )
            assert np.percentile(difference, 99) <= 3


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
@pytest.mark.parametrize("mount", ["down", "forward"])
def test_a_pole_stays_upright_and_nothing_is_lost_in_a_bank(
    request, tmp_path, color_model, lens_file, backend, mount
):
    if backend == "tensorrt":
        request.getfixturevalue("fake_gpu")
    cv2.imwrite(
        str(tmp_path / "mask.png"), np.pad(np.full((600, 590), 255, np.uint8), [(0, 0), (10, 0)])
    )
    camera = CameraConfig(
        lens=lens_file, mount=mount, field_deg=(0, 100), mask=tmp_path / "mask.png"
    )
    held, pipeline = Held(0, 0, 0), None
    config = DetectorConfig(
        model=color_model, input_size="768x320", backend=backend, precision="fp32"
    )
    for step, (roll, pitch) in enumerate([(0, 0), (30, 0), (-20, 22), (5, -30)]):
        held.turn(roll, pitch, 0)
        pole = [(bearing(20, -38 - dip) @ held.ned_from_body, 3, RED) for dip in range(-12, 13)]
        at_the_rim = bearing(-90, 3) if mount == "down" else bearing(-92, 0)
        frame = Frame((fisheye([*pole, (at_the_rim, 4, BLUE)], mount),), captured_ns=step * 10**8)
        pipeline = pipeline or pipeline_for(
            config, build_setup(camera, has_attitude=True), frame, held
        )
        seen = result_from_message(to_message(pipeline.process(frame, step)))
        found = {one.label: one for one in seen.detections}
        assert degrees_between(found["red"].bearing_ned, bearing(20, -38)) < 0.5
        assert degrees_between(found["red"].bearing, bearing(20, -38) @ held.ned_from_body) < 0.5
        if abs(roll) < 25 or mount == "forward":  # otherwise it is in the sky that is left out
            assert degrees_between(found["blue"].bearing, at_the_rim) < 0.7
        tensor = (pipeline.engine.input if backend == "cpu" else pipeline.engine.input.get())[0]
        patches = cv2.connectedComponentsWithStats(np.uint8(tensor[0] - tensor[1] > 0.5))[2][1:]
        _, _, width, height, _ = max(patches, key=lambda patch: patch[3])
        assert width < 0.33 * height  # 8 by 30 degrees; leaning by 20 it would be 0.5


def test_a_levelled_label_map_answers_in_the_body_frame(tmp_path, lens_file):
    held = Held(25, -10, 70)
    ball = bearing(120, -25) @ held.ned_from_body
    frame = Frame((fisheye([(ball, 8, RED)], lit_deg=(30, 100)),))
    setup = build_setup(
        CameraConfig(lens=lens_file, mount="down", field_deg=(30, 100)), has_attitude=True
    )
    config = SegmenterConfig(model=write_color_segmenter(tmp_path / "s.onnx"))
    ground = result_from_message(
        to_message(pipeline_for(config, setup, frame, held).process(frame))
    )
    azimuth, elevation = np.degrees([np.arctan2(ball[1], ball[0]), -np.arcsin(ball[2])])
    assert ground.label_toward(ball) == ground.label_at(azimuth, elevation) == "red"
    assert ground.label_at(azimuth + 15, elevation) == "grey"
    around = np.arange(0, 360, 10)
    for blind_elevation in (-63, 13):
        assert (ground.class_ids_at(around, blind_elevation) == 255).all()


@pytest.mark.parametrize("field_deg", [10, 30, 60, 100])
@pytest.mark.parametrize("mount", [Mount(), Mount(pitch_deg=-90)])
def test_no_lens_loses_what_is_below_30_degrees_at_any_attitude(field_deg, mount):
    lens = Equidistant(
        center_px=(300, 300), focal_px=290 / np.radians(field_deg), size_px=(600, 600)
    )
    camera = Camera((600, 600), lens, mount, (0, np.radians(field_deg)))
    planner, random = Planner(camera, "auto", np.radians(35)), np.random.default_rng(0)
    size_px = planner.natural_size(640, 32)
    assert np.prod(size_px) < 2.4 * np.prod(Planner(camera).natural_size(640, 32))
    views, field = planner.layout(size_px).views, FieldOfView(camera).bearings[::97]
    for angles in random.uniform(-1, 1, (40, 3)) * (180, 60, 180):
        ned_from_body = Held(*angles).ned_from_body
        tilt = stabilizing_rotation(ned_from_body, np.radians(35) * planner.is_stabilized)
        needed = field[field @ ned_from_body[2] > -0.45] @ tilt.T
        shown = [v.rect.contains(points) for v in views for points in v.points_showing(needed)]
        assert np.any(shown, axis=0).sum() >= 0.99 * len(needed)


def test_what_comes_out_from_behind_the_airframe_is_not_approaching(
    tmp_path, color_model, lens_file
):
    cv2.imwrite(
        str(tmp_path / "mask.png"), np.pad(np.full((600, 300), 255, np.uint8), [(0, 0), (300, 0)])
    )
    setup = build_setup(
        CameraConfig(lens=lens_file, mount="down", field_deg=(0, 100), mask=tmp_path / "mask.png")
    )
    pipeline, found = None, []
    for step in range(25):
        frame = Frame((fisheye([(bearing(-4 + step / 2, -25), 8, RED)]),), captured_ns=step * 10**8)
        pipeline = pipeline or pipeline_for(
            DetectorConfig(model=color_model, input_size="512x256"), setup, frame
        )
        found += to_message(pipeline.process(frame, step)).detections
    assert len(found) > 15
    assert not any(one.HasField("time_to_contact_s") for one in found)
