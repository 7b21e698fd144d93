"""The settings of a run."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ringsight.views.planner import STRIDE


class Recipe(BaseModel):
    """SwiftNet's, with crops and a length that suit a CPU."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    epochs: int = Field(default=24, ge=1)  # each has as many pixels as the training images
    batch_size: int = Field(default=8, ge=2)  # in each process; batch norm needs two
    crop: int = Field(default=256, ge=2 * STRIDE, multiple_of=STRIDE)
    learning_rate: float = Field(default=4e-4, gt=0)
    width: float = Field(default=1.0, ge=0.1, le=2)
    pyramid: bool = True
    pretrained: bool = True
    class_weights: Literal["balanced", "equal"] | tuple[float, ...] = "balanced"
    seed: int = Field(default=0, ge=0, lt=2**63)

    @property
    def starts_from_imagenet(self) -> bool:
        """timm's weights exist only at full width."""
        return self.pretrained and self.width == 1
