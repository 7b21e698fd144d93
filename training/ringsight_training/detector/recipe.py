"""The settings of a run."""

import math
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ringsight.views.planner import STRIDE

PAPER_CHECKPOINT = "yolov8s-seg.pt"
_SMALL_SET = 2000  # training images
_FEWEST_WARM_UP_STEPS, _RATE_WITHOUT_WARM_UP = 15, 1e-4


def _adam(rate: float) -> dict[str, Any]:
    """Ultralytics' own choice of optimiser would ignore the rate."""
    return {"optimizer": "AdamW", "lr0": rate, "warmup_bias_lr": 0.0}


class Recipe(BaseModel):
    """The paper names its checkpoint and its image size. All else is Ultralytics' default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    epochs: int = Field(default=100, ge=1)
    batch_size: int = Field(default=16, ge=2)
    image_size: int = Field(default=1280, ge=2 * STRIDE, multiple_of=STRIDE)
    learning_rate: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**31)
    width: float = Field(default=0.5, ge=0.05, le=2)  # these two shape a network from scratch
    max_channels: int = Field(default=1024, ge=256, le=1024)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda|\d+(,\d+)*)$")
    fp32: bool = False
    small_set: bool | None = None
    settings: list[tuple[str, Any]] = []  # any other of Ultralytics'

    def is_small_set(self, images: int, *, from_scratch: bool) -> bool:
        return not from_scratch and (
            images < _SMALL_SET if self.small_set is None else self.small_set
        )

    def small_set_defaults(self, images: int) -> dict[str, Any]:
        """Ultralytics would gather 64 images for each step; and its rate needs a warm-up, which
        it ends after three epochs, or before the last."""
        warm_up_steps = min(3, self.epochs - 1) * math.ceil(images / self.batch_size)
        slow = _adam(_RATE_WITHOUT_WARM_UP) if warm_up_steps < _FEWEST_WARM_UP_STEPS else {}
        return {"nbs": self.batch_size} | slow

    @property
    def overrides(self) -> dict[str, Any]:
        """By Ultralytics' names."""
        chosen = {
            "epochs": self.epochs,
            "batch": self.batch_size,
            "imgsz": self.image_size,
            "seed": self.seed,
            "device": {"auto": "", "cuda": "0"}.get(self.device, self.device),
        }
        if self.learning_rate:
            chosen |= _adam(self.learning_rate)
        return chosen | dict(self.settings)
