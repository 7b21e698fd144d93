"""What a detector's file says about itself."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ringsight.arrays import Size
from ringsight.errors import ModelError, first_line
from ringsight.files import require_file, sha256_of
from ringsight.views.planner import MAX_INPUT_SIDE_PX

FORMAT_KEY = "ringsight_format"
FORMAT_VERSION = 1
_MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class Model:
    path: Path
    shown_as: str  # the file that the user named
    sha256: str
    labels: tuple[str, ...]
    end_to_end: bool  # the network leaves no duplicates, and gives one row an object
    embeds_nms: bool
    nominal_size: Size  # as trained, or as exported
    stride: int
    fixed_size: Size | None
    free_dims: tuple[str, ...] = ()  # ONNX's names for the input's dimensions; "" where fixed

    @property
    def is_engine(self) -> bool:
        return self.path.suffix.lower() == ".engine"

    def check_size(self, size_px: Size) -> Size:
        if self.fixed_size is None:
            check_input_size(size_px, self.stride)
        elif self.fixed_size != size_px:
            raise ModelError(
                f"{self.shown_as} takes only {self.fixed_size[0]}x{self.fixed_size[1]}; leave out "
                "the input size, or export it again for that size"
            )
        return size_px

    def metadata(self, size_px: Size) -> dict[str, Any]:
        """For an engine of this model, under Ultralytics' names."""
        return {
            FORMAT_KEY: FORMAT_VERSION,
            "task": "segment",
            "names": dict(enumerate(self.labels)),
            "imgsz": size_px[::-1],
            "stride": self.stride,
            "end2end": self.end_to_end,
            "args": {"nms": self.embeds_nms},
        }


def check_input_size(size_px: Size, stride: int) -> None:
    if any(side % stride or not 2 * stride <= side <= MAX_INPUT_SIDE_PX for side in size_px):
        raise ModelError(
            f"the network cannot take {size_px[0]}x{size_px[1]}; use multiples of {stride} "
            f"from {2 * stride} to {MAX_INPUT_SIDE_PX}"
        )


def read_model(path: Path) -> Model:
    require_file(path, "model", ModelError)
    if path.suffix.lower() == ".engine":
        return _from_metadata(path, _engine_metadata(path), None, ())
    if path.suffix.lower() != ".onnx":
        raise ModelError(f"{path} is no model; give a YOLO-seg .onnx, .engine or .pt file")
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path} is cut or no ONNX file; copy or export it again") from None
    if any(tensor.external_data for tensor in model.graph.initializer):  # its hash would miss them
        raise ModelError(f"{path} keeps its weights in another file; export it as one file")
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    dims = inputs[0].type.tensor_type.shape.dim if len(inputs) == 1 else []
    if len(dims) != 4 or dims[0].dim_value > 1 or dims[1].dim_value != 3:
        raise ModelError(
            f"{path} does not take one RGB image; export a YOLO-seg model with batch 1"
        )
    fixed_size = (dims[3].dim_value, dims[2].dim_value)
    return _from_metadata(
        path,
        {entry.key: entry.value for entry in model.metadata_props},
        fixed_size if all(fixed_size) else None,
        tuple(dim.dim_param for dim in dims),
    )


def split_engine(content: bytes) -> tuple[bytes, bytes]:
    """The JSON that Ultralytics puts before an engine (empty if absent), and the engine."""
    length = int.from_bytes(content[:4], "little")
    if length > _MAX_HEADER_BYTES or content[4:5] != b"{":
        return b"", content
    return content[4 : 4 + length], content[4 + length :]


def join_engine(metadata: Mapping[str, Any], plan: bytes) -> bytes:
    header = json.dumps(metadata).encode()
    return len(header).to_bytes(4, "little") + header + plan


def _engine_metadata(path: Path) -> dict[str, Any] | None:
    header, _ = split_engine(path.read_bytes())
    try:
        return json.loads(header) if header else None
    except ValueError:
        raise ModelError(f"{path} is cut; copy or export it again") from None


def _from_metadata(
    path: Path, metadata: Mapping[str, Any] | None, size: Size | None, free_dims: tuple[str, ...]
) -> Model:
    metadata = metadata or {}

    def literal(key: str, default: Any) -> Any:
        value = metadata.get(key, default)
        return ast.literal_eval(value) if isinstance(value, str) else value

    if metadata.get("task", "segment") != "segment":
        raise ModelError(f"{path} is a {metadata['task']!r} model without masks; use a -seg model")
    if metadata.get("dla") is not None:
        raise ModelError(f"{path} is built for the DLA, which is not supported; give its ONNX file")
    try:
        if literal(FORMAT_KEY, FORMAT_VERSION) > FORMAT_VERSION:
            raise ModelError(f"{path} is in a newer format; upgrade Ringsight or export it again")
        names = literal("names", {})
        names = names if isinstance(names, dict) else dict(enumerate(names))
        height, width = literal("imgsz", (640, 640))
        embeds_nms = bool(literal("args", {}).get("nms"))
        return Model(
            path=path,
            shown_as=str(path),
            sha256=sha256_of(path),
            labels=tuple(str(names[key]) for key in sorted(names, key=int)),
            end_to_end=bool(literal("end2end", False)) or embeds_nms,
            embeds_nms=embeds_nms,
            nominal_size=(int(width), int(height)),
            stride=max(32, int(literal("stride", 32))),
            fixed_size=size,
            free_dims=free_dims,
        )
    except (ValueError, SyntaxError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} has broken metadata ({first_line(error)}); export anew") from None
