"""Opens a model on the best runtime, building and caching a TensorRT engine where needed."""

import logging
import platform
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from ringsight.arrays import Image, Size
from ringsight.errors import BackendError, ModelError
from ringsight.files import cache_folder, written_whole
from ringsight.perception.cpu_engines import fastest_on_cpu
from ringsight.perception.model import Model
from ringsight.perception.model_file import split_engine
from ringsight.perception.parity import (
    AnyModel,
    Measures,
    Precision,
    outputs_for,
    require_agreement,
    synthetic_picture,
    whole_graph,
)
from ringsight.runtime.engine import Engine
from ringsight.runtime.graph_edits import is_quantized
from ringsight.runtime.half_precision import is_half, to_half
from ringsight.runtime.trt_build import build_plan, target_name
from ringsight.runtime.trt_engine import TensorRtEngine

Backend = Literal["auto", "tensorrt", "cuda", "cpu"]
Pictures = Callable[[Size], Sequence[Image]]

_log = logging.getLogger(__name__)


def on_jetson() -> bool:
    """The kernel's name shows also inside a container."""
    return "tegra" in platform.release() or Path("/etc/nv_tegra_release").exists()


def open_engine(
    model: AnyModel,
    size_px: Size,
    backend: Backend = "auto",
    precision: Precision = "fp16",
    pictures: Pictures = lambda _: (),
) -> Engine:
    """A form that is not the file's own is first compared with it on `pictures`."""
    if model.is_engine:
        if backend not in ("auto", "tensorrt"):
            raise BackendError(
                f"{model.path} runs only on TensorRT; give its ONNX file for {backend}"
            )
        return _load_plan(model, split_engine(model.path.read_bytes())[1], size_px)
    if backend == "tensorrt":
        return _cached_tensorrt(model, size_px, "fp32" if precision == "fp32" else "fp16", pictures)
    if backend == "cuda":
        return whole_graph(model, size_px, "cuda")
    if backend == "cpu":
        return fastest_on_cpu(model, size_px, precision, partial(pictures, size_px))

    refusals: dict[str, None] = {}
    for choice in ("tensorrt", "cuda"):
        try:
            engine = open_engine(model, size_px, choice, precision, pictures)
            break
        except BackendError as error:
            refusals[str(error)] = None
    else:
        if on_jetson():
            raise BackendError(
                f"this Jetson's GPU cannot be used: {'. '.join(refusals)}. "
                "To accept the far slower CPU, ask for the backend cpu"
            )
        engine = open_engine(model, size_px, "cpu", precision, pictures)
    for refusal in refusals:
        _log.info("passed over: %s", refusal)
    return engine


def build_checked(
    model: AnyModel, size_px: Size, precision: Precision, pictures: Sequence[Image]
) -> tuple[bytes, Engine, Measures]:
    """A new TensorRT engine that agrees with its ONNX source."""
    pictures = [*pictures, synthetic_picture(size_px)]
    expected = outputs_for(whole_graph(model, size_px), pictures)
    graph = model.graph()
    computed_in = "int8" if is_quantized(graph) else "fp16" if is_half(graph) else precision
    if precision == "fp16" and not is_half(graph):
        graph = to_half(graph)
    _log.info(
        "building a TensorRT engine for %dx%d in %s: this takes minutes",
        *size_px,
        computed_in,
        extra={"before_wait": True},
    )
    plan = build_plan(graph, size_px, model.shown_as)
    engine = _load_plan(model, plan, size_px)
    return plan, engine, require_agreement(model, expected, engine, pictures, computed_in)


def _load_plan(model: AnyModel, plan: bytes, size_px: Size) -> Engine:
    engine = TensorRtEngine(plan, size_px, model.shown_as)
    if isinstance(model, Model) and model.embeds_nms:
        engine.capturable = False  # its output's size depends on the data
    return engine


def _cached_tensorrt(
    model: AnyModel, size_px: Size, precision: Precision, pictures: Pictures
) -> Engine:
    name = f"{model.graph_id}-{size_px[0]}x{size_px[1]}-{precision}-{target_name()}.engine"
    cached = cache_folder() / name
    if cached.exists():
        try:
            return _load_plan(model, cached.read_bytes(), size_px)
        except ModelError:
            _log.warning("the cached engine %s is damaged", cached)
    plan, engine, _ = build_checked(model, size_px, precision, pictures(size_px))
    with written_whole(cached) as draft:
        draft.write_bytes(plan)
    return engine
