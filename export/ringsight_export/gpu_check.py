"""Runs the CUDA path beside the CPU's on real frames, and times it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, permutations
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ringsight.arrays import Bools, Image
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame, PixelFormat
from ringsight.config import CameraConfig, NetworkConfig, build_setup
from ringsight.errors import BackendError
from ringsight.networks.detections import Detections
from ringsight.networks.detector import Detector
from ringsight.networks.families import load_network
from ringsight.networks.network import DenseMap, Network
from ringsight.outputs.messages import to_message
from ringsight.pipeline.pipeline import Pipeline
from ringsight.pipeline.result import Result
from ringsight.runtime.backends import open_engine
from ringsight.runtime.cpu_sampler import CpuSampler, fill_tensor
from ringsight.runtime.cuda_sampler import CudaSampler
from ringsight.runtime.cuda_support import capture
from ringsight.runtime.engine import Engine, address_of, allocate, load_cupy
from ringsight.runtime.model import is_segmenter_checkpoint
from ringsight.runtime.parity import reference_engine
from ringsight.views.table import SamplingTable
from ringsight.wire.results import status_name
from ringsight.wire.segmented import NOT_SEEN
from ringsight_export.checkpoint import open_checkpoint

_FRAMES = 20
_REPEATS = 100
_COPIED_BYTES = 128 << 20
_BATCH = 10
_MAX_LEVELS_APART = 8  # OpenCV 4 rounds positions to 1/32 pixel, which shows at sharp edges
_MEAN_LEVELS_APART = 1.0
_CONFIDENT_BY = 0.1  # an object this far above the threshold must be found by both
_MIN_AGREEMENT = 0.95


def check_gpu(footage: Path, camera: CameraConfig, config: NetworkConfig) -> Iterator[str]:
    """Yields a report, and raises at the first disagreement. The model may be of either role."""
    assert config.model is not None
    runtime = load_cupy().cuda.runtime
    frames, setup = list(islice(open_footage(footage), _FRAMES)), build_setup(camera)
    network = load_network(config.model).fitted_to(setup.planner_for(frames[0]), config.input_size)
    engine = _gpu_engine(network, config.model, config)
    on_cpu, on_gpu = (Pipeline(network, one, setup) for one in (reference_engine(network), engine))
    gpu = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    graph, (width, height) = "with" if engine.capturable else "without", network.size_px
    yield f"{gpu}, {engine.name}, {graph} a CUDA graph, input {width}x{height}"

    on_gpu.update_views(frames[0])
    for pixel_format in PixelFormat:
        yield _check_sampler(on_gpu.views.table, frame_as(frames[0].to_bgr(), pixel_format), engine)
    yield f"a plain copy on this GPU reads and writes {_copying_gb_per_s(engine):.0f} GB/s"

    counts = [_agreement(on_cpu.process(frame), on_gpu.process(frame)) for frame in frames]
    same, total = np.sum(counts, axis=0).tolist()
    if not total:
        raise BackendError(f"there is nothing to compare in {footage}; use footage with objects")
    if network.role == "detector":
        yield f"detections: {same} of {total} confident ones are found on both devices"
    else:
        yield f"labels: {same} of {total} cells are the same on both devices"
    if same < _MIN_AGREEMENT * total:
        raise BackendError("the GPU's results differ from the CPU's; try precision fp32")

    def frame_to_message(index: int) -> None:
        to_message(on_gpu.process(frames[index % len(frames)], index)).SerializeToString()

    yield f"network alone: {_gpu_ms(engine.run, engine):.2f} ms"
    yield f"frame to message: {_median_ms(frame_to_message):.2f} ms"


def _gpu_engine(network: Network, source: Path, config: NetworkConfig) -> Engine:
    """Runs a checkpoint in torch, which checks all but TensorRT on a machine without it."""
    was_exported = network.file.path != source
    if was_exported and config.backend == "auto" and not is_segmenter_checkpoint(source):
        with TemporaryDirectory() as scratch:
            checkpoint = open_checkpoint(source, Path(scratch))
        return checkpoint.open_engine(network, "cuda", half=config.precision == "fp16")
    engine = open_engine(network, config.backend, config.precision)
    if engine.device != "cuda":
        raise BackendError("neither TensorRT nor ONNX Runtime can use the GPU; give a .pt file")
    return engine


def _agreement(expected: Result, actual: Result) -> tuple[int, int]:
    """Counts the confident objects, or the cells, on which two results agree, and all of them."""
    if expected.status != actual.status:
        raise BackendError(f"the GPU gives {status_name(actual.status)}; try precision fp32")
    if isinstance(expected.found, DenseMap) and isinstance(actual.found, DenseMap):
        same = (expected.found.cells == actual.found.cells)[expected.found.cells != NOT_SEEN]
    else:
        assert isinstance(expected.network, Detector)
        min_score = expected.network.settings.score_threshold + _CONFIDENT_BY
        pairs = permutations([expected.detections, actual.detections])
        same = np.concatenate([_found_again(one, other, min_score) for one, other in pairs])
    return int(same.sum()), len(same)


def frame_as(bgr: Image, pixel_format: PixelFormat) -> Frame:
    """Returns the picture as a camera of that format would deliver it."""
    if not pixel_format.is_yuv:
        opaque = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
        return Frame((bgr if pixel_format is PixelFormat.BGR else opaque,), pixel_format)
    frame = Frame((), pixel_format)
    yuv_from_bgr = np.linalg.inv(np.vstack([frame.colors.bgr_from_yuv, [0, 0, 0, 1]]))[:3]
    yuv = cv2.transform(bgr, yuv_from_bgr)
    luma, chroma = yuv[..., :1].copy(), yuv[::2, ::2, 1:].copy()
    if pixel_format is PixelFormat.NV12:
        return replace(frame, planes=(luma, chroma))
    return replace(frame, planes=(luma, chroma[..., :1].copy(), chroma[..., 1:].copy()))


def _check_sampler(table: SamplingTable, frame: Frame, engine: Engine) -> str:
    sampler = CudaSampler(table, frame.pixel_format, engine.input, engine.stream)
    sampler.stage(frame)
    sampler.enqueue_upload()
    kernel_ms = _gpu_ms(sampler.enqueue_kernel, engine)
    expected = np.empty(engine.input.shape, np.float32)
    fill_tensor(expected, CpuSampler(table).unfold(frame))
    apart = 255 * np.abs(engine.input.get() - expected)
    verdict = f"{apart.mean():.2f} grey levels from OpenCV on average, {apart.max():.1f} at most"
    if not (apart.mean() <= _MEAN_LEVELS_APART and apart.max() <= _MAX_LEVELS_APART):
        raise BackendError(f"the {frame.pixel_format.name} kernel is {verdict}; do not fly with it")
    # At most: a view may leave part of the frame unread.
    moved = sum(one.nbytes for one in (*frame.planes, table.positions, table.levels))
    moved += expected.size * engine.input.dtype.itemsize
    speed = f"{kernel_ms:.3f} ms, up to {moved / kernel_ms / 1e6:.0f} GB/s"
    return f"sampling {frame.pixel_format.name}: {speed}, {verdict}"


def _copying_gb_per_s(engine: Engine) -> float:
    """Measures the card's memory bandwidth, on more bytes than its cache holds."""
    runtime = load_cupy().cuda.runtime
    buffers = [allocate("cuda", (_COPIED_BYTES,), np.uint8) for _ in range(2)]
    to, source = map(address_of, buffers)
    kind, stream = runtime.memcpyDeviceToDevice, engine.stream.ptr
    copy = partial(runtime.memcpyAsync, to, source, _COPIED_BYTES, kind, stream)
    return 2 * _COPIED_BYTES / _gpu_ms(copy, engine) / 1e6


def _found_again(wanted: Detections, offered: Detections, min_score: float) -> Bools:
    """Tells for each confident detection whether one of its class has nearly its box."""
    boxes = wanted.boxes_xyxy[:, None]
    reach = 0.1 * (boxes[..., 2:] - boxes[..., :2]).max(axis=2) + 2
    near = np.abs(boxes - offered.boxes_xyxy).max(axis=2) <= reach
    same = near & (wanted.class_ids[:, None] == offered.class_ids)
    return np.asarray(same.any(axis=1))[wanted.scores > min_score]


def _gpu_ms(enqueue: Callable[[], None], engine: Engine) -> float:
    """Times GPU work, as a CUDA graph where possible, so that Python's launches do not count."""
    stream = engine.stream

    def enqueue_batch() -> None:
        for _ in range(_BATCH):
            enqueue()

    enqueue()
    stream.synchronize()
    graph = capture(stream, enqueue_batch) if engine.capturable else None

    def run(_: int) -> None:
        if graph is None:
            enqueue_batch()
        else:
            graph.launch(stream)
        stream.synchronize()

    return _median_ms(run, _REPEATS // _BATCH) / _BATCH


def _median_ms(work: Callable[[int], None], repeats: int = _REPEATS) -> float:
    times_s = []
    for index in range(repeats):
        started_s = time.perf_counter()
        work(index)
        times_s.append(time.perf_counter() - started_s)
    return 1e3 * median(times_s)
