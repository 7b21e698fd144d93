"""What a detector's file says about itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringsight.arrays import Size
from ringsight.errors import ModelError
from ringsight.files import sha256_of
from ringsight.perception.model_file import (
    FORMAT_KEY,
    FORMAT_VERSION,
    SEGMENTER_TASK,
    ModelFile,
    describe,
)


@dataclass(frozen=True, kw_only=True)
class Model(ModelFile):
    end_to_end: bool  # the network leaves no duplicates, and gives one row an object
    embeds_nms: bool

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


def no_detector(path: Path) -> ModelError:
    return ModelError(f"{path} is a segmenter, not a detector; give it as the segmenter")


def read_model(path: Path) -> Model:
    described = describe(path)
    task = described.metadata.get("task", "segment")
    if task == SEGMENTER_TASK:
        raise no_detector(path)
    if task != "segment":
        raise ModelError(f"{path} is a {task!r} model without masks; use a -seg model")
    if described.metadata.get("dla") is not None:
        raise ModelError(f"{path} is built for the DLA, which is not supported; give its ONNX file")
    with described.parsing():
        embeds_nms = bool(described.literal("args", {}).get("nms"))
        return Model(
            path=path,
            shown_as=str(path),
            sha256=sha256_of(path),
            labels=described.labels,
            end_to_end=bool(described.literal("end2end", False)) or embeds_nms,
            embeds_nms=embeds_nms,
            nominal_size=described.nominal_size,
            stride=max(32, int(described.literal("stride", 32))),
            fixed_size=described.fixed_size,
            free_dims=described.free_dims,
        )
