"""A trainer's settings, from the command line."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ringsight_training.errors import TrainingError

_Recipe = TypeVar("_Recipe", bound=BaseModel)


def recipe_from(kind: type[_Recipe], options: Mapping[str, Any]) -> _Recipe:
    """From those of the options that were given."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[-1]
        option = str(first["loc"][0]).replace("_", "-")
        raise TrainingError(f"--{option} is wrong; {first['msg'].lower()}") from None
