"""Stores a clip's ground truth as a zip file, with a JSON object and a numpy array per frame.

The array is the run-length encoded label image: a row of lengths and a row of values. A value is
256 plus the instance id on an object, and elsewhere a class id or 255.
"""

import io
import json
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ringsight.errors import SourceError, first_line
from ringsight.files import require_file
from ringsight_simulation.flights import Pose
from ringsight_simulation.truth import CLASSES, GroundTruth, TrueObject

_INSTANCE_BASE = 256
_DECIMALS = 6


class TruthWriter:
    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path, "w")

    def write(self, truth: GroundTruth) -> None:
        name = f"{len(self._archive.filelist) // 2:06d}"
        fields = {
            "time_s": truth.time_s,
            "size_px": truth.class_ids.shape[::-1],
            "pose": asdict(truth.pose),
            "objects": [asdict(obj) for obj in truth.objects],
        }
        rounded = json.loads(json.dumps(fields), parse_float=lambda n: round(float(n), _DECIMALS))
        values = np.where(truth.instance_ids, truth.instance_ids + _INSTANCE_BASE, truth.class_ids)
        starts = np.flatnonzero(np.diff(values.ravel(), prepend=-1))
        runs = np.array([np.diff(starts, append=values.size), values.flat[starts]], np.uint32)
        np.save(packed := io.BytesIO(), runs)
        for suffix, content in ((".json", json.dumps(rounded)), (".npy", packed.getvalue())):
            # A bare ZipInfo has no date, so the same seed gives the same bytes.
            self._archive.writestr(zipfile.ZipInfo(name + suffix), content, zipfile.ZIP_LZMA)

    def close(self) -> None:
        self._archive.close()


class TruthFile:
    """Reads a truth file: `file[frame]` gives one frame's ground truth."""

    def __init__(self, path: Path) -> None:
        require_file(path, "truth file", SourceError)
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
            self._archive.getinfo("000000.npy")
        except (zipfile.BadZipFile, KeyError) as error:
            raise SourceError(
                f"{path} is no truth file ({first_line(error)}); run ringsight simulate again"
            ) from None

    def __len__(self) -> int:
        return len(self._archive.filelist) // 2

    def __getitem__(self, frame: int) -> GroundTruth:
        name = f"{range(len(self))[frame]:06d}"
        fields = json.loads(self._archive.read(f"{name}.json"), object_hook=_lists_to_tuples)
        objects = tuple(TrueObject(**obj) for obj in fields["objects"])
        lengths, values = np.load(io.BytesIO(self._archive.read(f"{name}.npy")))
        class_of_value = np.arange(max(values.max(), _INSTANCE_BASE) + 1).astype(np.uint8)
        for obj in objects:
            class_of_value[_INSTANCE_BASE + obj.id] = CLASSES.index(obj.label)
        instance_ids = (np.maximum(values, _INSTANCE_BASE) - _INSTANCE_BASE).astype(np.uint16)
        shape = fields["size_px"][::-1]
        return GroundTruth(
            time_s=fields["time_s"],
            pose=Pose(**fields["pose"]),
            objects=objects,
            instance_ids=instance_ids.repeat(lengths).reshape(shape),
            class_ids=class_of_value[values].repeat(lengths).reshape(shape),
        )


def _lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()}
