"""Chooses the fastest way to run a model on the CPU that still gives the file's own results."""

import hashlib
import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import onnx

from ringsight.arrays import Image, Size
from ringsight.errors import ModelError
from ringsight.files import cache_folder
from ringsight.perception.model import Model
from ringsight.perception.parity import (
    AnyModel,
    Precision,
    outputs_for,
    require_agreement,
    synthetic_picture,
    whole_graph,
)
from ringsight.perception.sparse_engine import SparseEngine
from ringsight.perception.split import SplitGraph, UnknownGraph, split_graph
from ringsight.runtime.engine import Engine, cpu_flags, cpu_has_bfloat16
from ringsight.runtime.graph_edits import is_quantized
from ringsight.runtime.half_precision import is_half
from ringsight.runtime.openvino_engine import OpenVinoEngine, has_openvino
from ringsight.runtime.ort_engine import OrtEngine

_log = logging.getLogger(__name__)


def fastest_on_cpu(
    model: AnyModel,
    size_px: Size,
    precision: Precision,
    pictures: Callable[[], Sequence[Image]] = tuple,
) -> Engine:
    """Each way is compared with the whole graph once, on `pictures` and a synthetic one."""
    for computed_in, open_engine in _ways(model, size_px, precision):
        try:
            engine = open_engine()
            verdict = _verdict_file(model, size_px, engine)
            if not (verdict and verdict.exists()):
                shown = [*pictures(), synthetic_picture(size_px)]
                expected = outputs_for(whole_graph(model, size_px), shown)
                require_agreement(model, expected, engine, shown, computed_in)
                with suppress(OSError):  # it is then compared at each start
                    if verdict:
                        verdict.touch()
        except ModelError as error:
            _log.info("passed over %s: %s", computed_in.upper(), str(error).partition(";")[0])
        else:
            return engine
    return whole_graph(model, size_px)


def _ways(
    model: AnyModel, size_px: Size, precision: Precision
) -> Iterator[tuple[str, Callable[[], Engine]]]:
    """The fastest first, each after the precision that it computes in."""
    graph = model.graph()
    int8 = is_quantized(graph)
    bfloat16 = cpu_has_bfloat16() and (precision != "fp32" if int8 else precision == "bf16")
    if usable := has_openvino() and (int8 or bfloat16) and not is_half(graph):
        faster = partial(OpenVinoEngine, size_px=size_px, label=model.shown_as, bfloat16=bfloat16)
        split = _split(model, graph, None)
        yield (
            "int8" if int8 else "bf16",
            partial(SparseEngine, split, faster) if split else partial(faster, graph),
        )
    if int8 or precision == "bf16":
        needs = "an x86 CPU" if int8 else "a CPU with AVX-512 BF16"
        why = "it was passed over" if usable else f"it needs the extra openvino, and {needs}"
        _log.warning("this is far slower without OpenVINO: %s", why)

    def exact(trunk: onnx.ModelProto) -> Engine:
        return OrtEngine(trunk.SerializeToString(), size_px, "cpu", model.free_dims)

    if split := _split(model, graph, size_px):
        yield "int8" if int8 else "fp32", partial(SparseEngine, split, exact)


def _split(model: AnyModel, graph: onnx.ModelProto, tiled_px: Size | None) -> SplitGraph | None:
    if isinstance(model, Model) and not (model.end_to_end or is_half(graph)):
        with suppress(UnknownGraph):
            return split_graph(graph, tiled_px)
    return None


def _verdict_file(model: AnyModel, size_px: Size, engine: Engine) -> Path | None:
    """It exists once they have agreed, with this runtime, this code and this kind of CPU."""
    facts = model.graph_id, size_px, engine.name, _code_id(), platform.machine(), cpu_flags()
    with suppress(OSError, RuntimeError):  # no home folder, or one that cannot be written
        return cache_folder() / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}.agreed"
    return None


@cache
def _code_id() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("perception/*.py"), *package.glob("runtime/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
