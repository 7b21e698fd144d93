"""What the files of detectors and of segmenters have in common."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ringsight.arrays import Size
from ringsight.errors import ModelError, first_line
from ringsight.files import require_file
from ringsight.views.planner import MAX_INPUT_SIDE_PX

FORMAT_KEY = "ringsight_format"
FORMAT_VERSION = 1
SEGMENTER_TASK = "ringsight_segmenter"  # in its exports' metadata, and the first key of a .pt
_MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    path: Path
    shown_as: str  # the file that the user named
    sha256: str
    labels: tuple[str, ...]
    nominal_size: Size  # as trained, or as exported
    stride: int
    fixed_size: Size | None
    free_dims: tuple[str, ...] = ()  # ONNX's names for the input's dimensions; "" where fixed

    @property
    def is_engine(self) -> bool:
        return self.path.suffix.lower() == ".engine"

    @property
    def graph_id(self) -> str:
        """Differs wherever `graph` does."""
        return self.sha256[:24]

    def graph(self) -> onnx.ModelProto:
        """The network as it is to be run."""
        return onnx.load(self.path)

    def check_size(self, size_px: Size) -> Size:
        if self.fixed_size is None:
            check_input_size(size_px, self.stride)
        elif self.fixed_size != size_px:
            raise ModelError(
                f"{self.shown_as} takes only {self.fixed_size[0]}x{self.fixed_size[1]}; leave out "
                "the input size, or export it again for that size"
            )
        return size_px


def check_input_size(size_px: Size, stride: int) -> None:
    if any(side % stride or not 2 * stride <= side <= MAX_INPUT_SIDE_PX for side in size_px):
        raise ModelError(
            f"the network cannot take {size_px[0]}x{size_px[1]}; use multiples of {stride} "
            f"from {2 * stride} to {MAX_INPUT_SIDE_PX}"
        )


@dataclass(frozen=True)
class Description:
    path: Path
    metadata: Mapping[str, Any]
    fixed_size: Size | None = None
    free_dims: tuple[str, ...] = ()

    def literal(self, key: str, default: Any = None) -> Any:
        """ONNX keeps metadata as text, and an engine as JSON."""
        value = self.metadata.get(key, default)
        return ast.literal_eval(value) if isinstance(value, str) else value

    @property
    def labels(self) -> tuple[str, ...]:
        names = self.literal("names", {})
        names = names if isinstance(names, dict) else dict(enumerate(names))
        return tuple(str(names[key]) for key in sorted(names, key=int))

    @property
    def nominal_size(self) -> Size:
        height, width = self.literal("imgsz", (640, 640))
        return int(width), int(height)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            if self.literal(FORMAT_KEY, FORMAT_VERSION) > FORMAT_VERSION:
                raise ModelError(
                    f"{self.path} is in a newer format; upgrade Ringsight or export it again"
                )
            yield
        except (ValueError, SyntaxError, TypeError, AttributeError, KeyError) as error:
            raise ModelError(
                f"{self.path} has broken metadata ({first_line(error)}); export anew"
            ) from None


def describe(path: Path) -> Description:
    require_file(path, "model", ModelError)
    if path.suffix.lower() == ".engine":
        return Description(path, _engine_metadata(path))
    if path.suffix.lower() != ".onnx":
        raise ModelError(f"{path} is no model; give an .onnx, .engine or .pt file")
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path} is cut or no ONNX file; copy or export it again") from None
    if any(tensor.external_data for tensor in model.graph.initializer):  # its hash would miss them
        raise ModelError(f"{path} keeps its weights in another file; export it as one file")
    inputs = true_inputs(model.graph)
    dims = inputs[0].type.tensor_type.shape.dim if len(inputs) == 1 else []
    if len(dims) != 4 or dims[0].dim_value > 1 or dims[1].dim_value != 3:
        raise ModelError(f"{path} does not take one RGB image; export it as 1x3xHxW")
    fixed_size = (dims[3].dim_value, dims[2].dim_value)
    return Description(
        path,
        {entry.key: entry.value for entry in model.metadata_props},
        fixed_size if all(fixed_size) else None,
        tuple(dim.dim_param for dim in dims),
    )


def true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def split_engine(content: bytes) -> tuple[bytes, bytes]:
    """The JSON that Ultralytics puts before an engine (empty if absent), and the engine."""
    length = int.from_bytes(content[:4], "little")
    if length > _MAX_HEADER_BYTES or content[4:5] != b"{":
        return b"", content
    return content[4 : 4 + length], content[4 + length :]


def join_engine(metadata: Mapping[str, Any], plan: bytes) -> bytes:
    header = json.dumps(metadata).encode()
    return len(header).to_bytes(4, "little") + header + plan


def _engine_metadata(path: Path) -> dict[str, Any]:
    header, _ = split_engine(path.read_bytes())
    try:
        return dict(json.loads(header or "{}"))
    except ValueError:
        raise ModelError(f"{path} is cut; copy or export it again") from None
