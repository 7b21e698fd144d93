"""Which value in a mask means which class."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ringsight.arrays import Image
from ringsight.wire.segmented import MAX_CLASSES, NOT_SEEN
from ringsight_training.errors import DataError
from ringsight_training.segmenter.masks import Mask, Shade
from ringsight_training.thin import WIRE_NAMES

IGNORED = NOT_SEEN
Value = int | str  # an index, or a colour as #RRGGBB
Entry = tuple[str, Value]  # a class may have several
_NO_CLASS = ("ignore", "unlabeled", "unlabelled", "void")
_USUAL_IGNORE_INDEX = 255


def parse_value(text: str) -> Value | None:
    if text.isdecimal():
        return int(text)
    return text.upper() if re.fullmatch(r"#[0-9a-fA-F]{6}", text) else None


@dataclass(frozen=True)
class ClassList:
    names: tuple[str, ...]
    ids: dict[Value, int]  # IGNORED for values that count for nothing

    @classmethod
    def of(cls, entries: Sequence[Entry], ignore: Iterable[str] = ()) -> "ClassList":
        """`ignore` holds names, indices and colours."""
        ignored: set[Value] = set()
        for text in ignore:
            named = [value for name, value in entries if name == text]
            if not named and (value := parse_value(text)) is not None:
                named = [value]
            if not named:
                raise DataError(f"cannot ignore {text!r}; give a class's name, an index or #RRGGBB")
            ignored.update(named)
        ignored.update(value for name, value in entries if name.lower() in _NO_CLASS)
        kept = [(name, value) for name, value in entries if value not in ignored]
        names = tuple(dict.fromkeys(name for name, _ in kept))
        if not 2 <= len(names) <= MAX_CLASSES:
            raise DataError(
                f"a segmenter needs 2 to {MAX_CLASSES} classes, and there are {len(names)}; check "
                "the masks and the class list, and give the background a class too"
            )
        ids: dict[Value, int] = dict.fromkeys(sorted(ignored, key=str), IGNORED)
        for name, value in kept:
            if ids.setdefault(value, names.index(name)) != names.index(name):
                raise DataError(f"{name} and {names[ids[value]]} both have {value}; change one")
        if isinstance(kept[0][1], int):
            ids.setdefault(_USUAL_IGNORE_INDEX, IGNORED)
        return cls(names, ids)

    def id_of(self, shade: Shade, path: Path) -> int:
        for value in (shade.color, shade.index):
            if value is not None and value in self.ids:
                return self.ids[value]
        by_color = any(isinstance(value, str) for value, to in self.ids.items() if to != IGNORED)
        if shade.index is None or (by_color and shade.color):
            found = f"the colour {shade.color} {tuple(bytes.fromhex(str(shade.color)[1:]))}"
        else:
            found = f"the index {shade.index}"
        raise DataError(
            f"mask {path} has {found}, which no class has; add it to the class list (--classes), "
            "or pass it to --ignore"
        )

    def thin_ids(self, asked: Sequence[str]) -> list[int]:
        if unknown := set(asked) - set(self.names):
            raise DataError(f"there is no class {min(unknown)!r}; use {', '.join(self.names)}")
        names = enumerate(self.names)
        return [index for index, name in names if name in asked or name.lower() in WIRE_NAMES]

    def labels_of(self, mask: Mask, path: Path) -> Image:
        ids = np.array([self.id_of(shade, path) for shade in mask.shades], np.uint8)
        return ids[mask.shade_ids]

    @property
    def entries(self) -> list[Entry]:
        named = [(to, value) for value, to in self.ids.items()]
        names = dict(enumerate(self.names))
        return [
            (names.get(to, _NO_CLASS[0]), value) for to, value in sorted(named, key=lambda e: e[0])
        ]

    def to_json(self) -> str:
        return json.dumps(list(self.ids.items()))

    @classmethod
    def from_json(cls, names: Sequence[str], text: str) -> "ClassList":
        return cls(tuple(names), dict(json.loads(text)))
