"""A self-contained HTML page. Whatever is given as a string is shown as text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

import cv2

from ringsight.arrays import Image

_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
img { max-width: 100% }
figure { display: inline-block; margin: 0 1em 1em 0; vertical-align: top }
figcaption { color: #555; font-size: 14px; overflow-wrap: anywhere }
table { border-collapse: collapse }
th, td { text-align: left; padding: .15em 1.5em .15em 0; border-bottom: 1px solid #ddd }
pre { white-space: pre-wrap }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<style>{_STYLE}</style>",
            _tag("title", title),
            _tag("h1", title),
        ]

    def heading(self, text: str) -> None:
        self._parts.append(_tag("h2", text))

    def lines(self, lines: Iterable[str]) -> None:
        self._parts.append(_tag("pre", "\n".join(lines)))

    def items(self, items: Iterable[str]) -> None:
        self._parts += ["<ul>", *(_tag("li", item) for item in items), "</ul>"]

    def table(self, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        tagged = [("th", head), *(("td", row) for row in rows)]
        lines = ["<tr>" + "".join(_tag(name, cell) for cell in row) for name, row in tagged]
        self._parts += ["<table>", *lines, "</table>"]

    def picture(self, picture: Image, caption: str) -> None:
        jpeg = base64.b64encode(cv2.imencode(".jpg", picture)[1].tobytes()).decode()
        image = f'<img alt="" src="data:image/jpeg;base64,{jpeg}">'
        figure = f'<figure style="max-width: {picture.shape[1]}px">'
        self._parts.append(f"{figure}{image}{_tag('figcaption', caption)}</figure>")

    def encoded(self) -> bytes:
        return "\n".join(self._parts).encode(errors="replace")  # a file's name need not be UTF-8


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
