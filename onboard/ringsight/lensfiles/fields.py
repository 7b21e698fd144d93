"""Calibration files as nested dictionaries, and numbers out of them."""

import json
import math
import re
from typing import Any
from xml.etree import ElementTree

import yaml

from ringsight.arrays import Size
from ringsight.errors import LensError, first_line

Fields = dict[str, Any]
_MAX_NUMBERS = 64


def parse_document(text: str) -> Fields:
    """XML, JSON or YAML, the last also in OpenCV's dialect."""
    start = text.lstrip()
    try:
        if start.startswith("<"):
            document = _from_xml(ElementTree.fromstring(start))
        elif start.startswith("{"):
            document = json.loads(re.sub(r"(?m)^[ \t]*//.*$", "", text))  # OpenCV's comments
        else:
            # BaseLoader ignores OpenCV's tags, and leaves "1e-05" for float() to read.
            document = yaml.load(re.sub(r"(?m)^%YAML.*$", "", text), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LensError(
            f"it is in no known format, or is broken YAML{line} ({error.problem})"
        ) from None
    except (ElementTree.ParseError, ValueError, yaml.YAMLError, RecursionError) as error:
        raise LensError(f"it cannot be parsed ({first_line(error)})") from None
    return document if isinstance(document, dict) else {}


def _from_xml(element: ElementTree.Element) -> Any:
    if len(element):
        return {child.tag: _from_xml(child) for child in element}
    words = (element.text or "").split()
    return words[0].strip('"') if len(words) == 1 else words


def numbers(fields: Fields, key: str, *counts: int) -> tuple[float, ...]:
    """A scalar, list, nested list or OpenCV matrix, flattened; of one of the given lengths."""
    if key not in fields:
        raise LensError(f"{key} is missing")
    value = fields[key]
    if isinstance(value, dict):
        value = value.get("data")
    rows = value if isinstance(value, list) else [value]
    flat = [
        item
        for row in rows[: _MAX_NUMBERS + 1]
        for item in (row[: _MAX_NUMBERS + 1] if isinstance(row, list) else [row])
    ]
    if len(flat) not in (counts or range(_MAX_NUMBERS + 1)):
        wanted = " or ".join(map(str, counts)) or f"at most {_MAX_NUMBERS}"
        raise LensError(f"{key} has {len(flat)} values in place of {wanted}")
    try:
        values = tuple(map(float, flat))
    except (TypeError, ValueError):
        raise LensError(f"{key} must hold only numbers, with a point for decimals") from None
    if not all(map(math.isfinite, values)):
        raise LensError(f"{key} must hold only finite numbers")
    return values


def word(fields: Fields, key: str) -> str:
    value = fields.get(key)
    return value.lower() if isinstance(value, str) else ""


def pair(fields: Fields, key: str) -> tuple[float, float]:
    first, second = numbers(fields, key, 2)
    return first, second


def size(fields: Fields, key: str) -> Size:
    width, height = pair(fields, key)
    return round(width), round(height)
