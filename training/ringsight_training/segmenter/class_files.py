"""Reads class lists: JSON as labelling tools write it, or text with one class a line."""

import csv
import json
from pathlib import Path
from typing import Any

from ringsight.errors import first_line
from ringsight.files import read_text
from ringsight_training.errors import DataError
from ringsight_training.segmenter.classes import Entry, Value, parse_value
from ringsight_training.segmenter.masks import color_name

_USUAL_NAMES = ("classes.json", "classes.txt", "classes.csv", "class_dict.csv")
_FORMS = "write a name, alone or with an index, #RRGGBB or red, green, blue"


def class_file_in(data: Path) -> Path | None:
    files = {path.name.lower(): path for path in data.iterdir()}
    return next((files[name] for name in _USUAL_NAMES if name in files), None)


def read_class_file(path: Path) -> list[Entry]:
    text = read_text(path, "class list", DataError)
    rows = _json_rows(path, text) if path.suffix.lower() == ".json" else _text_rows(text)
    entries = []
    for position, (place, fields) in enumerate(rows):
        if len(fields) == 2 and fields[0].isdecimal() and parse_value(fields[1]) is None:
            fields = fields[::-1]
        value = _value(fields[1:]) if len(fields) > 1 else position
        if value is None or not fields[0]:
            raise DataError(f"{place} of class list {path} is not understood; {_FORMS}")
        entries.append((fields[0], value))
    return entries


def _value(fields: list[str]) -> Value | None:
    if len(fields) == 3 and all(field.isdecimal() and int(field) < 256 for field in fields):
        return color_name(*map(int, fields))
    return parse_value(fields[0]) if len(fields) == 1 else None


def _text_rows(text: str) -> list[tuple[str, list[str]]]:
    delimiter = next((mark for mark in ",;\t" if mark in text), ",")
    lines = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    rows = [
        (f"line {number}", [field.strip() for field in fields])
        for number, fields in enumerate(lines, 1)
        if "".join(fields).strip() and not fields[0].startswith("#")
    ]
    first = rows[0][1] if rows else []
    has_heading = len(first) > 1 and all(field.replace("_", "").isalpha() for field in first)
    return rows[has_heading:]


def _json_rows(path: Path, text: str) -> list[tuple[str, list[str]]]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"class list {path} is no JSON ({first_line(error)}); mend it") from None
    if isinstance(content, dict):
        content = content.get("classes", content)
    if isinstance(content, dict):
        content = [{"name": name, "id": value} for name, value in content.items()]
    if not isinstance(content, list):
        raise DataError(f"class list {path} holds no list of classes; {_FORMS}")
    return [(f"entry {number}", _json_fields(entry)) for number, entry in enumerate(content, 1)]


def _json_fields(entry: Any) -> list[str]:
    if not isinstance(entry, dict):
        return [entry if isinstance(entry, str) else ""]
    value = entry.get("color", entry.get("id", []))
    name = entry.get("name", entry.get("title", ""))
    return [str(field) for field in [name, *(value if isinstance(value, list) else [value])]]
