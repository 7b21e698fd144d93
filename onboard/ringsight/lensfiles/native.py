"""Ringsight's own lens file, which can hold every lens. Format 1 had only the ring."""

import dataclasses
from pathlib import Path

import numpy as np
import yaml

from ringsight.errors import LensError
from ringsight.files import written_whole
from ringsight.geometry.lens import Lens
from ringsight.geometry.lens_models import (
    AnglePolynomial,
    DoubleSphere,
    Equidistant,
    FieldOfView,
    Pinhole,
    Ring,
    Scaramuzza,
)
from ringsight.lensfiles.fields import Fields, numbers, pair, size, word

VERSION_KEY = "ringsight_lens"
_VERSION = 2
# Each model's class, and the keys that it needs besides center_px. Of the names for one class,
# a lens goes by the first whose keys it has.
_MODELS: dict[str, tuple[type[Lens], tuple[str, ...]]] = {
    "ring": (Ring, ("size_px", "radii_px", "field_deg")),
    "unified": (Pinhole, ("focal_px", "xi")),
    "pinhole": (Pinhole, ("focal_px",)),
    "double_sphere": (DoubleSphere, ("focal_px", "xi", "alpha")),
    "extended_unified": (DoubleSphere, ("focal_px", "alpha")),
    "kannala_brandt": (Equidistant, ("focal_px",)),
    "angle_polynomial": (AnglePolynomial, ("focal_px",)),
    "field_of_view": (FieldOfView, ("focal_px", "w")),
    "scaramuzza": (Scaramuzza, ("polynomial",)),
}


def read_native(document: Fields) -> Lens:
    (version,) = numbers(document, VERSION_KEY, 1)
    if version not in range(1, _VERSION + 1):
        raise LensError(f"it has format {version:g}, which needs a newer Ringsight")
    if (model := word(document, "model")) not in _MODELS:
        raise LensError(f"model {model!r} is none of {', '.join(_MODELS)}")
    kind, needed = _MODELS[model]
    known = [field.name for field in dataclasses.fields(kind)]
    given = [key for key in document if key not in (VERSION_KEY, "model")]
    if unknown := [key for key in given if key not in known]:
        raise LensError(f"{unknown[0]} is none of {', '.join(known)}")
    values: Fields = {key: _value(document, key) for key in ("center_px", *needed, *given)}
    return kind(**values)


def _value(document: Fields, key: str) -> object:
    match key:
        case "xi" | "alpha" | "beta" | "w":
            return numbers(document, key, 1)[0]
        case "distortion" | "polynomial":
            return numbers(document, key, *range(key == "polynomial", 16))
        case "size_px" | "cropped_px":
            return size(document, key)
    return pair(document, key)


def native_fields(lens: Lens) -> Fields:
    """The model's name and all that differs from the defaults, as plain numbers."""
    values = {
        field.name: getattr(lens, field.name)
        for field in dataclasses.fields(lens)
        if not np.array_equal(getattr(lens, field.name), field.default)  # type: ignore[arg-type]
    }
    if not isinstance(lens, Ring | Scaramuzza) or "focal_px" in values:
        values["focal_px"] = np.broadcast_to(lens.focal_px, 2)
    model = next(
        name
        for name, (kind, needed) in _MODELS.items()
        if type(lens) is kind and all(key in values for key in needed if key != "size_px")
    )
    return {"model": model} | {key: np.asarray(value).tolist() for key, value in values.items()}


def write_native(path: Path, lens: Lens, remark: str) -> None:
    comments = "".join(f"# {line}\n" for line in remark.splitlines())
    fields = {VERSION_KEY: _VERSION} | native_fields(lens)
    fields["center_px"] = fields.pop("center_px")  # needed and last, so a cut copy is refused
    text = yaml.safe_dump(fields, default_flow_style=None, sort_keys=False, width=200)
    with written_whole(path) as draft:
        draft.write_text(comments + text, encoding="utf-8")
