"""A data set as the user names it. Training and scoring both start here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ringsight.arrays import Size
from ringsight.views.camera_setup import CameraSetup
from ringsight_training.errors import DataError
from ringsight_training.segmenter.folders import Pair, find_pairs
from ringsight_training.segmenter.known_sets import known_set


@dataclass(frozen=True, kw_only=True)
class Source:
    folder: Path
    class_file: Path | None = None
    ignore: Sequence[str] = ()
    hold_out: Sequence[Path] = ()  # folders in it that must not be seen
    setup: CameraSetup = field(default_factory=CameraSetup)
    size_px: Size | None = None
    panoramas: bool = False
    thin: Sequence[str] = ()  # classes; any that is named as a wire is thin too

    def pairs(self) -> list[Pair]:
        pairs = find_pairs(self.folder)
        if known := known_set(pairs):
            pairs = [pair for pair in pairs if pair.split != known.blank_split]
        for name in self.hold_out:
            folder = (self.folder / name).absolute()
            kept = [pair for pair in pairs if not pair.image.absolute().is_relative_to(folder)]
            if len(kept) == len(pairs):
                raise DataError(f"{folder} has no images to hold out; name a folder in DATA")
            pairs = kept
        return pairs
