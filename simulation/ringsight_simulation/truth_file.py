"""A clip's truth as one zip file: for each frame a JSON object, and a numpy file with its map.

The map is a row of lengths and a row of values: runs along the image's rows. A value is a class id
or 255 where there is no thing, and 256 plus the instance id elsewhere.
"""

import io
import json
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ringsight.errors import SourceError, first_line
from ringsight.files import require_file
from ringsight_simulation.classes import CLASSES
from ringsight_simulation.flights import Pose
from ringsight_simulation.truth import Sighting, Truth, with_tuples

_FIRST_THING = 256
_DECIMALS = 6


class TruthWriter:
    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path, "w")

    def write(self, truth: Truth) -> None:
        name = f"{len(self._archive.filelist) // 2:06d}"
        fields = {
            "time_s": truth.time_s,
            "size_px": truth.class_ids.shape[::-1],
            "pose": asdict(truth.pose),
            "objects": [asdict(one) for one in truth.objects],
        }
        rounded = json.loads(json.dumps(fields), parse_float=lambda n: round(float(n), _DECIMALS))
        values = np.where(truth.instance_ids, truth.instance_ids + _FIRST_THING, truth.class_ids)
        starts = np.flatnonzero(np.diff(values.ravel(), prepend=-1))
        runs = np.array([np.diff(starts, append=values.size), values.flat[starts]], np.uint32)
        np.save(packed := io.BytesIO(), runs)
        for suffix, content in ((".json", json.dumps(rounded)), (".npy", packed.getvalue())):
            # A bare ZipInfo has no date, so one seed gives one file.
            self._archive.writestr(zipfile.ZipInfo(name + suffix), content, zipfile.ZIP_LZMA)

    def close(self) -> None:
        self._archive.close()


class TruthFile:
    """`file[frame]` reads one frame's truth."""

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

    def __getitem__(self, frame: int) -> Truth:
        name = f"{range(len(self))[frame]:06d}"
        fields = json.loads(self._archive.read(f"{name}.json"))
        objects = tuple(map(Sighting.from_json, fields["objects"]))
        lengths, values = np.load(io.BytesIO(self._archive.read(f"{name}.npy")))
        class_of_value = np.arange(max(values.max(), _FIRST_THING) + 1).astype(np.uint8)
        for one in objects:
            class_of_value[_FIRST_THING + one.id] = CLASSES.index(one.label)
        instance_ids = (np.maximum(values, _FIRST_THING) - _FIRST_THING).astype(np.uint16)
        shape = fields["size_px"][::-1]
        return Truth(
            time_s=fields["time_s"],
            pose=Pose(**with_tuples(fields["pose"])),
            objects=objects,
            instance_ids=instance_ids.repeat(lengths).reshape(shape),
            class_ids=class_of_value[values].repeat(lengths).reshape(shape),
        )
