"""The interface of a model family."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

from ringsight.arrays import Floats, Image, Size
from ringsight.errors import ModelError
from ringsight.networks.detections import Detections
from ringsight.runtime.engine import Array, Engine
from ringsight.runtime.model import FORMAT_KEY, FORMAT_VERSION, Model, ModelFile
from ringsight.runtime.runners import Outputs
from ringsight.views.layout import Layout
from ringsight.views.planner import Planner, round_up_to_stride
from ringsight.views.views import Views
from ringsight.wire.segmented import DirectionGrid

Role = Literal["detector", "segmenter"]
_Self = TypeVar("_Self", bound="Network")


class InvalidOutput(Exception):
    """The network gave NaN or an impossible score or class, so the frame has no result."""


def unknown_outputs(
    file: ModelFile, outputs: Sequence[Array], *, is_ambiguous: bool = False
) -> ModelError:
    """Returns the refusal of a model whose outputs cannot be read for certain."""
    shapes = " and ".join(str(tuple(output.shape)) for output in outputs)
    how_many = "more than one" if is_ambiguous else "no"
    classes = f" of {len(file.labels)} classes" if file.labels else ""
    return ModelError(
        f"{file.name} gives {shapes}, which fits {how_many} known kind of detector{classes}; "
        "export it from its checkpoint with ringsight export"
    )


@dataclass(frozen=True, slots=True)
class DenseMap:
    """A class for each cell of a grid. It owns its arrays, so it may outlive the next frame."""

    cells: Image  # (rows, columns) class ids, or NOT_SEEN
    grid: DirectionGrid | None  # None without a lens: the cells then tile the image
    shares: Floats  # by class id, of what is seen


@dataclass(frozen=True, kw_only=True)
class Network(Model):
    """A model of one family. It holds no buffers, so all cameras can share it."""

    role: ClassVar[Role]
    labels: tuple[str, ...]

    @classmethod
    @abstractmethod
    def accepts(cls, file: ModelFile) -> bool:
        """Whether the file says that it is of this family."""

    @classmethod
    def from_file(cls: type[_Self], file: ModelFile) -> _Self:
        return cls(file=file, size_px=file.fixed_size or file.nominal_size, labels=file.labels)

    def fitted_to(
        self: _Self, planner: Planner, size_px: Size | None = None, *, sizes_vary: bool = False
    ) -> _Self:
        """Chooses the input for a camera. `sizes_vary` is for a folder of unrelated images."""
        size_px = size_px or self.file.fixed_size
        if size_px is None:
            if self.file.is_engine or (sizes_vary and planner.camera.lens is None):
                size_px = round_up_to_stride(self.file.nominal_size)
            else:
                size_px = self.natural_size(planner)
        return replace(self, size_px=self.file.check_size(size_px))

    def running_on(self: _Self, engine: Engine) -> _Self:
        """Takes over what only an open engine can tell, and refuses outputs that do not fit."""
        return replace(self, size_px=(engine.input.shape[3], engine.input.shape[2]))

    def engine_metadata(self) -> dict[str, Any]:
        """Returns what an exported engine must say about itself, under Ultralytics' keys."""
        return dict(self.file.metadata) | {
            FORMAT_KEY: FORMAT_VERSION,
            "names": dict(enumerate(self.labels)),
            "imgsz": self.size_px[::-1],
            "stride": self.file.stride,
        }

    @abstractmethod
    def natural_size(self, planner: Planner) -> Size:
        """Returns the input size that suits a camera, where the file leaves it open."""

    @abstractmethod
    def layout(self, planner: Planner) -> Layout:
        """Places a camera's views in the input."""

    @abstractmethod
    def plan_views(self, planner: Planner) -> Views:
        """Returns that layout with the tables that sampling and `decode` need."""

    @abstractmethod
    def outputs_of(self, engine: Engine) -> Outputs:
        """Returns the object through which one camera reads the engine's outputs."""

    @abstractmethod
    def decode(self, outputs: Any, views: Any) -> Detections | DenseMap:
        """Reads what `outputs_of` and `plan_views` gave. Raises `InvalidOutput` for NaN."""
