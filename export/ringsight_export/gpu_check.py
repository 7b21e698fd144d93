"""Runs the CUDA path beside the CPU's on real frames, and times it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ringsight.arrays import Image, Size
from ringsight.capture.footage import open_footage
from ringsight.capture.frame import Frame, PixelFormat
from ringsight.config import CameraConfig, DetectorConfig, build_setup
from ringsight.errors import BackendError
from ringsight.perception.backends import open_engine
from ringsight.perception.checkpoints import load_model
from ringsight.perception.detections import Detections
from ringsight.perception.detector import Detector
from ringsight.perception.model import Model
from ringsight.perception.parity import whole_graph
from ringsight.perception.pipeline import Pipeline
from ringsight.runtime.cpu_sampler import CpuSampler, fill_tensor
from ringsight.runtime.cuda_sampler import CudaSampler
from ringsight.runtime.cuda_support import capture
from ringsight.runtime.engine import Engine, address_of, allocate, load_cupy
from ringsight.service.detecting import input_size
from ringsight.service.messages import detection_list
from ringsight.views.table import SamplingTable
from ringsight_export.checkpoint import load_checkpoint

_FRAMES = 20
_REPEATS = 100
_COPIED_BYTES = 128 << 20
_BATCH = 10
_MOST_LEVELS_APART = 8  # OpenCV 4 rounds positions to 1/32 pixel, which shows at sharp edges
_MEAN_LEVELS_APART = 1.0
_CONFIDENT_BY = 0.1  # an object this far above the threshold must be found by both
_LEAST_AGREEMENT = 0.95


def check_gpu(footage: Path, camera: CameraConfig, config: DetectorConfig) -> Iterator[str]:
    """Yields a report, and raises at the first disagreement."""
    assert config.model is not None
    runtime = load_cupy().cuda.runtime
    frames = list(islice(open_footage(footage), _FRAMES))
    setup = build_setup(camera)
    model = load_model(config.model)
    size_px = input_size(model, setup.planner_for(frames[0]), config)
    engine = _gpu_engine(model, size_px, config)
    on_cpu, on_gpu = (
        Pipeline(setup, Detector(model, one, config.filters))
        for one in (whole_graph(model, size_px), engine)
    )
    gpu = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    graph = "with" if engine.capturable else "without"
    yield f"{gpu}, {engine.name}, {graph} a CUDA graph, input {size_px[0]}x{size_px[1]}"

    on_gpu.follow(frames[0])
    for pixel_format in PixelFormat:
        frame = frame_as(frames[0].to_bgr(), pixel_format)
        yield _check_sampler(on_gpu.detector.table, frame, engine)
    yield f"a plain copy on this GPU reads and writes {_copying_gb_per_s(engine):.0f} GB/s"

    confident = config.score_threshold + _CONFIDENT_BY
    found: list[bool] = []
    for frame in frames:
        expected, actual = on_cpu.perceive(frame), on_gpu.perceive(frame)
        if expected.status is not actual.status:
            raise BackendError(f"the GPU gives {actual.status.name}; try precision fp32")
        found += _refound(expected.detections, actual.detections, confident)
        found += _refound(actual.detections, expected.detections, confident)
    if not found:
        raise BackendError(f"there is nothing to compare in {footage}; use footage with objects")
    yield f"detections: {sum(found)} of {len(found)} confident ones are found on both devices"
    if np.mean(found) < _LEAST_AGREEMENT:
        raise BackendError("the GPU's detections differ from the CPU's; try precision fp32")

    def frame_to_message(index: int) -> None:
        frame = frames[index % len(frames)]
        labels = on_gpu.detector.labels
        detection_list("", index, frame, on_gpu.perceive(frame), labels).SerializeToString()

    yield f"network alone: {_gpu_ms(engine.run, engine):.2f} ms"
    yield f"frame to message: {_median_ms(frame_to_message):.2f} ms"


def _gpu_engine(model: Model, size_px: Size, config: DetectorConfig) -> Engine:
    if config.model and config.model.suffix.lower() == ".pt" and config.backend == "auto":
        with TemporaryDirectory() as scratch:
            checkpoint = load_checkpoint(config.model, Path(scratch))
        from ringsight_export.torch_engine import TorchEngine

        return TorchEngine(checkpoint, size_px, "cuda", half=config.precision == "fp16")
    engine = open_engine(model, size_px, config.backend, config.precision)
    if engine.device != "cuda":
        raise BackendError("neither TensorRT nor ONNX Runtime can use the GPU; give a .pt file")
    return engine


def frame_as(bgr: Image, pixel_format: PixelFormat) -> Frame:
    """The picture as a camera of that format would deliver it."""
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
    if not (apart.mean() <= _MEAN_LEVELS_APART and apart.max() <= _MOST_LEVELS_APART):
        raise BackendError(f"the {frame.pixel_format.name} kernel is {verdict}; do not fly with it")
    # At most: a view may leave part of the frame unread.
    moved = sum(one.nbytes for one in (*frame.planes, table.positions, table.levels))
    moved += expected.size * engine.input.dtype.itemsize
    speed = f"{kernel_ms:.3f} ms, up to {moved / kernel_ms / 1e6:.0f} GB/s"
    return f"sampling {frame.pixel_format.name}: {speed}, {verdict}"


def _copying_gb_per_s(engine: Engine) -> float:
    """What the card's memory can do, on more bytes than its cache holds."""
    runtime = load_cupy().cuda.runtime
    buffers = [allocate("cuda", (_COPIED_BYTES,), np.uint8) for _ in range(2)]
    to, source = map(address_of, buffers)
    kind, stream = runtime.memcpyDeviceToDevice, engine.stream.ptr
    copy = partial(runtime.memcpyAsync, to, source, _COPIED_BYTES, kind, stream)
    return 2 * _COPIED_BYTES / _gpu_ms(copy, engine) / 1e6


def _refound(wanted: Detections, offered: Detections, min_score: float) -> list[bool]:
    """For each confident detection, whether one of its class has nearly its box."""
    boxes = wanted.boxes_xyxy[:, None]
    reach = 0.1 * (boxes[..., 2:] - boxes[..., :2]).max(axis=2) + 2
    near = np.abs(boxes - offered.boxes_xyxy).max(axis=2) <= reach
    same = near & (wanted.class_ids[:, None] == offered.class_ids)
    return [bool(one) for one in same.any(axis=1)[wanted.scores > min_score]]


def _gpu_ms(enqueue: Callable[[], None], engine: Engine) -> float:
    """Replayed as a graph where possible, so that Python's launches are not what is timed."""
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
