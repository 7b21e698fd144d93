"""The CPU's short cuts, against the whole graph."""

import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import GraphProto, TensorProto, helper

from ringsight import bundled
from ringsight.capture.frame import Frame
from ringsight.drawing.video_writer import VideoWriter
from ringsight.networks.families import load_network
from ringsight.networks.yolo import network as yolo
from ringsight.networks.yolo.graph_rewrites import winograd_convolution
from ringsight.networks.yolo.sparse_engine import SparseEngine
from ringsight.outputs.files import VideoSink
from ringsight.pipeline.pipeline import Pipeline
from ringsight.replay import prefetched
from ringsight.runtime.backends import open_engine
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.graph_edits import Nodes
from ringsight.runtime.ort_engine import open_session
from ringsight.runtime.parity import outputs_for, reference_engine, synthetic_picture
from ringsight.views.camera_setup import CameraSetup


def bundled_detector(size_px):
    return replace(load_network(bundled.DETECTOR), size_px=size_px)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("shape", [(1, 1), (4, 8), (7, 13), (18, 5)])
def test_tiles_give_the_direct_sum(shape):
    random = np.random.default_rng(sum(shape))
    image, weights = (random.normal(size=size).astype("f4") for size in [(*shape, 5), (9, 5, 3)])
    model = helper.make_model(
        GraphProto(name="a"), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    add, table = Nodes(model.graph, "a"), np.vstack([np.zeros((1, 5), "f4"), image.reshape(-1, 5)])
    rows = 1 + np.arange(len(table) - 1).reshape(shape)
    name, rows = winograd_convolution(add, add("Identity", table), rows, weights)
    model.graph.node.extend(add.made)
    model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    direct = sum(
        padded[y : y + shape[0], x : x + shape[1]] @ weights[3 * y + x] for y, x in np.ndindex(3, 3)
    )
    assert_allclose(
        open_session(model.SerializeToString(), {}).run(None, {})[0][rows], direct, atol=2e-4
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_tensor_is_filled_with_rgb(dtype):
    picture = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)[..., :3]
    tensor = np.zeros((1, 3, 5, 7), dtype)
    fill_tensor(tensor, picture)
    assert_allclose(tensor[0], picture[..., ::-1].transpose(2, 0, 1) / 255, atol=1e-3)


@pytest.mark.parametrize("size_px", [(64, 64), (352, 96)])
def test_any_window_of_prototypes_is_the_whole_graphs(size_px):
    model, random = bundled_detector(size_px), np.random.default_rng(0)
    engine = open_engine(model, "cpu", "fp32")
    assert isinstance(engine, SparseEngine)
    picture = synthetic_picture(size_px)[::-1].copy()
    ((_, expected),) = outputs_for(reference_engine(model), [picture])
    outputs_for(engine, [picture])
    for _ in range(30):
        (x, right), (y, bottom) = (
            np.sort(random.choice(side // 4 + 1, 2, replace=False)) for side in size_px
        )
        engine.outputs[1][...] = np.nan
        engine.compute_prototypes(np.array([[x, y, right - x, bottom - y]]))
        window = np.s_[..., y:bottom, x:right]
        assert_allclose(engine.outputs[1][window], expected[window], atol=1e-3)


def test_a_short_cut_is_compared_once_and_a_wrong_one_is_never_used(monkeypatch):
    shown = []
    for _ in range(2):
        open_engine(bundled_detector((64, 64)), "cpu", "fp32", lambda: shown.append(1) or ())
    assert shown == [1]

    def spoilt(*arguments, split_graph=yolo.split_graph):
        split = split_graph(*arguments)
        split.prototypes.layers[1].weights[0] = 0
        return split

    monkeypatch.setattr(yolo, "split_graph", spoilt)
    for _ in range(2):
        assert not isinstance(open_engine(bundled_detector((96, 64)), "cpu", "fp32"), SparseEngine)


def test_prefetched_frames_keep_their_order_and_their_errors():
    def frames():
        yield from range(1, 50)
        raise OSError("cut")

    taken, threads = [], threading.active_count()
    with pytest.raises(OSError, match="cut"), prefetched(frames()) as fetched:
        taken.extend(fetched)
    assert taken == list(range(1, 50))
    assert threading.active_count() <= threads


@pytest.mark.parametrize("failing", [3, 9])
def test_the_video_is_written_in_order_and_its_error_is_raised(tmp_path, monkeypatch, failing):
    def write(_, picture, time_ns):
        written.append(time_ns)
        if time_ns == failing:
            raise OSError("full")

    def replay():
        with closing(VideoSink(tmp_path / "seen.mp4", 25, network_count=1)) as sink:
            for number in range(10):
                sink.send(pipeline.process(replace(frame, captured_ns=number)))

    monkeypatch.setattr(VideoWriter, "write", write)
    network, frame = bundled_detector((64, 64)), Frame((synthetic_picture((64, 64)),))
    pipeline = Pipeline(network, reference_engine(network), CameraSetup())
    written, threads = [], threading.active_count()
    with pytest.raises(OSError, match="full"):
        replay()
    assert written == list(range(failing + 1))
    assert threading.active_count() <= threads
