"""The files that a training run writes, named after its checkpoint."""

from dataclasses import dataclass
from pathlib import Path

from ringsight_training.errors import TrainingError


@dataclass(frozen=True)
class RunFiles:
    best: Path
    last: Path
    table: Path

    @classmethod
    def beside(cls, best: Path) -> "RunFiles":
        if best.suffix.lower() != ".pt":
            raise TrainingError(f"cannot write a checkpoint as {best}; end it in .pt")
        return cls(best, best.with_suffix(".last.pt"), best.with_suffix(".curves.csv"))

    @property
    def curves(self) -> Path:
        """The table as a picture, which only the segmenter's trainer draws."""
        return self.table.with_suffix(".png")
