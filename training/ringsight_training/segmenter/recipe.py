"""The settings of a run."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ringsight.views.label_planner import STRIDE
from ringsight_training.errors import TrainingError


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


def recipe_from(options: Mapping[str, Any]) -> Recipe:
    """From those of the command line's options that were given."""
    try:
        return Recipe(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[-1]
        option = str(first["loc"][0]).replace("_", "-")
        raise TrainingError(f"--{option} is wrong; {first['msg'].lower()}") from None
