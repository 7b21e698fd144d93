"""ROS's older camera_info format, as in ost.txt: each name on a line, and its numbers below."""

import re

from ringsight.lensfiles.fields import Fields


def is_ros_ini(text: str) -> bool:
    return re.search(r"(?m)^[ \t]*\[image\][ \t]*$", text) is not None


def parse_ros_ini(text: str) -> Fields:
    """Each camera's section with the image size before it, under camera_info's names."""
    document: Fields = {}
    image: Fields = {}
    section: Fields = {}
    values: list[str] = []
    for raw_line in text.splitlines():
        line = re.split("[#;]", raw_line)[0].strip()
        if line == "[image]":
            section = image = {}
        elif line.startswith("["):
            section = document[line.strip("[]")] = dict(image)
        elif line[:1].isalpha() and line.lower().split()[0] not in ("nan", "inf"):
            values = section[line.replace(" ", "_")] = []
        else:
            values += line.split()
    return document
