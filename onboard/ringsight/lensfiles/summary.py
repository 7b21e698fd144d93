"""What a person wants to know about a lens."""

import numpy as np

from ringsight.geometry.lens import Lens, field_on_image
from ringsight.lensfiles.fields import Fields
from ringsight.lensfiles.native import native_fields


def summary_of(lens: Lens, lit_rad: tuple[float, float] = (0, np.pi)) -> Fields:
    """Plain values for JSON. Those that need the image's size are None if it is not stated."""
    parameters = native_fields(lens)
    field = lens.size_px and field_on_image(lens, lens.size_px, lit_rad)
    return {
        "model": parameters.pop("model"),
        "size_px": parameters.pop("size_px", None),
        "center_px": parameters.pop("center_px"),
        "fov_deg": field and np.round([field.horizontal_deg, field.vertical_deg], 1).tolist(),
        "seen_deg": field and np.round(field.off_axis_deg, 1).tolist(),
        "valid_deg": np.degrees(lens.field_rad).round(1).tolist(),
        "parameters": parameters,
    }


def summary_lines(summary: Fields) -> list[str]:
    rows = [
        ("model", "{}", [summary["model"]]),
        ("size", "{}x{}", summary["size_px"]),
        ("centre", "{:.2f}, {:.2f}", summary["center_px"]),
        ("field of view", "{:.1f} degrees across, {:.1f} down", summary["fov_deg"]),
        ("in the image", "{:.1f} to {:.1f} degrees off axis", summary["seen_deg"]),
        ("valid", "{:.1f} to {:.1f} degrees off axis", summary["valid_deg"]),
    ]
    unknown = "unknown: the file states no size; pass --image"
    return [
        f"{name:15}{form.format(*values) if values else unknown}" for name, form, values in rows
    ]
