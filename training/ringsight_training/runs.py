"""The files of a training run, and the checks on resuming it, for both trainers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringsight_training.errors import TrainingError

_log = logging.getLogger("ringsight.training")


@dataclass(frozen=True)
class RunFiles:
    best: Path
    last: Path
    table: Path

    @classmethod
    def beside(cls, best: Path) -> "RunFiles":
        """Names a run's other files after its best checkpoint."""
        if best.suffix.lower() != ".pt":
            raise TrainingError(f"cannot write a checkpoint as {best}; end it in .pt")
        return cls(best, best.with_suffix(".last.pt"), best.with_suffix(".curves.csv"))

    def warn_of_restart(self) -> None:
        if self.last.exists():
            _log.warning("starting anew, over %s; --resume would go on from it", self.last)

    def require_same_options(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Refuses to resume with other options than the run was started with."""
        for name, value in now.items():
            if before.get(name) != value:
                raise TrainingError(
                    f"{self.last} was trained with {name} {before.get(name)}, not {value}; give "
                    "the same options, or leave out --resume"
                )
