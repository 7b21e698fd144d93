"""The CPU's short cuts, against the whole graph."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import GraphProto, TensorProto, helper

from ringsight import bundled
from ringsight.perception import cpu_engines
from ringsight.perception.cpu_engines import fastest_on_cpu
from ringsight.perception.model import read_model
from ringsight.perception.parity import outputs_for, synthetic_picture, whole_graph
from ringsight.perception.sparse_engine import SparseEngine
from ringsight.replay.overlap import ahead, behind
from ringsight.runtime.cpu_sampler import fill_tensor
from ringsight.runtime.graph_edits import Nodes
from ringsight.runtime.ort_engine import open_session
from ringsight.runtime.winograd import tiled_convolution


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
    name, rows = tiled_convolution(add, add("Identity", table), rows, weights)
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
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_tensor_is_filled_however_it_lies_in_memory(dtype, order):
    picture = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)[..., :3]
    memory = np.zeros(np.take((1, 3, 5, 7), order), dtype)
    tensor = memory.transpose(np.argsort(order))[:, ::-1]
    fill_tensor(tensor, picture)
    assert_allclose(tensor[0], picture[..., ::-1].transpose(2, 0, 1) / 255, atol=1e-3)


@pytest.mark.parametrize("size_px", [(64, 64), (352, 96)])
def test_any_window_of_prototypes_is_the_whole_graphs(size_px):
    model, random = read_model(bundled.DETECTOR), np.random.default_rng(0)
    engine = fastest_on_cpu(model, size_px, "fp32")
    assert isinstance(engine, SparseEngine)
    picture = synthetic_picture(size_px)[::-1].copy()
    ((_, expected),) = outputs_for(whole_graph(model, size_px), [picture])
    outputs_for(engine, [picture])
    for _ in range(30):
        (x, right), (y, bottom) = (
            np.sort(random.choice(side // 4 + 1, 2, replace=False)) for side in size_px
        )
        engine.outputs[1][...] = np.nan
        engine.draw_prototypes(np.array([[x, y, right - x, bottom - y]]))
        window = np.s_[..., y:bottom, x:right]
        assert_allclose(engine.outputs[1][window], expected[window], atol=1e-3)


def test_a_short_cut_is_compared_once_and_a_wrong_one_is_never_used(monkeypatch):
    model, shown = read_model(bundled.DETECTOR), []
    for _ in range(2):
        fastest_on_cpu(model, (64, 64), "fp32", lambda: shown.append(1) or ())
    assert shown == [1]

    def spoilt(*arguments, split_graph=cpu_engines.split_graph):
        split = split_graph(*arguments)
        split.prototypes.layers[1].weights[0] = 0
        return split

    monkeypatch.setattr(cpu_engines, "split_graph", spoilt)
    for _ in range(2):
        assert not isinstance(fastest_on_cpu(model, (96, 64), "fp32"), SparseEngine)


def test_overlapped_stages_keep_their_order_and_their_errors():
    def frames():
        yield from range(1, 50)
        raise OSError("cut")

    def replay(write):
        with ahead(frames()) as fetched, behind() as later:
            for frame in fetched:
                later(lambda frame=frame: write(frame))

    written, threads = [], threading.active_count()
    with pytest.raises(OSError, match="cut"):
        replay(written.append)
    assert written == list(range(1, 50))
    with pytest.raises(ZeroDivisionError):
        replay(lambda frame: 1 / (frame - 7))
    assert threading.active_count() <= threads
